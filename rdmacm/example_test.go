package rdmacm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/rdmacm"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

// must keeps the examples short.
func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// The client lets Dial make its QP. The server makes its own, to post a receive before
// the client can send.
func Example() {
	ctx := context.Background()
	nic := must(softnic.New(softnic.Config{})) // with a card, use the address of its interface
	defer nic.Close()
	listener := must(rdmacm.Listen(ctx, nic.Addr().String()+":7471", nil))
	defer listener.Close()

	go func() {
		conn := must(rdmacm.Dial(ctx, listener.Addr().String(), nil))
		defer conn.Close()
		must(conn.QP().PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("hello")}))
		must(conn.QP().Config().SendCQ.WaitOne(ctx))
	}()

	req := must(listener.Next(ctx))
	dev := must(adverb.Open(req.Device()))
	defer dev.Close()
	pd, cq := must(dev.NewPD()), must(dev.NewCQ(adverb.CQConfig{}))
	mr := must(pd.AllocMR(4096, verbs.LocalWrite))
	qp := must(pd.NewQP(adverb.QPConfig{SendCQ: cq, RecvCQ: cq}))
	must(qp.PostRecv(verbs.RecvWR{Buf: mr.SGE(0, 4096)}))
	conn := must(req.Accept(ctx, qp, nil))
	defer conn.Close()

	wc := must(cq.WaitOne(ctx))
	<-conn.Done()
	fmt.Printf("%s; then %v\n", mr.Bytes()[:wc.Len], conn.Err())
	// Output: hello; then the peer disconnected
}

func ExampleRequest_Reject() {
	ctx := context.Background()
	nic := must(softnic.New(softnic.Config{}))
	defer nic.Close()
	listener := must(rdmacm.Listen(ctx, nic.Addr().String()+":0", nil))
	defer listener.Close()
	go func() {
		req := must(listener.Next(ctx))
		_ = req.Reject(fmt.Appendf(nil, "version %d is too old", req.PrivateData()[0]))
	}()

	route := must(rdmacm.Resolve(ctx, listener.Addr().String(), nil))
	_, err := route.Connect(ctx, nil, []byte{1})
	if rejected, ok := errors.AsType[*rdmacm.RejectError](err); ok {
		fmt.Printf("%s\n", bytes.TrimRight(rejected.PrivateData, "\x00"))
	}
	// Output: version 1 is too old
}
