package cable

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/engine"
	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/pcap"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/spool"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
	"github.com/adverb-rdma/adverb/verbs"
)

var ownGID = verbs.GIDFromAddr(netip.MustParseAddr("192.0.2.1"))

// station is a device on the cable at the path "link".
type station struct {
	*Cable
	device   *engine.Device
	carrier  chan error
	received chan fabric.Frame
	close    func()
}

func (*station) Sent(*fabric.Frame) {}

func (s *station) Received(f *fabric.Frame) bool {
	s.received <- f.Clone()
	return false
}

func newStation(t *testing.T, capture *pcap.Writer) *station {
	s := &station{carrier: make(chan error, 16), received: make(chan fabric.Frame, 1024)}
	s.Cable = must.Try(Socket("link", capture))(t)
	cfg := engine.Config{Fabric: fabric.New(), GIDs: []verbs.GID{ownGID}, MTU: 4096, Wire: s.Cable}
	s.device = must.Try(engine.New(cfg))(t)
	s.device.SetFunction(s)
	s.Serve(s.device, func(lost error) { s.carrier <- lost })
	s.close = sync.OnceFunc(s.Close)
	t.Cleanup(s.close)
	return s
}

func next[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

// numbered returns a frame of n bytes that is not IP.
func numbered(i, n int) []byte {
	frame := bytes.Repeat([]byte{0xee}, n)
	binary.BigEndian.PutUint32(frame, uint32(i))
	return frame
}

func prefixed(frame []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
}

// dial is the other end as QEMU would be it.
func dial(t *testing.T, s *station) net.Conn {
	conn := must.Try(net.Dial("unix", "link"))(t)
	t.Cleanup(func() { conn.Close() })
	must.Succeed(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	must.Succeed(t, next(t, s.carrier))
	return conn
}

func TestEitherEndMayRestart(t *testing.T) {
	t.Chdir(t.TempDir())
	ends := [2]*station{newStation(t, nil), newStation(t, nil)}
	for round := range 3 {
		for _, s := range ends {
			must.Succeed(t, next(t, s.carrier))
		}
		for i, s := range ends {
			s.Send(&fabric.Frame{Ethernet: numbered(round, 60)})
			s.Flush()
			if got := next(t, ends[1-i].received); !bytes.Equal(got.Ethernet, numbered(round, 60)) {
				t.Fatalf("round %d: got %+v", round, got)
			}
		}
		ends[round%2].close()
		if err := next(t, ends[1-round%2].carrier); !errors.Is(err, errHungUp) {
			t.Fatalf("the carrier went with %v", err)
		}
		ends[round%2] = newStation(t, nil)
	}
	ends[0].close()
	ends[1].close()
	if _, err := os.Stat("link"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket is left: %v", err)
	}
}

func TestOnlyRoCEForOurAddressIsDecoded(t *testing.T) {
	t.Chdir(t.TempDir())
	file := must.Try(os.Create("capture"))(t)
	defer file.Close()
	out := spool.New(file)
	a, b := newStation(t, pcap.New(out)), newStation(t, nil)
	must.Succeed(t, errors.Join(next(t, a.carrier), next(t, b.carrier)))
	burst := roce.Packet{
		Route: roce.Route{Src: ownGID, Dst: ownGID, SrcMAC: [6]byte{2, 1}, DstMAC: [6]byte{2, 2}, Global: true},
		Kind:  roce.Send, First: true, Last: true, Payload: make([]byte, 300), MTU: 256,
	}
	a.Send(&fabric.Frame{Packet: &burst})
	a.Send(&fabric.Frame{Packet: &burst, Damage: 1})
	var foreign roce.Packet
	foreign.SetPart(&burst, 0, 1)
	foreign.Dst[15]++
	a.Send(&fabric.Frame{Packet: &foreign})
	a.Flush()
	for _, n := range []int{256, 44} {
		if p := next(t, b.received).Packet; p == nil || p.Route != burst.Route || len(p.Payload) != n {
			t.Errorf("got %+v, want %d bytes of the burst", p, n)
		}
	}
	if f := next(t, b.received); f.Packet != nil || !bytes.HasPrefix(f.Ethernet, foreign.DstMAC[:]) {
		t.Errorf("another host's packet came as %+v", f)
	}
	b.Send(&fabric.Frame{Ethernet: numbered(1, 60)})
	b.Flush()
	next(t, a.received)
	must.Succeed(t, out.Wait())
	if frames := testenv.Frames(t, "capture"); len(frames) != 4 || !bytes.Equal(frames[3], numbered(1, 60)) || a.Lost() != 2 {
		t.Errorf("%d packets were lost, and the capture has %x", a.Lost(), frames)
	}
}

func TestFramesAreCutFromAnyWrites(t *testing.T) {
	t.Chdir(t.TempDir())
	s := newStation(t, nil)
	conn := dial(t, s)
	sizes := []int{14, maxFrame, 61, maxFrame, maxFrame, maxFrame, 1500}
	stream := prefixed(nil) // A runt is dropped.
	for i, n := range sizes {
		stream = append(stream, prefixed(numbered(i, n))...)
	}
	for n := 1; len(stream) > 0; n = min(3*n, len(stream)) {
		must.Try(conn.Write(stream[:n]))(t)
		stream = stream[n:]
	}
	for i, n := range sizes {
		if got := next(t, s.received).Ethernet; !bytes.Equal(got, numbered(i, n)) {
			t.Fatalf("frame %d has %d bytes, or the wrong ones", i, len(got))
		}
	}
	must.Try(conn.Write(prefixed(numbered(0, maxFrame+1))[:8]))(t)
	if err := next(t, s.carrier); err == nil || !strings.Contains(err.Error(), "the most is") {
		t.Errorf("after a frame that is too long: %v", err)
	}
}

func TestSlowPeerCostsFramesAndBlocksNobody(t *testing.T) {
	const size, count = 32 << 10, 4 * maxQueued / (32 << 10)
	t.Chdir(t.TempDir())
	s := newStation(t, nil)
	conn := dial(t, s)
	for i := range count {
		s.Send(&fabric.Frame{Ethernet: numbered(i, size)})
		s.Flush()
	}
	if s.Lost() == 0 || s.Full() {
		t.Fatalf("%d frames were lost, and Full is %v", s.Lost(), s.Full())
	}
	last, got := -1, make([]byte, prefixLen+size)
	for range count - s.Lost() {
		must.Try(io.ReadFull(conn, got))(t)
		i := int(binary.BigEndian.Uint32(got[prefixLen:]))
		if i <= last || !bytes.Equal(got, prefixed(numbered(i, size))) {
			t.Fatalf("frame %d came after %d, or is damaged", i, last)
		}
		last = i
	}
}
