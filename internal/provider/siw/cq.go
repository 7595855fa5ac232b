package siw

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	abi "github.com/adverb-rdma/adverb/internal/abi/siw"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// CQ is a completion queue. It makes up for two habits of the kernel, which lets a
// send complete before an earlier read, and never flushes what is posted to a QP
// after it has failed.
type CQ struct {
	ring ring[abi.CQE]
	next uint32 // the consumer index
	ctrl *abi.CQCtrl

	byNum     provider.Table[QP]
	qps       []*QP
	releasing *QP         // whose sends may be ready to deliver, or nil
	failures  atomic.Bool // a QP that has failed may have requests outstanding
	stranded  []*QP       // those that were found so

	ctx    *uverbs.Context
	handle uint32
}

// NewCQ implements provider.Device.
func (d *Device) NewCQ(spec provider.CQSpec) (provider.CQ, error) {
	var resp abi.CreateCQResp
	handle, _, err := d.ctx.CreateCQ(uverbs.CQInit{Cookie: spec.Cookie, Depth: spec.Depth, Vector: spec.Vector, Channel: spec.Channel},
		uverbs.Data{Out: dma.BytesOf(&resp)})
	if err != nil {
		return nil, err
	}
	tail := dma.SizeOf[abi.CQCtrl]()
	r, err := mapRing[abi.CQE](d.ctx.File, resp.CQKey, resp.NumCQE, tail)
	if err != nil {
		return nil, errors.Join(err, d.ctx.DestroyCQ(handle))
	}
	return &CQ{ring: r, ctrl: dma.View[abi.CQCtrl](r.mapping.Bytes[len(r.mapping.Bytes)-tail:]), ctx: d.ctx, handle: handle}, nil
}

// Depth implements provider.CQ.
func (cq *CQ) Depth() int { return len(cq.ring.entries) }

// Attach implements provider.CQ.
func (cq *CQ) Attach(p provider.QP) {
	if qp := p.(*QP); cq.byNum.Get(qp.num) == nil {
		cq.byNum.Put(qp.num, qp)
		cq.qps = append(cq.qps, qp)
		cq.stranded = slices.Grow(cq.stranded, len(cq.qps)) // so that a poll never allocates
	}
}

// Detach implements provider.CQ.
func (cq *CQ) Detach(p provider.QP) {
	same := func(qp *QP) bool { return qp == p }
	cq.byNum.Delete(p.Num())
	cq.qps, cq.stranded = slices.DeleteFunc(cq.qps, same), slices.DeleteFunc(cq.stranded, same)
}

// Ready implements provider.CQ.
func (cq *CQ) Ready() bool {
	return cq.ring.valid(cq.next) || cq.releasing != nil || len(cq.stranded) != 0 || cq.failures.Load()
}

// Poll consumes up to len(wcs) completions and returns how many. It skips an
// entry that belongs to no outstanding request.
func (cq *CQ) Poll(wcs []verbs.WC) int {
	n := 0
	for n < len(wcs) && cq.Ready() {
		if cq.step(&wcs[n]) {
			n++
		}
	}
	return n
}

// Drain implements provider.CQ. Other QPs may keep the ring busy, so it stops after
// one lap.
func (cq *CQ) Drain(to []verbs.WC) []verbs.WC {
	for end := cq.next + uint32(cq.Depth()); cq.releasing != nil || cq.next != end && cq.ring.valid(cq.next); {
		var wc verbs.WC
		if cq.step(&wc) {
			to = append(to, wc)
		}
	}
	return to
}

// step does the most urgent piece of work, and reports whether that has filled wc.
// A failed QP is flushed only when the ring has been seen empty since it was found,
// and so holds nothing more of it.
func (cq *CQ) step(wc *verbs.WC) bool {
	switch {
	case cq.releasing != nil:
		if cq.releasing.sq.release(cq.releasing.num, wc) {
			return true
		}
		cq.releasing = nil
	case cq.ring.valid(cq.next):
		e := *cq.ring.at(cq.next)
		dma.Publish(cq.ring.word(cq.next), 0)
		cq.next++
		return cq.decode(&e, wc)
	case len(cq.stranded) != 0:
		return cq.flushStranded(wc)
	case cq.failures.Swap(false):
		for _, qp := range cq.qps {
			if qp.Failed() {
				cq.stranded = append(cq.stranded, qp)
			}
		}
	}
	return false
}

func (cq *CQ) flushStranded(wc *verbs.WC) bool {
	last := len(cq.stranded) - 1
	qp := cq.stranded[last]
	if qp.recvCQ == cq {
		*wc = verbs.WC{QPN: qp.num, Op: verbs.OpRecv, Status: verbs.StatusFlushed}
		if oldest, _ := qp.rq.ledger.Window(); qp.rq.ledger.RetireOldest(oldest, wc) {
			return true
		}
	}
	if qp.sendCQ == cq {
		qp.sq.abandon()
		cq.releasing = qp
	}
	cq.stranded = slices.Delete(cq.stranded, last, last+1)
	return false
}

var statuses = [...]verbs.Status{
	abi.SIW_WC_SUCCESS:         verbs.StatusSuccess,
	abi.SIW_WC_LOC_LEN_ERR:     verbs.StatusLocalLength,
	abi.SIW_WC_LOC_PROT_ERR:    verbs.StatusLocalProtection,
	abi.SIW_WC_LOC_QP_OP_ERR:   verbs.StatusLocalQPOp,
	abi.SIW_WC_WR_FLUSH_ERR:    verbs.StatusFlushed,
	abi.SIW_WC_BAD_RESP_ERR:    verbs.StatusBadResponse,
	abi.SIW_WC_LOC_ACCESS_ERR:  verbs.StatusLocalAccess,
	abi.SIW_WC_REM_ACCESS_ERR:  verbs.StatusRemoteAccess,
	abi.SIW_WC_REM_INV_REQ_ERR: verbs.StatusRemoteInvalidRequest,
	abi.SIW_WC_GENERAL_ERR:     verbs.StatusGeneral,
}

// decode fills wc from a receive's entry, and only records a send's.
func (cq *CQ) decode(e *abi.CQE, wc *verbs.WC) bool {
	qp, ticket := cq.byNum.Get(uint32(e.QPID)), provider.Ticket(e.ID)
	if qp == nil {
		return false
	}
	status, length := statuses[min(e.Status, abi.SIW_WC_GENERAL_ERR)], e.Bytes
	if status != verbs.StatusSuccess {
		// Any error ends the connection. After a read has failed, the kernel's flush
		// misses the later ones.
		length = 0
		qp.fail()
		cq.failures.Store(true)
	}
	if ticket.Side() == provider.Send {
		qp.sq.finish(ticket.Num(), status, length)
		cq.releasing = qp
		return false
	}
	*wc = verbs.WC{QPN: qp.num, Op: verbs.OpRecv, Status: status, Len: length}
	if qp.srq != nil {
		return qp.srq.ids.Take(ticket.Num(), wc)
	}
	return qp.rq.ledger.RetireOldest(ticket.Num(), wc)
}

// Arm implements provider.CQ. It always asks for the next completion, since the
// kernel takes no receive for solicited. As a full barrier, the store precedes the
// next look at the ring.
func (cq *CQ) Arm(bool) error {
	atomic.StoreUint32(&cq.ctrl.Flags, abi.SIW_NOTIFY_NEXT_COMPLETION|abi.SIW_NOTIFY_SOLICITED)
	return nil
}

// Fired implements provider.CQ.
func (*CQ) Fired() {}

// Resize implements provider.CQ.
func (*CQ) Resize(_ int, to []verbs.WC) ([]verbs.WC, error) {
	return to, fmt.Errorf("siw cannot resize a CQ: %w", errors.ErrUnsupported)
}

// Destroy implements provider.Object.
func (cq *CQ) Destroy() error {
	if err := cq.ctx.DestroyCQ(cq.handle); err != nil {
		return err
	}
	cq.ring.mapping.Close()
	return nil
}
