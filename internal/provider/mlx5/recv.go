package mlx5

import (
	"math/bits"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/verbs"
)

// recvQueue is a ring of equal slots, each a list of data segments.
type recvQueue struct {
	ledger   provider.Ledger // has a request for each slot
	segments []segment
	shift    uint8 // a slot has 1<<shift segments
	record   *uint32
	maxSGE   int
}

func (rq *recvQueue) init(ring []byte, shape *qpShape, record *uint32) {
	*rq = recvQueue{
		ledger:   provider.NewLedger(shape.caps.RecvDepth, shape.recvSlots),
		segments: dma.ViewSlice[segment](ring),
		shift:    uint8(bits.TrailingZeros(uint(shape.recvStride / segmentSize))),
		record:   record, maxSGE: shape.caps.MaxSGE,
	}
}

// endOfList ends a receive that does not fill its slot.
func endOfList() segment { return segment{pair(0, abi.MLX5_INVALID_LKEY), 0} }

func (rq *recvQueue) post(wrs []verbs.RecvWR) (n int, err error) {
	head, room := rq.ledger.Room()
	if len(wrs) > room {
		wrs, err = wrs[:room], verbs.ErrQueueFull
	}
	requests, ring, shift := rq.ledger.Requests, rq.segments, rq.shift&31
	if len(requests) == 0 || len(ring) == 0 { // the QP has an SRQ; knowing otherwise spares the loop its bounds checks
		return 0, err
	}
	for ; n < len(wrs); n++ {
		wr := &wrs[n]
		at := uint(head<<shift) & uint(len(ring)-1)
		if len(wr.More) == 0 && wr.Buf.Len-1 < provider.MaxSGELen {
			ring[at] = dataSegment(wr.Buf)
			if shift != 0 {
				ring[(at+1)&uint(len(ring)-1)] = endOfList()
			}
		} else if bad := writeRecv(ring[at:][:1<<shift], wr, rq.maxSGE); bad != nil {
			err = bad
			break
		}
		requests[uint(head)&uint(len(requests)-1)].ID = wr.ID
		head++
	}
	rq.ledger.Commit(head)
	// The card may read the record at any time: write the requests before it.
	dma.ToDevice()
	dma.Publish(rq.record, be32(uint32(uint16(head))))
	return n, err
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
