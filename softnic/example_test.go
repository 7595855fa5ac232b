package softnic_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// loop returns a QP that is connected to itself, and its CQ.
func loop(dev *adverb.Device) (*adverb.QP, *adverb.CQ) {
	cq := must(dev.NewCQ(adverb.CQConfig{}))
	qp := must(must(dev.NewPD()).NewQP(adverb.QPConfig{SendCQ: cq, RecvCQ: cq, Access: verbs.RemoteWrite}))
	if err := qp.Connect(qp.Endpoint(), nil); err != nil {
		log.Fatal(err)
	}
	return qp, cq
}

// A test sees a request run out of retries, without waiting for them.
func ExampleNIC_AdvanceClock() {
	nic := must(softnic.New(softnic.Config{}))
	defer nic.Close()
	dev := must(adverb.Open(nic.Name()))
	defer dev.Close()
	qp, cq := loop(dev)

	nic.SetFaults(softnic.Faults{Loss: 1})
	must(qp.PostSend(verbs.SendWR{Op: verbs.OpWrite}))
	nic.AdvanceClock(time.Minute)

	_, err := cq.WaitOne(context.Background())
	fmt.Println(errors.Is(err, verbs.StatusRetryExceeded), nic.Counters().Timeouts)
	// Output: true 7
}

// On a manual NIC, a request is under way for as long as the test likes.
func ExampleNIC_Step() {
	nic := must(softnic.New(softnic.Config{Manual: true}))
	defer nic.Close()
	dev := must(adverb.Open(nic.Name()))
	defer dev.Close()
	qp, cq := loop(dev)

	wcs := make([]verbs.WC, 1)
	must(qp.PostSend(verbs.SendWR{Op: verbs.OpWrite}))
	fmt.Println("before:", must(cq.Poll(wcs)))
	for nic.Step() {
	}
	fmt.Println("after:", must(cq.Poll(wcs)))
	// Output:
	// before: 0
	// after: 1
}
