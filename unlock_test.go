package adverb

import (
	"errors"
	"testing"

	"github.com/adverb-rdma/adverb/verbs"
)

// Other tests would hang on a lock that is kept. This one names it.
func TestFailedCallKeepsNoLock(t *testing.T) {
	l := newLoop(t, CQConfig{Timestamps: WallClock})
	srq := try(l.qp.pd.NewSRQ(SRQConfig{}))(t)
	failed := func(call string, g *guard, err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Errorf("%s gave %v, want %v", call, err, want)
		}
		if mutexFree := g.mu.TryLock(); g.taken != 0 || !mutexFree {
			t.Errorf("%s keeps the ring (%v) or its mutex (%v)", call, g.taken != 0, !mutexFree)
		}
		g.unlock() // whoever has it, so that the test can end
	}
	second := func(_ any, err error) error { return err }
	pieces := make([]verbs.SGE, 64)
	for i := range pieces {
		pieces[i] = l.mr.SGE(i, 1)
	}
	send, receive := verbs.SendWR{Op: verbs.OpSend, More: pieces}, verbs.RecvWR{More: pieces}
	failed("PostSend", &l.qp.send.guard, second(l.qp.PostSend(send)), verbs.ErrTooManySGEs)
	failed("PostRecv", &l.qp.recv.guard, second(l.qp.PostRecv(receive)), verbs.ErrTooManySGEs)
	failed("SRQ.PostRecv", &srq.guard, second(srq.PostRecv(receive)), verbs.ErrTooManySGEs)
	failed("StartPoll", &l.cq.guard, second(l.cq.StartPoll()), verbs.ErrEmpty)
	failed("NextPoll", &l.cq.guard, second(l.cq.NextPoll()), verbs.ErrEmpty)

	l.exchange(t, 1)
	release := l.nic.HoldClock()
	failed("StartPoll on a busy page", &l.cq.guard, second(l.cq.StartPoll()), verbs.ErrClockBusy)
	release()

	if err := l.qp.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState); err != nil {
		t.Fatal(err)
	}
	failed("PostSend in RESET", &l.qp.send.guard, second(l.qp.PostSend(send)), verbs.ErrNotReady)
	failed("PostRecv in RESET", &l.qp.recv.guard, second(l.qp.PostRecv(receive)), verbs.ErrNotReady)
}
