package mlx5

import (
	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// postInline is post for requests of a connected QP whose only data is inline. The list is not
// empty, and fits.
func (sq *sendQueue) postInline(wrs []verbs.SendWR) (int, error) {
	head, _ := sq.ledger.Room()
	index := sq.nextBlock
	var blocks uint32
	for i := range wrs {
		wr := &wrs[i]
		if !sq.rules.IsSimpleInline(wr) || len(wr.Inline) == 0 {
			return sq.postAny(wrs)
		}
		op := &operations[wr.Op]
		b := sq.enter(index, head, wr)
		b[0][1] = flagsAndImm(wr, op)
		header := uint32(1)
		if op.remote {
			b[1] = mellanox.RemoteSegment(&wr.Remote)
			header++
		}
		size := header + uint32(mellanox.InlineSegments(len(wr.Inline)))
		b[0][0] = sq.place(index) | mellanox.Pair(uint32(op.code), size)
		blocks = blocksOf(size)
		if len(wr.Inline) < dma.MinCopy || index&sq.mask+blocks-1 > sq.mask { // It is short, or wraps.
			sq.writeInline(index*uint32(len(b))+header, wr.Inline)
		} else {
			words := dma.Cast[[2]uint32](dma.Index(b[:], header))
			words[0] = mellanox.BE32(uint32(len(wr.Inline)) | abi.MLX5_INLINE_SEG)
			dma.CopyTo(&words[1], wr.Inline)
		}
		index += blocks
		head++
	}
	sq.commit(head, index)
	last := (index - blocks) & sq.mask
	if db := sq.doorbell; len(wrs) == 1 && db.isFreeFor(int(blocks)) {
		db.nextHalf().BlueFlame(sq.bytes, int(last)*blockSize, int(blocks))
		return 1, nil
	}
	sq.doorbell.ring(sq, last, len(wrs) == 1, int(blocks))
	return len(wrs), nil
}
