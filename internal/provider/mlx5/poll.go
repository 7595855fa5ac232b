package mlx5

import (
	"sync/atomic"
	"unsafe"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// Poll consumes up to len(wcs) completions and returns how many. It skips an
// entry that belongs to no outstanding request.
func (cq *CQ) Poll(wcs []verbs.WC) int {
	n := 0
	for {
		ready := cq.countReady(len(wcs) - n)
		if ready == 0 {
			return n
		}
		// The card writes the owner byte last: read it before the rest of a CQE.
		dma.FromDevice()
		good := cq.consume(wcs[n : n+ready])
		cq.publish()
		if n += good; good == ready {
			return n
		}
	}
}

// countReady returns how many entries the card has written, up to limit.
func (cq *CQ) countReady(limit int) int {
	n := 0
	for index := cq.next; n < limit; index++ {
		// The owner byte ends an aligned word, which is the least that Go loads atomically.
		opOwn := uint8(be32(atomic.LoadUint32((*uint32)(unsafe.Pointer(&cq.entry(index).WQECounter)))))
		// The owner bit flips on each lap of the ring.
		if opOwn >= abi.MLX5_CQE_INVALID<<4 || (opOwn&abi.MLX5_CQE_OWNER_MASK != 0) != (index&cq.size != 0) {
			break
		}
		n++
	}
	return n
}

// publish gives the consumed entries back to the card.
func (cq *CQ) publish() { dma.Publish(&cq.record.words[recordConsumed], be32(cq.next&mask24)) }

// consume decodes len(wcs) ready entries, and returns how many were completions.
func (cq *CQ) consume(wcs []verbs.WC) int {
	n := 0
	for range wcs {
		e, wc := cq.entry(cq.next), &wcs[n]
		cq.next++
		qpn := be32(e.SopDropQPN) & mask24
		if qpn != cq.recentNum && !cq.lookUp(qpn) {
			continue
		}
		qp, counter, kind := cq.recent, be16(e.WQECounter), e.OpOwn>>4
		*wc = verbs.WC{QPN: qpn, Flags: cq.stampFlags, Stamp: verbs.Stamp{Ticks: be64(e.Timestamp) & cq.stampMask}}

		switch kind {
		case abi.MLX5_CQE_REQ, abi.MLX5_CQE_REQ_ERR:
			// The entry names a request's first block, and retires all before it too.
			sq := &qp.sq
			tail, count := sq.ledger.Outstanding()
			earlier := uint32(sq.requestAt[int(counter)&(len(sq.requestAt)-1)] - uint16(tail))
			if earlier >= count || qp.sendCQ != cq {
				continue
			}
			r := sq.ledger.At(tail + earlier)
			wc.ID, wc.Op = r.ID, r.Op
			sq.ledger.Retire(tail + earlier + 1)
			if wc.Op == verbs.OpRead {
				wc.Len = be32(e.ByteCnt)
			} else if wc.Op > verbs.OpRead { // an atomic
				wc.Len = 8
			}

		case abi.MLX5_CQE_RESP_WR_IMM, abi.MLX5_CQE_RESP_SEND, abi.MLX5_CQE_RESP_SEND_IMM, abi.MLX5_CQE_RESP_SEND_INV, abi.MLX5_CQE_RESP_ERR:
			if qp.recvCQ != cq {
				continue
			}
			if qp.srq == nil {
				ledger := &qp.rq.ledger
				tail, count := ledger.Outstanding()
				if count == 0 {
					continue
				}
				wc.ID = ledger.At(uint32(counter)).ID
				ledger.Retire(tail + 1)
			} else if !qp.srq.retire(counter, wc) {
				continue
			}
			wc.Op, wc.Len = verbs.OpRecv, be32(e.ByteCnt)
			if kind != abi.MLX5_CQE_RESP_SEND || qp.datagram {
				describeRecv(wc, e, qp.datagram)
			}

		default:
			continue
		}
		if kind >= abi.MLX5_CQE_REQ_ERR {
			describeError(wc, e)
		}
		n++
	}
	return n
}

// lookUp makes the QP of that number the recent one, if the CQ has it.
func (cq *CQ) lookUp(qpn uint32) bool {
	qp := cq.qps.Get(qpn)
	if qp == nil {
		return false
	}
	cq.recent, cq.recentNum = qp, qpn
	return true
}

// describeRecv adds the immediate data, and a datagram's sender.
func describeRecv(wc *verbs.WC, e *abi.CQE64, datagram bool) {
	switch e.OpOwn >> 4 {
	case abi.MLX5_CQE_RESP_ERR:
		return
	case abi.MLX5_CQE_RESP_WR_IMM:
		wc.Op = verbs.OpRecvWrite
		fallthrough
	case abi.MLX5_CQE_RESP_SEND_IMM:
		wc.Imm = be32(e.ImmInvalPKey)
		wc.Flags |= verbs.WCImm
	}
	if datagram {
		word := be32(e.FlagsRqpn)
		wc.SrcQP, wc.SL, wc.SLID, wc.PathBits = word&mask24, uint8(word>>24&15), be16(e.SLID), e.MlPath&0x7f
		if word>>28&3 != 0 {
			wc.Flags |= verbs.WCGRH
		}
	}
}

var statuses = [256]verbs.Status{
	abi.MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR:        verbs.StatusLocalLength,
	abi.MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR:         verbs.StatusLocalQPOp,
	abi.MLX5_CQE_SYNDROME_LOCAL_PROT_ERR:          verbs.StatusLocalProtection,
	abi.MLX5_CQE_SYNDROME_WR_FLUSH_ERR:            verbs.StatusFlushed,
	abi.MLX5_CQE_SYNDROME_MW_BIND_ERR:             verbs.StatusBind,
	abi.MLX5_CQE_SYNDROME_BAD_RESP_ERR:            verbs.StatusBadResponse,
	abi.MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR:        verbs.StatusLocalAccess,
	abi.MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR:    verbs.StatusRemoteInvalidRequest,
	abi.MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR:       verbs.StatusRemoteAccess,
	abi.MLX5_CQE_SYNDROME_REMOTE_OP_ERR:           verbs.StatusRemoteOp,
	abi.MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR: verbs.StatusRetryExceeded,
	abi.MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR:       verbs.StatusRNRRetryExceeded,
	abi.MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR:      verbs.StatusRemoteAborted,
}

// describeError leaves only what an error CQE says. Its codes overlay the stamp.
func describeError(wc *verbs.WC, e *abi.CQE64) {
	failure := dma.View[abi.ErrCQE](dma.BytesOf(e))
	*wc = verbs.WC{ID: wc.ID, Op: wc.Op, QPN: wc.QPN, Status: statuses[failure.Syndrome], VendorErr: failure.VendorErrSynd}
	if wc.Status == verbs.StatusSuccess {
		wc.Status = verbs.StatusGeneral
	}
}
