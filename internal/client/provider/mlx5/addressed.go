package mlx5

import (
	"slices"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/abi/route"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// On a UD QP and a DC initiator, an address vector fills the rest of each request's first block.

// postAddressed is post for such a queue, on which a simple request takes two blocks. The list
// is not empty, and fits.
func (sq *sendQueue) postAddressed(wrs []verbs.SendWR) (int, error) {
	const blocks, vectorSegments = 2, 3
	head, _ := sq.ledger.Room()
	index := sq.nextBlock
	for i := range wrs {
		wr := &wrs[i]
		dest := provider.DestOf(wr)
		if !provider.IsSimple(wr, sq.rules.SimpleAddressed) || !sq.rules.IsRoutable(dest.Vector(), wr.Stream) {
			return sq.postAny(slices.Clip(wrs)) // That frees the register of its capacity.
		}
		b := sq.enter(index, head, wr)
		b[1] = vectorStart(dest)
		writeVectorEnd(b, dest.Vector())
		op := &operations[wr.Op]
		b[0][0] = sq.place(index) | (op.simple + mellanox.Pair(0, vectorSegments))
		b[0][1] = flagsAndImm(wr, op) | sq.streamField(wr)
		index++
		b = sq.block(index)
		if op.remote {
			b[0] = mellanox.RemoteSegment(&wr.Remote)
			b[1] = mellanox.DataSegment(wr.Buf)
		} else {
			b[0] = mellanox.DataSegment(wr.Buf)
		}
		index++
		head++
	}
	sq.commit(head, index)
	last := (index - blocks) & sq.mask
	if db := sq.doorbell; len(wrs) == 1 && db.isFreeFor(blocks) {
		db.nextHalf().BlueFlame(sq.bytes, int(last)*blockSize, blocks)
		return 1, nil
	}
	sq.doorbell.ring(sq, last, len(wrs) == 1, blocks)
	return len(wrs), nil
}

// streamField returns the request's stream, in its place in the second half of a control segment.
func (sq *sendQueue) streamField(wr *verbs.SendWR) uint64 {
	return mellanox.Pair(uint32(wr.Stream&sq.streamMask)<<8, 0)
}

// vectorStart returns the first segment of an address vector. A Q_Key and a DC key share their
// place, and a destination has only one of them.
func vectorStart(dest route.Dest) mellanox.Segment {
	words := &dest.Vector().Words
	return mellanox.Segment{
		words[0] | mellanox.Pair(dest.QKey(), 0),
		words[1] | mellanox.Pair(dest.QPN()&mask24|abi.MLX5_EXTENDED_UD_AV, 0),
	}
}

// writeVectorEnd writes its other two.
func writeVectorEnd(b *block, v *route.Vector) {
	b[2] = *dma.Cast[mellanox.Segment](&v.Words[2])
	b[3] = *dma.Cast[mellanox.Segment](&v.Words[4])
}
