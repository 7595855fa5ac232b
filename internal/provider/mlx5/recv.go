package mlx5

import (
	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/verbs"
)

// recvQueue is a ring of equal slots, each a list of data segments.
type recvQueue struct {
	ledger   provider.Ledger // has a request for each slot
	segments []segment
	stride   uint32 // segments in a slot
	mask     uint32 // slots, less one
	record   *uint32
	maxSGE   int
}

func (rq *recvQueue) init(ring []byte, shape *qpShape, record *uint32) {
	*rq = recvQueue{
		ledger:   provider.NewLedger(shape.caps.RecvDepth, shape.caps.RecvDepth),
		segments: dma.ViewSlice[segment](ring),
		stride:   uint32(shape.recvStride / segmentSize), mask: uint32(shape.caps.RecvDepth - 1),
		record: record, maxSGE: shape.caps.MaxSGE,
	}
}

// endOfList ends a receive that does not fill its slot.
func endOfList() segment { return segment{pair(0, abi.MLX5_INVALID_LKEY), 0} }

// post makes no call in its loop, and knows only receives of one piece, for which
// there is room. At any other it hands the rest of the list to postAny.
func (rq *recvQueue) post(wrs []verbs.RecvWR) (int, error) {
	head, room := rq.ledger.Room()
	if len(wrs) > room {
		return rq.postAny(wrs, 0)
	}
	for n := range wrs {
		wr, slot := &wrs[n], head&rq.mask
		if len(wr.More) != 0 || wr.Buf.Len-1 >= provider.MaxSGELen {
			return rq.postAny(wrs, n)
		}
		at := slot * rq.stride
		rq.segments[at] = dataSegment(wr.Buf)
		if rq.stride > 1 {
			rq.segments[at+1] = endOfList()
		}
		rq.ledger.Requests[slot].ID = wr.ID
		head++
	}
	rq.commit(head)
	return len(wrs), nil
}

// postAny is post for every kind of receive, with wrs[:n] written already.
func (rq *recvQueue) postAny(wrs []verbs.RecvWR, n int) (_ int, err error) {
	head, room := rq.ledger.Room()
	for ; n < len(wrs); n++ {
		if n == room {
			err = verbs.ErrQueueFull
			break
		}
		slot := (head + uint32(n)) & rq.mask
		if err = writeRecv(rq.segments[slot*rq.stride:][:rq.stride], &wrs[n], rq.maxSGE); err != nil {
			break
		}
		rq.ledger.Requests[slot].ID = wrs[n].ID
	}
	rq.commit(head + uint32(n))
	return n, err
}

func (rq *recvQueue) commit(head uint32) {
	rq.ledger.Commit(head)
	// The card may read the record at any time: write the requests before it.
	dma.ToDevice()
	dma.Publish(rq.record, be32(uint32(uint16(head))))
}

// writeRecv checks wr, and then writes its pieces to a slot's segments.
func writeRecv(slot []segment, wr *verbs.RecvWR, maxSGE int) error {
	if err := provider.CheckRecv(wr, maxSGE); err != nil {
		return err
	}
	// Empty pieces are left out: to the card, a length of 0 means 2 GiB.
	n := 0
	if wr.Buf.Len != 0 {
		slot[0], n = dataSegment(wr.Buf), 1
	}
	for _, s := range wr.More {
		if s.Len != 0 {
			slot[n] = dataSegment(s)
			n++
		}
	}
	if n < len(slot) {
		slot[n] = endOfList()
	}
	return nil
}
