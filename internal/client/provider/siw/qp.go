package siw

import (
	"errors"
	"sync"
	"sync/atomic"

	abi "github.com/adverb-rdma/adverb/internal/abi/siw"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/software"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// QP is a queue pair.
type QP struct {
	software.QP
	sq             sendQueue
	rq             ring[abi.RQE]
	sendCQ, recvCQ *CQ
	tellsState     bool

	stop   sync.Once
	failed atomic.Bool // The kernel has stopped the QP, and has written its last completion.
}

// NewQP implements provider.Device.
func (d *Device) NewQP(spec provider.QPSpec) (_ provider.QP, err error) {
	var resp abi.CreateQPResp
	qp := &QP{sendCQ: spec.SendCQ.(*CQ), recvCQ: spec.RecvCQ.(*CQ), tellsState: d.tellsState}
	spec.MaxInline = max(spec.MaxInline, abi.SIW_MAX_INLINE) // Every slot holds that much anyway.
	if qp.QP, err = d.CreateQP(&spec, abi.SIW_MAX_INLINE, dma.BytesOf(&resp)); err != nil {
		return nil, err
	}
	qp.sq.ring, _, err = mapRing[abi.SQE](&qp.Rings, resp.SQKey, resp.NumSQE, 0)
	if err == nil && spec.SRQ == nil {
		qp.rq, _, err = mapRing[abi.RQE](&qp.Rings, resp.RQKey, resp.NumRQE, 0)
	}
	if err != nil {
		return nil, errors.Join(err, qp.Destroy())
	}
	slots := provider.CeilPow2(spec.SendDepth)
	qp.sq.rules = provider.NewSendRules(&spec, d.Features())
	qp.sq.ledger = provider.NewLedger(spec.SendDepth, slots)
	qp.sq.outcomes = make([]outcome, slots)
	return qp, nil
}

// fail makes sure that the kernel is done with the QP. The command waits for any
// work or flush that is under way, and is refused only if the device is gone.
func (qp *QP) fail() {
	qp.stop.Do(func() {
		_ = qp.Ctx.SetQPState(qp.Handle(), verbs.StateError)
		qp.failed.Store(true)
	})
}

// Modify implements provider.QP. After a move to ERR, the pollers flush whatever
// siw_sq_flush and siw_rq_flush have left.
func (qp *QP) Modify(attr *verbs.QPAttr, mask verbs.QPAttrMask, path *uverbs.Path) error {
	// siw_verbs_modify_qp locks the QP's state even to change nothing. Meanwhile siw_qp_llp_data_ready
	// leaves a message unread, and siw_sq_resume drops a READ's response, which stops the send queue for good.
	if mask == verbs.AttrState && attr.State == verbs.StateRTS && qp.isConnected() {
		return nil
	}
	if err := qp.QP.Modify(attr, mask, path); err != nil {
		return err
	}
	if mask&verbs.AttrState != 0 && attr.State == verbs.StateError {
		qp.fail()
		qp.sendCQ.reportFailure()
		qp.recvCQ.reportFailure()
	}
	return nil
}

// isConnected asks by an empty doorbell, which siw_post_send accepts only in RTS and in ERR.
func (qp *QP) isConnected() bool {
	return !qp.failed.Load() && qp.Ctx.RingSend(qp.Handle()) == nil && !qp.closing()
}

// Query implements provider.QP. It keeps only the attributes that siw_query_qp fills in.
func (qp *QP) Query(known verbs.QPState) (verbs.QPAttr, error) {
	a, err := qp.QP.Query(known)
	switch {
	case err != nil:
		return verbs.QPAttr{}, err
	case qp.failed.Load():
		a.State = verbs.StateError
	case !qp.tellsState:
		a.State = known
	}
	return verbs.QPAttr{
		State: a.State, CurState: a.State, Port: 1, Access: a.Access, MTU: a.MTU,
		MaxReads: a.MaxReads, MaxPeerReads: a.MaxPeerReads,
	}, nil
}

// closing reports whether the connection has ended, or is about to. If the kernel
// does not tell, the connection manager will, and it then moves the QP to ERR.
func (qp *QP) closing() bool {
	if !qp.tellsState {
		return false
	}
	state, err := qp.Ctx.QPState(qp.Handle())
	return err != nil || state > verbs.StateRTS
}

// Flush implements provider.QP.
func (qp *QP) Flush(side provider.Side, to []verbs.WC) []verbs.WC {
	if side == provider.Recv {
		return qp.Receives.Flush(qp.Num(), to)
	}
	qp.sq.abandon()
	for wc := new(verbs.WC); qp.sq.release(qp.Num(), wc); {
		to = append(to, *wc)
	}
	return to
}

// Rewind implements provider.QP. An iWARP QP is never reset.
func (*QP) Rewind(provider.Side) {}

// Destroy implements provider.Object.
func (qp *QP) Destroy() error {
	qp.fail() // Otherwise a poller might do it later, when the handle names another QP.
	return qp.QP.Destroy()
}
