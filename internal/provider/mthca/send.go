package mthca

import (
	"encoding/binary"

	abi "github.com/adverb-rdma/adverb/internal/abi/mthca"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/route"
	"github.com/adverb-rdma/adverb/verbs"
)

// sendFlags is indexed by verbs.SendFlags.
var sendFlags = func() (table [provider.AllSendFlags + 1]struct{ own, link uint32 }) {
	for f := range provider.AllSendFlags + 1 {
		own := uint32(1) // always set
		if f&verbs.Unsignaled == 0 {
			own |= abi.MTHCA_NEXT_CQ_UPDATE
		}
		if f&verbs.Solicited != 0 {
			own |= abi.MTHCA_NEXT_SOLICIT
		}
		if table[f].own = mellanox.BE32(own); f&verbs.Fence != 0 {
			table[f].link = abi.MTHCA_NEXT_FENCE
		}
	}
	return table
}()

type sendQueue struct {
	workQueue
	requestAt []uint32 // for each slot, the number of its request
	// plainOps are those for which a request with only Buf needs no check beyond those
	// in chain.
	plainOps provider.OpSet
	listLen  int    // the most requests for one doorbell
	innerDBD uint32 // for the links within a list: Tavor marks only the first

	rules   provider.SendRules
	bytes   []byte             // the ring again
	vectors []mellanox.Segment // Tavor's address vectors, one for each slot
	lkey    uint32
}

func (sq *sendQueue) init(d *Device, r *region, depth int) {
	sq.workQueue.init(d, r, depth, abi.MTHCA_SEND_DOORBELL)
	sq.requestAt, sq.listLen = make([]uint32, sq.slots), depth+1
	sq.bytes = r.buf.Bytes[sq.offset:sq.end()]
	sq.vectors, sq.lkey = dma.ViewSlice[mellanox.Segment](r.buf.Bytes[sq.end():]), r.LKey
	if sq.arbel {
		sq.listLen, sq.innerDBD = abi.MTHCA_ARBEL_MAX_WQES_PER_SEND_DB, abi.MTHCA_NEXT_DBD
		for slot := range sq.slots {
			sq.head(slot).NDAOp = mellanox.BE32(sq.address(sq.after(slot)))
		}
	}
}

func (sq *sendQueue) setRules(rules provider.SendRules) {
	if sq.rules = rules; rules.Type != verbs.UD {
		sq.plainOps = rules.Ops &^ provider.Atomics
	}
}

func (sq *sendQueue) post(wrs []verbs.SendWR) (n int, err error) {
	for n < len(wrs) && err == nil {
		var more int
		more, err = sq.chain(wrs[n:min(n+sq.listLen, len(wrs))])
		n += more
	}
	return n, err
}

// chain posts requests with one doorbell. Nothing is written for one that is refused.
func (sq *sendQueue) chain(wrs []verbs.SendWR) (n int, err error) {
	head, room := sq.ledger.Room()
	if len(wrs) > room {
		wrs, err = wrs[:room], verbs.ErrQueueFull
	}
	// The card cannot reach the list until the link to its first request is written,
	// so that one waits, and the others need no barrier.
	var first uint64
	link, last := &first, sq.last
list:
	for ; n < len(wrs); n++ {
		wr, slot := &wrs[n], sq.after(last)
		wqe, op, size := (*[3]mellanox.Segment)(sq.segments[slot*sq.stride:]), &mellanox.Operations[wr.Op&7], uint32(2)
		switch {
		case len(wr.More)|len(wr.Inline) != 0 || wr.Buf.Len-1 >= provider.MaxSGELen || wr.Flags > provider.AllSendFlags || !sq.plainOps.Has(wr.Op):
			if refusal := sq.rules.Check(wr); refusal != nil {
				err = refusal
				break list
			}
			size = sq.writeBody(wr, slot)
		case op.Remote:
			wqe[1], wqe[2], size = mellanox.RemoteSegment(&wr.Remote), mellanox.DataSegment(wr.Buf), 3
		default:
			wqe[1] = mellanox.DataSegment(wr.Buf)
		}
		flags, own := &sendFlags[wr.Flags&provider.AllSendFlags], headOf(&wqe[0])
		if own.Flags = flags.own; op.ImmMask != 0 {
			own.Imm = mellanox.BE32(wr.Imm)
		}
		*link = mellanox.Pair(sq.address(slot)|uint32(op.Opcode), sq.innerDBD|flags.link|size)
		link, last = &wqe[0][0], slot
		r := sq.ledger.At(head + uint32(n))
		r.ID, r.Op, sq.requestAt[slot] = wr.ID, wr.Op, head+uint32(n)
	}
	if n != 0 {
		if !sq.arbel {
			*link = 0 // Tavor follows the chain to its end
		}
		sq.ringList(mellanox.BE64(first), head, uint32(n), last)
	}
	return n, err
}

// ringList gives the card n requests, from number head to the one in the slot last. link
// describes the first.
func (sq *sendQueue) ringList(link uint64, head, n, last uint32) {
	sq.ledger.Commit(head + n)
	target, size := uint32(link>>32), uint32(link)
	before := sq.head(sq.last)
	sq.last = last
	before.NDAOp = mellanox.BE32(target)
	// The card follows a link once it has a size: write the requests and the address first.
	dma.ToDevice()
	dma.Publish(&before.EENDS, mellanox.BE32(size|abi.MTHCA_NEXT_DBD))
	if sq.arbel {
		const opcodeMask = 0x1f
		sq.count(head + n)
		target = n<<24 | uint32(uint16(head))<<8 | target&opcodeMask
	}
	if size&abi.MTHCA_NEXT_FENCE != 0 {
		target |= abi.MTHCA_SEND_DOORBELL_FENCE
	}
	sq.doorbell.RingUncached(mellanox.Pair(target, sq.qpn<<8|size&sizeMask))
}

// writeBody writes all that follows the first segment of a checked request, and
// returns the request's size in segments.
func (sq *sendQueue) writeBody(wr *verbs.SendWR, slot uint32) uint32 {
	wqe, n := sq.slot(slot), 1
	if sq.rules.Type == verbs.UD {
		sq.writeAddress((*[addressSegments]mellanox.Segment)(wqe[1:]), route.Dest(wr.Dest), slot)
		n += addressSegments
	} else if mellanox.Operations[wr.Op&7].Remote {
		wqe[1], n = mellanox.RemoteSegment(&wr.Remote), 2
	}
	switch wr.Op {
	case verbs.OpCompareSwap:
		wqe[2], n = mellanox.Segment{mellanox.BE64(wr.Value), mellanox.BE64(wr.Compare)}, 3
	case verbs.OpFetchAdd:
		wqe[2], n = mellanox.Segment{mellanox.BE64(wr.Value), 0}, 3
	}
	if len(wr.Inline) == 0 {
		return uint32(n + mellanox.WritePieces(wqe[n:], wr.Buf, wr.More))
	}
	b := sq.bytes[(int(slot*sq.stride)+n)*mellanox.SegmentSize:]
	binary.BigEndian.PutUint32(b, uint32(len(wr.Inline))|mellanox.InlineFlag)
	copy(b[mellanox.InlineHeader:], wr.Inline)
	return uint32(n + (mellanox.InlineHeader+len(wr.Inline)+mellanox.SegmentSize-1)/mellanox.SegmentSize)
}

// writeAddress writes a datagram's destination. Arbel takes the vector in the WQE.
// Tavor fetches it later, so it gets a copy that outlives the AH.
func (sq *sendQueue) writeAddress(to *[addressSegments]mellanox.Segment, dest route.Dest, slot uint32) {
	vector, words := to[:vectorSegments], &dest.Vector().Words
	if !sq.arbel {
		address := uint64(sq.end() + slot*vectorSegments*mellanox.SegmentSize)
		to[0], to[1] = mellanox.Segment{mellanox.Pair(0, sq.lkey), mellanox.BE64(address)}, mellanox.Segment{}
		vector = sq.vectors[slot*vectorSegments:]
	}
	vector[0], vector[1] = mellanox.Segment{words[0], words[1]}, mellanox.Segment{words[2], words[3]}
	to[2] = mellanox.Segment{mellanox.Pair(dest.QPN()&mask24, dest.QKey()), 0}
}

// retire retires the request at an address, and all before it.
func (sq *sendQueue) retire(address uint32, wc *verbs.WC) bool {
	slot := uint(sq.slotOf(address))
	return slot < uint(len(sq.requestAt)) && sq.ledger.RetireThrough(&sq.requestAt[slot], wc)
}
