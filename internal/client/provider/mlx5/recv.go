package mlx5

import (
	"slices"

	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// recvQueue is a ring of equal slots, each a list of data segments.
type recvQueue struct {
	// The fast path's fields share a cache line, which ends with the pointer of segments.
	stride   uint32 // stride is the number of segments in a slot.
	mask     uint32 // mask is the number of segments, less one.
	record   *uint32
	ledger   provider.Ledger // ledger has one request for each slot.
	segments []mellanox.Segment

	maxSGE int
}

func (rq *recvQueue) init(ring []byte, ledger provider.Ledger, shape *qpShape, record *uint32) {
	*rq = recvQueue{
		ledger:   ledger,
		segments: dma.ViewSlice[mellanox.Segment](ring),
		stride:   uint32(shape.recvStride / segmentSize), mask: uint32(len(ring)/segmentSize - 1),
		record: record, maxSGE: shape.caps.RecvSGEs(),
	}
}

// post is the fast path: it makes no call, and handles only receives of one piece for which
// there is room, in slots of one segment. It leaves any other list to postAny, which starts again.
func (rq *recvQueue) post(wrs []verbs.RecvWR) (int, error) {
	head, room := rq.ledger.Room()
	if len(wrs) > room || rq.stride > 1 {
		return rq.postAny(wrs)
	}
	// The loop would otherwise load these again after each store.
	segments, requests, mask := rq.segments, rq.ledger.Slots(), rq.mask
	for i := range wrs {
		wr := &wrs[i]
		if !provider.IsSimpleRecv(wr) {
			return rq.postAny(slices.Clip(wrs)) // That frees the register of its capacity.
		}
		slot := head & mask
		*dma.Index(segments, slot) = mellanox.DataSegment(wr.Buf)
		dma.Index(requests, slot).ID = wr.ID
		head++
	}
	rq.commit(head)
	return len(wrs), nil
}

// postAny is the general path, which handles every kind of receive.
func (rq *recvQueue) postAny(wrs []verbs.RecvWR) (n int, err error) {
	head, room := rq.ledger.Room()
	for ; n < len(wrs); n++ {
		if n == room {
			err = verbs.ErrQueueFull
			break
		}
		slot := rq.segments[head*rq.stride&rq.mask:][:rq.stride]
		if len(slot) > 1 && provider.IsSimpleRecv(&wrs[n]) {
			slot[0] = mellanox.DataSegment(wrs[n].Buf)
			slot[1] = mellanox.EndOfList()
		} else if err = mellanox.WriteRecv(slot, &wrs[n], rq.maxSGE); err != nil {
			break
		}
		rq.ledger.At(head).ID = wrs[n].ID
		head++
	}
	rq.commit(head)
	return n, err
}

// repost posts the next n slots as they stand.
func (rq *recvQueue) repost(n int) error {
	head, room := rq.ledger.Room()
	if n > room {
		return verbs.ErrQueueFull
	}
	rq.commit(head + uint32(n))
	return nil
}

func (rq *recvQueue) commit(head uint32) {
	rq.ledger.Commit(head)
	// The card may read the record at any time: write the requests before it.
	dma.ToDevice()
	dma.Publish(rq.record, mellanox.BE32(uint32(uint16(head))))
}
