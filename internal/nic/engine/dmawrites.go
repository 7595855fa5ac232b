package engine

import (
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

// writeBatch is consecutive RDMA WRITEs of one RC QP and one key, which have been accepted and not yet
// stored. A DMA queue stores them with one system call, before it deals with anything else. So they
// still precede their acknowledgement, and any later message.
type writeBatch struct {
	qp     *QP // It is nil unless the packet in hand may join the batch.
	rkey   uint32
	region *mem.Region
	pieces []mem.Piece
	writes []batchedWrite // There is one for each piece.
}

type batchedWrite struct {
	psn    uint32
	buffer *buffer
}

const mostBatched = 128

// isWholeWrite reports whether an arrival is all of a WRITE, which takes no receive.
func (a *arrival) isWholeWrite() bool {
	p := &a.packet
	return p.Kind == roce.Write && p.Service == verbs.RC && p.First && p.Last && !p.HasImm && len(p.Payload) > 0
}

// prepareFor stores the batch, unless the arrival may join it.
func (b *writeBatch) prepareFor(a *arrival) {
	whole := a.isWholeWrite()
	if whole && a.qp == b.qp && a.packet.RKey == b.rkey && len(b.pieces) < mostBatched {
		return
	}
	b.store()
	if whole {
		b.qp = a.qp
		b.rkey = a.packet.RKey
	}
}

// add takes over a WRITE that has passed every check, and its buffer.
func (b *writeBatch) add(a *arrival, region *mem.Region, off uint64) {
	b.region = region
	b.pieces = append(b.pieces, mem.Piece{Off: off, Data: a.packet.Payload})
	b.writes = append(b.writes, batchedWrite{a.packet.PSN, a.buffer})
	a.buffer = nil
}

// store empties the batch. If the memory refuses a WRITE, the QP refuses it too.
func (b *writeBatch) store() {
	qp := b.qp
	b.qp = nil
	if len(b.pieces) == 0 {
		return
	}
	if stored, result := b.region.Scatter(b.pieces); result != mem.OK {
		b.region.FaultAhead(b.pieces[stored].Off, uint32(len(b.pieces[stored].Data)))
		qp.unthrottled().(rewinder).refuseFrom(b.writes[stored].psn, outcomeOf(result, denied))
	}
	for _, w := range b.writes {
		w.buffer.free()
	}
	clear(b.pieces)
	clear(b.writes)
	*b = writeBatch{pieces: b.pieces[:0], writes: b.writes[:0]}
}

// A rewinder is a transport that can take back requests which it has not yet acknowledged.
type rewinder interface {
	refuseFrom(psn uint32, o outcome)
}
