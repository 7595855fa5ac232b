package rxe

import (
	"errors"
	"fmt"
	"syscall"

	abi "github.com/adverb-rdma/adverb/internal/abi/rxe"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// QP is a queue pair. Request n of either ledger lies in slot n of its ring.
type QP struct {
	sq  sendQueue
	rq  recvQueue
	srq *SRQ // or nil

	ctx    *uverbs.Context
	handle uint32
	num    uint32
	caps   uverbs.QPCaps
}

const sgeSize = 16

// NewQP implements provider.Device.
func (d *Device) NewQP(spec provider.QPSpec) (provider.QP, error) {
	// Inline bytes take the place of SGEs.
	if most := d.ctx.Device.Limits.MaxSGE * sgeSize; spec.MaxInline > most {
		return nil, fmt.Errorf("MaxInline %d is above the %d that a QP can have: %w", spec.MaxInline, most, syscall.EINVAL)
	}
	qp := &QP{ctx: d.ctx, caps: spec.QPCaps}
	init := uverbs.QPInit{
		Cookie: spec.Cookie, Type: spec.Type, PD: spec.PD.Handle,
		SendCQ: spec.SendCQ.(*CQ).handle, RecvCQ: spec.RecvCQ.(*CQ).handle, QPCaps: spec.QPCaps,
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

	qp.sq.ring, err = mapRing(d.ctx.File, resp.SQ, spec.SendDepth, dma.SizeOf[abi.SendWQE]()+max(spec.MaxSGE*sgeSize, spec.MaxInline))
	if err == nil && qp.srq == nil {
		qp.rq.ring, err = mapRing(d.ctx.File, resp.RQ, spec.RecvDepth, recvSize(spec.MaxSGE))
	}
	if err != nil {
		return nil, errors.Join(err, qp.Destroy())
	}
	qp.sq.rules = provider.NewSendRules(&spec, d.Features())
	qp.sq.ledger = provider.NewLedger(spec.SendDepth, provider.CeilPow2(spec.SendDepth))
	qp.rq.ledger = provider.NewLedger(spec.RecvDepth, provider.CeilPow2(spec.RecvDepth))
	return qp, nil
}

// Handle implements provider.QP.
func (qp *QP) Handle() uint32 { return qp.handle }

// Num implements provider.QP.
func (qp *QP) Num() uint32 { return qp.num }

// Caps implements provider.QP.
func (qp *QP) Caps() uverbs.QPCaps { return qp.caps }

// Flush implements provider.QP.
func (qp *QP) Flush(side provider.Side, to []verbs.WC) []verbs.WC {
	if side == provider.Send {
		return qp.sq.ledger.Flush(qp.num, to)
	}
	return qp.rq.ledger.Flush(qp.num, to)
}

// Rewind implements provider.QP. The kernel has consumed both rings, and its indices
// run on, so the ledgers' do too.
func (qp *QP) Rewind(side provider.Side) {
	// On a reset, rxe_requester takes its place from the ring before rxe_completer
	// empties that, and would later run the zeroed slots as writes. A second reset
	// sets it right, and can fail only if the device is gone.
	if side == provider.Send {
		_ = qp.ctx.SetQPState(qp.handle, verbs.StateReset)
	}
}

// Destroy implements provider.Object.
func (qp *QP) Destroy() error {
	if err := qp.ctx.DestroyQP(qp.handle); err != nil {
		return err
	}
	qp.sq.ring.mapping.Close()
	qp.rq.ring.mapping.Close()
	return nil
}
