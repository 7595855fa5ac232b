package mthca

import (
	abi "github.com/adverb-rdma/adverb/internal/abi/mthca"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/provider/mellanox"
	"github.com/adverb-rdma/adverb/verbs"
)

// receiveOpcode is in the links of Tavor's receives, and of every SRQ's.
const receiveOpcode = 1

type recvQueue struct {
	workQueue
	maxSGE int
}

// init links the slots once and for all. Arbel's links have their sizes too.
func (rq *recvQueue) init(d *Device, r *region, maxSGE int) {
	rq.workQueue.init(d, r, int(rq.slots), abi.MTHCA_RECEIVE_DOORBELL)
	rq.maxSGE = maxSGE
	opcode, size := uint32(receiveOpcode), uint32(0)
	if rq.arbel {
		opcode, size = 0, uint32(1+maxSGE)
		rq.endLists()
	}
	for slot := range rq.slots {
		rq.slot(slot)[0][0] = mellanox.Pair(rq.address(rq.after(slot))|opcode, size)
	}
}

// isPlain reports whether a receive is one valid piece.
func isPlain(wr *verbs.RecvWR) bool { return len(wr.More) == 0 && wr.Buf.Len-1 < provider.MaxSGELen }

func (rq *recvQueue) post(wrs []verbs.RecvWR) (n int, err error) {
	if rq.arbel {
		return rq.fill(wrs)
	}
	for n < len(wrs) && err == nil {
		var more int
		more, err = rq.chain(wrs[n:min(n+abi.MTHCA_TAVOR_MAX_WQES_PER_RECV_DB, len(wrs))])
		n += more
	}
	return n, err
}

// fill posts to Arbel, which needs only its record.
func (rq *recvQueue) fill(wrs []verbs.RecvWR) (n int, err error) {
	head, room := rq.ledger.Room()
	if len(wrs) > room {
		wrs, err = wrs[:room], verbs.ErrQueueFull
	}
	for ; n < len(wrs); n++ {
		wr, slot := &wrs[n], head&(rq.slots-1)
		if isPlain(wr) {
			wqe := (*[3]mellanox.Segment)(rq.segments[slot*rq.stride:])
			wqe[1], wqe[2] = mellanox.DataSegment(wr.Buf), mellanox.EndOfList()
		} else if refusal := mellanox.WriteRecv(rq.slot(slot)[1:], wr, rq.maxSGE); refusal != nil {
			err = refusal
			break
		}
		rq.ledger.Requests[slot].ID = wr.ID
		head++
	}
	rq.ledger.Commit(head)
	rq.count(head)
	return n, err
}

// chain posts to Tavor, with one doorbell. Nothing is written for a receive that is
// refused.
func (rq *recvQueue) chain(wrs []verbs.RecvWR) (n int, err error) {
	head, room := rq.ledger.Room()
	if len(wrs) > room {
		wrs, err = wrs[:room], verbs.ErrQueueFull
	}
	var first uint32
	for before := rq.head(rq.last); n < len(wrs); n++ {
		wr, slot := &wrs[n], rq.after(rq.last)
		wqe, size := (*[2]mellanox.Segment)(rq.segments[slot*rq.stride:]), uint32(2)
		if isPlain(wr) {
			wqe[1] = mellanox.DataSegment(wr.Buf)
		} else if refusal := provider.CheckRecv(wr, rq.maxSGE); refusal == nil {
			size = uint32(1 + mellanox.WritePieces(rq.slot(slot)[1:], wr.Buf, wr.More))
		} else {
			err = refusal
			break
		}
		own := headOf(&wqe[0])
		own.EENDS, own.Flags = mellanox.BE32(abi.MTHCA_NEXT_DBD), mellanox.BE32(abi.MTHCA_NEXT_CQ_UPDATE)
		// A poller that expands an error may be reading this link.
		dma.Publish(&before.EENDS, mellanox.BE32(abi.MTHCA_NEXT_DBD|size))
		if n == 0 {
			first = rq.address(slot) | size
		}
		rq.ledger.At(head + uint32(n)).ID = wr.ID
		before, rq.last = own, slot
	}
	if n != 0 {
		rq.ledger.Commit(head + uint32(n))
		rq.doorbell.RingUncached(receiveDoorbell(first, rq.qpn, n))
	}
	return n, err
}

// receiveDoorbell tells Tavor of n receives. The count has 8 bits, and 0 means 256.
func receiveDoorbell(first, queue uint32, n int) uint64 {
	return mellanox.Pair(first, queue<<8|uint32(uint8(n)))
}
