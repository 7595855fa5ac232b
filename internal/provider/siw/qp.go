package siw

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	abi "github.com/adverb-rdma/adverb/internal/abi/siw"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// QP is a queue pair. Request n of either ledger lies in slot n of its ring.
type QP struct {
	sq             sendQueue
	rq             recvQueue
	srq            *SRQ // or nil
	sendCQ, recvCQ *CQ

	stop   sync.Once
	failed atomic.Bool // the kernel has stopped, and has written its last completion

	ctx        *uverbs.Context
	tellsState bool
	handle     uint32
	num        uint32
	caps       uverbs.QPCaps
}

// NewQP implements provider.Device.
func (d *Device) NewQP(spec provider.QPSpec) (provider.QP, error) {
	if spec.MaxInline > abi.SIW_MAX_INLINE {
		return nil, fmt.Errorf("MaxInline %d is above the %d that a QP can have: %w", spec.MaxInline, abi.SIW_MAX_INLINE, syscall.EINVAL)
	}
	spec.MaxInline = abi.SIW_MAX_INLINE
	qp := &QP{sendCQ: spec.SendCQ.(*CQ), recvCQ: spec.RecvCQ.(*CQ), ctx: d.ctx, tellsState: d.tellsState, caps: spec.QPCaps}
	init := uverbs.QPInit{
		Cookie: spec.Cookie, Type: spec.Type, PD: spec.PD.Handle, SendCQ: qp.sendCQ.handle, RecvCQ: qp.recvCQ.handle, QPCaps: spec.QPCaps,
	}
	if qp.srq, init.HasSRQ = spec.SRQ.(*SRQ); init.HasSRQ {
		init.SRQ = qp.srq.handle
	}
	var resp abi.CreateQPResp
	made, err := d.ctx.CreateQP(init, uverbs.Data{Out: dma.BytesOf(&resp)})
	if err != nil {
		return nil, err
	}
	qp.handle, qp.num = made.QPHandle, made.QPN

	qp.sq.ring, err = mapRing[abi.SQE](d.ctx.File, resp.SQKey, resp.NumSQE, 0)
	if err == nil && qp.srq == nil {
		qp.rq.ring, err = mapRing[abi.RQE](d.ctx.File, resp.RQKey, resp.NumRQE, 0)
	}
	if err != nil {
		return nil, errors.Join(err, qp.Destroy())
	}
	slots := provider.CeilPow2(spec.SendDepth)
	qp.sq.rules = provider.NewSendRules(&spec, d.Features())
	qp.sq.ledger, qp.sq.outcomes = provider.NewLedger(spec.SendDepth, slots), make([]outcome, slots)
	qp.rq.ledger = provider.NewLedger(spec.RecvDepth, provider.CeilPow2(spec.RecvDepth))
	return qp, nil
}

// Handle implements provider.QP.
func (qp *QP) Handle() uint32 { return qp.handle }

// Num implements provider.QP.
func (qp *QP) Num() uint32 { return qp.num }

// Caps implements provider.QP.
func (qp *QP) Caps() uverbs.QPCaps { return qp.caps }

// Failed reports whether the QP is known to have failed. If so, what was just posted
// raises no event, and the caller must wake the CQ's waiters.
func (qp *QP) Failed() bool { return qp.failed.Load() }

// fail makes sure that the kernel is done with the QP. The command waits for any
// work or flush that is under way, and is refused only if the device is gone.
func (qp *QP) fail() {
	qp.stop.Do(func() {
		_ = qp.ctx.SetQPState(qp.handle, verbs.StateError)
		qp.failed.Store(true)
	})
}

// Abandon flushes what the kernel has left in a QP that was moved to ERR. The caller
// must wake the waiters of both CQs. It may overlap posts and polls.
func (qp *QP) Abandon() {
	qp.fail()
	qp.sendCQ.failures.Store(true)
	qp.recvCQ.failures.Store(true)
}

// Mend keeps of a query's answer what the kernel has filled in. known is the state
// that was last set.
func (qp *QP) Mend(a verbs.QPAttr, known verbs.QPState) verbs.QPAttr {
	switch {
	case qp.Failed():
		a.State = verbs.StateError
	case !qp.tellsState:
		a.State = known
	}
	return verbs.QPAttr{State: a.State, CurState: a.State, Port: 1, Access: a.Access, MTU: a.MTU, MaxReads: a.MaxReads, MaxPeerReads: a.MaxPeerReads}
}

// closing reports whether the connection has ended, or is about to. If the kernel
// does not tell, the connection manager will, and then Abandon is called.
func (qp *QP) closing() bool {
	if !qp.tellsState {
		return false
	}
	state, err := qp.ctx.QPState(qp.handle)
	return err != nil || state > verbs.StateRTS
}

// Flush implements provider.QP.
func (qp *QP) Flush(side provider.Side, to []verbs.WC) []verbs.WC {
	if side == provider.Recv {
		return qp.rq.ledger.Flush(qp.num, to)
	}
	qp.sq.abandon()
	for wc := new(verbs.WC); qp.sq.release(qp.num, wc); {
		to = append(to, *wc)
	}
	return to
}

// Rewind implements provider.QP. An iWARP QP is never reset.
func (*QP) Rewind(provider.Side) {}

// Destroy implements provider.Object.
func (qp *QP) Destroy() error {
	qp.fail() // now, so that no poller does it when the handle may name another QP
	if err := qp.ctx.DestroyQP(qp.handle); err != nil {
		return err
	}
	qp.sq.ring.mapping.Close()
	qp.rq.ring.mapping.Close()
	return nil
}
