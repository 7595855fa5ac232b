package mlx5

import (
	"slices"
	"sync/atomic"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// Poll consumes up to len(wcs) completions and returns how many. It skips an
// entry that belongs to no outstanding request.
//
// It is the fast path: its loop makes no call, and handles only successful sends, and
// receives without immediate data on a QP that has no SRQ. At any other entry
// it hands the rest of the batch to pollAny.
func (cq *CQ) Poll(wcs []verbs.WC) int {
	wcs = slices.Clip(wcs) // That frees the register of its capacity.
	if cq.framers.Len() != 0 {
		return cq.pollFrames(wcs)
	}
	ready := wcs
	if dma.ReordersLoads {
		// One barrier then serves the whole batch.
		ready = wcs[:cq.countReady(len(wcs))]
		if len(ready) == 0 {
			return 0
		}
		// The card writes the owner byte last: read it before the rest of a CQE.
		dma.FromDevice()
	}
	for n := range ready {
		index := cq.next
		e := cq.entry(index)
		wc := &ready[n]
		// This load needs no barrier: either loads keep their order, or it is a second look.
		last := mellanox.BE32(atomic.LoadUint32(lastWord(e)))
		if !cq.isReady(last, index) {
			if n != 0 {
				cq.publish()
			}
			return n
		}
		qpn := mellanox.BE32(e.SopDropQPN) & mask24
		qp := cq.qps.Get(qpn)
		if qp == nil {
			return cq.pollAny(wcs, n)
		}
		*wc = verbs.WC{}
		wc.QPN = qpn
		cq.near.Stamp(wc, cq.ticksOf(e), cq.stampFlags)
		counter := last >> 16
		switch kind := uint8(last) >> 4; {
		case kind == abi.MLX5_CQE_RESP_SEND && qp.plainRecvCQ == cq:
			if !qp.rq.ledger.RetireOne(counter, wc) {
				return cq.pollAny(wcs, n)
			}
			wc.Op = verbs.OpRecv
			wc.Len = mellanox.BE32(e.ByteCnt)
		case kind == abi.MLX5_CQE_REQ && qp.sendCQ == cq:
			if !qp.sq.ledger.RetireAt(uint16(counter&qp.sq.mask), wc) {
				return cq.pollAny(wcs, n)
			}
			describeSend(wc, e)
		case kind == abi.MLX5_CQE_RESP_SEND && qp.datagramCQ == cq:
			if !qp.rq.ledger.RetireOne(counter, wc) {
				return cq.pollAny(wcs, n)
			}
			wc.Op = verbs.OpRecv
			wc.Len = mellanox.BE32(e.ByteCnt)
			qp.describeSender(wc, e)
		default:
			return cq.pollAny(wcs, n)
		}
		cq.next++
	}
	cq.publish()
	return len(ready)
}

// pollAny is the general path, which handles every kind of entry. wcs[:n] are filled already.
func (cq *CQ) pollAny(wcs []verbs.WC, n int) int {
	for {
		ready := cq.countReady(len(wcs) - n)
		// The card writes the owner byte last: read it before the rest of a CQE.
		dma.FromDevice()
		good := cq.consume(wcs[n : n+ready])
		n += good
		if good == ready {
			cq.publish()
			return n
		}
	}
}

// lastWord returns the word with a CQE's counter, signature, opcode and owner bit. A word
// is the least that Go loads atomically.
func lastWord(e *abi.CQE64) *uint32 { return dma.Cast[uint32](&e.WQECounter) }

// isReady reports whether the card has written the entry at index. The owner bit
// flips on each lap of the ring; the product lines it up with the index's lap bit.
func (r *cqRing) isReady(last, index uint32) bool {
	return uint8(last) < abi.MLX5_CQE_INVALID<<4 && (last*r.size^index)&r.size == 0
}

// countReady returns how many entries the card has written, up to limit.
func (cq *CQ) countReady(limit int) int {
	for n := range limit {
		index := cq.next + uint32(n)
		last := mellanox.BE32(dma.LoadOwner(lastWord(cq.entry(index))))
		if !cq.isReady(last, index) {
			return n
		}
	}
	return limit
}

// publish gives the consumed entries back to the card.
func (cq *CQ) publish() { dma.Publish(&cq.record.words[recordConsumed], mellanox.BE32(cq.next&mask24)) }

// consume decodes len(wcs) ready entries, and returns how many were completions.
func (cq *CQ) consume(wcs []verbs.WC) int {
	n := 0
	for range wcs {
		if cq.decode(cq.entry(cq.next), &wcs[n]) {
			n++
		}
		cq.next++
	}
	return n
}

// decode retires the request that e completes, or reports false if there is none.
func (cq *CQ) decode(e *abi.CQE64, wc *verbs.WC) bool {
	qp := cq.qps.Get(mellanox.BE32(e.SopDropQPN) & mask24)
	if cq.framers.Len() != 0 && userIndexOf(e) != 0 {
		qp = cq.framers.Get(userIndexOf(e))
	}
	if qp == nil {
		return false
	}
	*wc = verbs.WC{QPN: qp.QPN}
	cq.near.Stamp(wc, cq.ticksOf(e), cq.stampFlags)
	counter := uint32(mellanox.BE16(e.WQECounter))
	kind := e.OpOwn >> 4
	switch kind {
	case abi.MLX5_CQE_REQ, abi.MLX5_CQE_REQ_ERR:
		if qp.sendCQ != cq || !qp.sq.ledger.RetireAt(uint16(counter&qp.sq.mask), wc) {
			return false
		}
		describeSend(wc, e)
	case abi.MLX5_CQE_RESP_WR_IMM, abi.MLX5_CQE_RESP_SEND, abi.MLX5_CQE_RESP_SEND_IMM,
		abi.MLX5_CQE_RESP_SEND_INV, abi.MLX5_CQE_RESP_ERR:
		if qp.recvCQ == cq && qp.srq != nil && isPageFault(e) {
			qp.srq.repost(counter)
			return false
		}
		if qp.recvCQ != cq || !qp.retireRecv(counter, wc) {
			return false
		}
		wc.Op = verbs.OpRecv
		wc.Len = mellanox.BE32(e.ByteCnt)
		qp.describeRecv(wc, e)
	default:
		return false
	}
	if kind >= abi.MLX5_CQE_REQ_ERR {
		describeError(wc, e)
	}
	return true
}

// isPageFault reports whether a receive's CQE says only that its memory was not present.
// The QP is well, and the sender will try again.
func isPageFault(e *abi.CQE64) bool {
	failure := dma.View[abi.ErrCQE](dma.BytesOf(e))
	return e.OpOwn>>4 == abi.MLX5_CQE_RESP_ERR && failure.Syndrome == abi.MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR &&
		failure.VendorErrSynd == abi.MLX5_CQE_VENDOR_SYNDROME_ODP_PFAULT
}

func (qp *QP) retireRecv(counter uint32, wc *verbs.WC) bool {
	if qp.srq != nil {
		return qp.srq.slots.Retire(counter, wc)
	}
	return qp.rq.ledger.RetireOne(counter, wc)
}

// ticksOf returns a CQE's stamp, or 0 if the CQ has none.
func (cq *CQ) ticksOf(e *abi.CQE64) uint64 { return mellanox.BE64(e.Timestamp) & cq.stampMask }

// describeSend adds the size of what a read or an atomic brought.
func describeSend(wc *verbs.WC, e *abi.CQE64) {
	switch op := &provider.Ops[wc.Op]; {
	case !op.Fetches:
	case op.Atomic:
		wc.Len = 8
	default:
		wc.Len = mellanox.BE32(e.ByteCnt)
	}
}

// describeRecv adds the immediate data or the invalidated key, a datagram's sender, and a frame's tag.
func (qp *QP) describeRecv(wc *verbs.WC, e *abi.CQE64) {
	switch e.OpOwn >> 4 {
	case abi.MLX5_CQE_RESP_WR_IMM:
		wc.Op = verbs.OpRecvWrite
		fallthrough
	case abi.MLX5_CQE_RESP_SEND_IMM:
		wc.Imm = mellanox.BE32(e.ImmInvalPKey)
		wc.Flags |= verbs.WCImm
	case abi.MLX5_CQE_RESP_SEND_INV:
		wc.Imm = mellanox.BE32(e.ImmInvalPKey)
		wc.Flags |= verbs.WCInvalidated
	}
	switch qp.kind {
	case verbs.UD:
		qp.describeSender(wc, e)
	case verbs.Raw:
		describeFrame(wc, e)
	}
}

// describeSender adds where a datagram came from. It is inlined.
func (qp *QP) describeSender(wc *verbs.WC, e *abi.CQE64) {
	word := mellanox.BE32(e.FlagsRqpn)
	wc.SrcQP = word & mask24
	wc.SL = uint8(word>>24) & qp.slMask
	wc.SLID = mellanox.BE16(e.SLID)
	wc.PathBits = e.MlPath & 0x7f
	if word&(3<<28) != 0 {
		wc.Flags |= verbs.WCGRH
	}
}

// describeError turns wc into a failure. In an error CQE, the codes take the stamp's place.
func describeError(wc *verbs.WC, e *abi.CQE64) {
	failure := dma.View[abi.ErrCQE](dma.BytesOf(e))
	mellanox.Fail(wc, failure.Syndrome, failure.VendorErrSynd)
}
