package adverb

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

func TestHalfFilledSRQReceiveIsFlushed(t *testing.T) {
	for name, end := range map[string]func(*QP) error{"Close": (*QP).Close, "Reset": (*QP).Reset} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { halfFilledSRQReceive(t, end) }) })
	}
}

func halfFilledSRQReceive(t *testing.T, end func(*QP) error) {
	const size = 8 << 20
	l := newLoop(t, CQConfig{})
	dev := l.cq.h.dev
	pd := try(dev.NewPD())(t)
	srq, mr := try(pd.NewSRQ(SRQConfig{Depth: 1}))(t), try(pd.AllocMR(2*size, verbs.LocalWrite))(t)
	sendCQ := try(dev.NewCQ(CQConfig{}))(t)
	sender := try(pd.NewQP(QPConfig{SendCQ: sendCQ, RecvCQ: sendCQ}))(t)
	receiver := try(pd.NewQP(QPConfig{SendCQ: l.cq, RecvCQ: l.cq, SRQ: srq}))(t)
	if err := errors.Join(sender.Connect(receiver.Endpoint(), nil), receiver.Connect(sender.Endpoint(), nil)); err != nil {
		t.Fatal(err)
	}
	b := mr.Bytes()
	b[0], b[size-1] = 1, 1
	try(srq.PostRecv(verbs.RecvWR{ID: 7, Buf: mr.SGE(size, size)}))(t)
	try(sender.PostSend(verbs.SendWR{Op: verbs.OpSend, Buf: mr.SGE(0, size)}))(t)
	for b[size] == 0 {
		if !l.nic.Step() {
			t.Fatal("nothing arrived")
		}
	}
	if b[2*size-1] != 0 {
		t.Fatal("the whole message arrived in one step")
	}

	start, done := time.Now(), make(chan error)
	go func() { done <- end(receiver) }()
	synctest.Wait()
	l.run()
	if err := <-done; err != nil || time.Since(start) != 0 {
		t.Fatalf("got %v after %v", err, time.Since(start))
	}
	if wc, err := l.cq.StartPoll(); wc.ID != 7 || wc.Status != verbs.StatusFlushed || err != nil {
		t.Errorf("the receive completed as %+v, %v", wc, err)
	}
	if _, err := srq.PostRecv(verbs.RecvWR{}); err != nil {
		t.Errorf("the SRQ has lost its slot: %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if event, err := dev.NextEvent(ctx); err == nil {
		t.Errorf("the user got %v", event)
	}
}
