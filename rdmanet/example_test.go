package rdmanet_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"net"
	"strings"

	"github.com/adverb-rdma/adverb/rdmanet"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

// serve runs handle on one connection, and returns the other end.
func serve(handle func(*rdmanet.Conn) error) (client *rdmanet.Conn, stop func()) {
	nic, err := softnic.New(softnic.Config{}) // with a card, skip this and use its address
	if err != nil {
		log.Fatal(err)
	}
	l, err := rdmanet.Listen("rdma", net.JoinHostPort(nic.Addr().String(), "0"))
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	c, err := rdmanet.Dial("rdma", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	s, err := l.Accept()
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		defer s.Close()
		if err := handle(s.(*rdmanet.Conn)); err != nil {
			log.Print(err)
		}
	}()
	return c.(*rdmanet.Conn), func() {
		c.Close()
		nic.Close()
	}
}

func Example() {
	conn, stop := serve(func(c *rdmanet.Conn) error {
		_, err := io.Copy(c, c)
		return err
	})
	defer stop()

	fmt.Fprint(conn, "hello")
	if err := conn.CloseWrite(); err != nil {
		log.Fatal(err)
	}
	echo, err := io.ReadAll(conn)
	fmt.Println(string(echo), err)
	// Output: hello <nil>
}

func ExampleConn_ReadFunc() {
	file, hash := strings.NewReader("never copied"), crc32.NewIEEE()
	conn, stop := serve(func(c *rdmanet.Conn) error {
		_, err := c.WriteFunc(file.Read) // the file is read where the NIC sends from
		return err
	})
	defer stop()

	n, err := conn.ReadFunc(hash.Write) // and hashed where the NIC put it
	fmt.Println(n, hash.Sum32() == crc32.ChecksumIEEE([]byte("never copied")), err)
	// Output: 12 true <nil>
}

func ExampleConn_ReadRemote() {
	conn, stop := serve(func(c *rdmanet.Conn) error {
		text := []byte("the NIC serves this")
		// One end opens some memory, and sends its name.
		region, err := c.Register(text, verbs.RemoteRead)
		if err != nil {
			return err
		}
		err = binary.Write(c, binary.BigEndian, region.Remote(0, len(text)))
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, c) // until the peer has finished
		return err
	})
	defer stop()

	// The other reads three bytes of it, from the fifth on.
	var remote verbs.RemoteBuf
	err := binary.Read(conn, binary.BigEndian, &remote)
	if err != nil {
		log.Fatal(err)
	}
	word := make([]byte, 3)
	err = conn.ReadRemote(context.Background(), word, remote, 4)
	fmt.Println(string(word), err)
	// Output: NIC <nil>
}
