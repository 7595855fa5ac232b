package siw

import (
	"errors"
	"slices"
	"testing"

	abi "github.com/adverb-rdma/adverb/internal/abi/siw"
	uverbsabi "github.com/adverb-rdma/adverb/internal/abi/uverbs"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/polltest"
	"github.com/adverb-rdma/adverb/verbs"
)

func openStandIn(t *testing.T) *Device {
	kernel := &polltest.Kernel{
		CQ: dma.BytesOf(&abi.CreateCQResp{NumCQE: 4}), QP: dma.BytesOf(&abi.CreateQPResp{NumSQE: 4, NumRQE: 4}),
	}
	return kernel.Open(t, Open).(*Device)
}

// The stand-in flushes nothing and raises no event, so the provider must do both.
func TestFailedQPFlushesAndWakesItsWaiters(t *testing.T) {
	d := openStandIn(t)
	woken := false
	cq := must.Try(d.NewCQ(provider.CQSpec{Depth: 4, Wake: func() { woken = true }}))(t).(*CQ)
	caps := uverbs.QPCaps{SendDepth: 4, RecvDepth: 4, MaxSGE: 1}
	qp := must.Try(d.NewQP(provider.QPSpec{SendCQ: cq, RecvCQ: cq, QPCaps: caps}))(t).(*QP)
	cq.Attach(qp)
	wantFlushed := func(id uint64) {
		t.Helper()
		wcs := make([]verbs.WC, 2)
		if n := cq.Poll(wcs); !woken || n != 1 || wcs[0].ID != id || wcs[0].Status != verbs.StatusFlushed {
			t.Errorf("request %d: got %+v, and woken is %v", id, wcs[:n], woken)
		}
		woken = false
	}
	must.Try(qp.PostRecv([]verbs.RecvWR{{ID: 1}}))(t)
	must.Succeed(t, qp.Modify(&verbs.QPAttr{State: verbs.StateError}, verbs.AttrState, nil))
	wantFlushed(1)
	must.Try(qp.PostRecv([]verbs.RecvWR{{ID: 2}}))(t)
	wantFlushed(2)
	must.Try(qp.PostSend([]verbs.SendWR{{ID: 3, Op: verbs.OpSend}}))(t)
	wantFlushed(3)
	if got := must.Try(qp.Query(verbs.StateRTS))(t).State; got != verbs.StateError {
		t.Errorf("the state is %v", got)
	}
}

func TestConnectedQPIsNotLockedToReachRTS(t *testing.T) {
	d := openStandIn(t)
	cq := must.Try(d.NewCQ(provider.CQSpec{Depth: 4}))(t)
	caps := uverbs.QPCaps{SendDepth: 4, RecvDepth: 4, MaxSGE: 1}
	qp := must.Try(d.NewQP(provider.QPSpec{SendCQ: cq, RecvCQ: cq, QPCaps: caps}))(t)
	kernel := d.Ctx.File.(*polltest.Kernel)
	kernel.Commands = []uint64{}
	must.Succeed(t, qp.Modify(&verbs.QPAttr{State: verbs.StateRTS}, verbs.AttrState, nil))
	if !slices.Equal(kernel.Commands, []uint64{uverbsabi.IB_USER_VERBS_CMD_POST_SEND}) {
		t.Errorf("the kernel got the commands %v, want only a doorbell", kernel.Commands)
	}
}

func TestIOVAIsRefused(t *testing.T) {
	d := openStandIn(t)
	buf := d.Ctx.Space.Alloc(1)
	buf.IOVA = 0
	if _, err := d.RegisterMR(provider.PD{}, buf, 0); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
