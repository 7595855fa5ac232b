package mlx5

import (
	"encoding/binary"
	"slices"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// A block is the unit of the send ring. A request starts on one, and wraps at
// the ring's end.
type block [blockSize / segmentSize]mellanox.Segment

// controlFlags has a word of the control segment for every value of a verbs.SendFlags, so an
// index needs no check.
var controlFlags = func() (table [256]uint64) {
	for f := range provider.AllSendFlags + 1 {
		var flags uint32
		if f&verbs.Unsignaled == 0 {
			flags |= abi.MLX5_WQE_CTRL_CQ_UPDATE
		}
		if f&verbs.Solicited != 0 {
			flags |= abi.MLX5_WQE_CTRL_SOLICITED
		}
		if f&verbs.Fence != 0 {
			flags |= abi.MLX5_WQE_CTRL_FENCE
		}
		table[f] = mellanox.Pair(flags, 0)
	}
	return table
}()

// An operation is a mellanox.Operation, with a word that is ready for the ring.
type operation struct {
	simple  uint64 // simple has the opcode and the size of a simple request, in their places.
	immMask uint32
	code    uint8
	remote  bool
	local   bool
}

var operations = func() (table [len(mellanox.Operations)]operation) {
	for i, op := range mellanox.Operations {
		size := uint32(2) // The control segment and the data segment are always there.
		if op.Remote {
			size++
		}
		table[i] = operation{mellanox.Pair(uint32(op.Opcode), size), op.ImmMask, uint8(op.Opcode), op.Remote,
			provider.Ops[i].Local}
	}
	return table
}()

type sendQueue struct {
	ledger    provider.Ledger
	blocks    []block        // blocks is the ring, as basic blocks (WQEBBs).
	nextBlock uint32         // nextBlock is the producer index, which counts blocks.
	mask      uint32         // mask is the number of blocks, less one.
	qpnField  uint64         // qpnField is the QP's number, in its place in a control segment.
	simple    provider.OpSet // This copy of rules.Simple lies beside the fast path's other fields.
	record    *uint32
	doorbell  *doorbell

	bytes []byte // bytes is another view of the ring.
	rules provider.SendRules

	afterWindow bool    // The last request changed a memory window.
	streamMask  uint16  // streamMask is all ones on a DC initiator.
	framer      *framer // framer is nil unless the QP is raw.
}

func (sq *sendQueue) init(ring []byte, ledger provider.Ledger, rules provider.SendRules, record *uint32) {
	*sq = sendQueue{
		ledger: ledger,
		bytes:  ring, blocks: dma.ViewSlice[block](ring),
		mask:   uint32(len(ring)/blockSize - 1),
		record: record, rules: rules, simple: rules.Simple,
	}
}

// post is the fast path: its loop makes no call, and handles only simple requests, which
// take one block each. It leaves a list with any other to postOther, which starts again.
func (sq *sendQueue) post(wrs []verbs.SendWR) (int, error) {
	head, room := sq.ledger.Room()
	if uint(len(wrs)-1) >= uint(room) { // The list is empty, or does not fit.
		return sq.postAny(wrs)
	}
	index := sq.nextBlock
	for i := range wrs {
		wr := &wrs[i]
		if !provider.IsSimple(wr, sq.simple) {
			return sq.postOther(slices.Clip(wrs)) // That frees the register of its capacity.
		}
		op := &operations[wr.Op]
		b := sq.enter(index, head, wr)
		b[0][0] = sq.place(index) | op.simple
		b[0][1] = flagsAndImm(wr, op)
		index++
		head++
		if op.remote {
			b[1] = mellanox.RemoteSegment(&wr.Remote)
			b[2] = mellanox.DataSegment(wr.Buf)
		} else {
			b[1] = mellanox.DataSegment(wr.Buf)
		}
	}
	sq.commit(head, index)
	last := (index - 1) & sq.mask
	if db := sq.doorbell; len(wrs) == 1 && db.isFreeFor(1) {
		db.nextHalf().BlueFlame(sq.bytes, int(last)*blockSize, 1)
		return 1, nil
	}
	return sq.ringSimple(last, len(wrs))
}

// ringSimple ends a post of n simple requests. Apart, it saves post a register.
//
//go:noinline
func (sq *sendQueue) ringSimple(last uint32, n int) (int, error) {
	sq.doorbell.ring(sq, last, n == 1, 1)
	return n, nil
}

// postOther chooses a path, by its first request, for a list that is not empty, and fits.
func (sq *sendQueue) postOther(wrs []verbs.SendWR) (int, error) {
	switch inline := len(wrs[0].Inline) != 0; {
	case inline && sq.simple != 0:
		return sq.postInline(wrs)
	case !inline && sq.rules.Addressed:
		return sq.postAddressed(wrs)
	}
	return sq.postAny(wrs)
}

// postAny is the general path, which handles every kind of request.
func (sq *sendQueue) postAny(wrs []verbs.SendWR) (n int, err error) {
	if sq.framer != nil {
		return sq.postFrames(wrs)
	}
	head, room := sq.ledger.Room()
	index := sq.nextBlock
	var size uint32 // The doorbell needs that of the last request.
	for ; n < len(wrs); n++ {
		wr := &wrs[n]
		if n == room {
			err = verbs.ErrQueueFull
			break
		}
		var written uint32
		if written, err = sq.write(index, wr); err != nil {
			break
		}
		size = written
		b := sq.enter(index, head+uint32(n), wr)
		b[0][0] = sq.place(index) | mellanox.Pair(uint32(operations[wr.Op].code), size)
		index += blocksOf(size)
	}
	if n == 0 {
		return 0, err
	}
	sq.commit(head+uint32(n), index)
	blocks := blocksOf(size)
	sq.doorbell.ring(sq, (index-blocks)&sq.mask, n == 1 && size > 1, int(blocks))
	return n, err
}

// write checks a request, and writes all of it but the first word. It returns the number of segments.
func (sq *sendQueue) write(index uint32, wr *verbs.SendWR) (size uint32, err error) {
	rules := &sq.rules
	if !rules.IsSimpleInline(wr) || rules.Addressed && !rules.IsRoutable(provider.DestOf(wr).Vector(), wr.Stream) {
		if err := rules.Check(wr); err != nil {
			return 0, err
		}
	}
	op := &operations[wr.Op]
	b := sq.block(index)
	b[0][1] = flagsAndImm(wr, op)
	if sq.afterWindow {
		sq.fenceAfterWindow(b, wr.Flags)
	}
	size = 1
	if op.remote || rules.Addressed {
		size = sq.writeAddress(index, wr)
	}
	switch data := index*uint32(len(b)) + size; {
	case len(wr.Inline) != 0:
		return size + sq.writeInline(data, wr.Inline), nil
	case op.local:
		return sq.writeWindow(index, wr), nil
	default:
		return size + sq.writePieces(data, wr), nil
	}
}

// place returns the first half of a control segment, but for its opcode and size.
func (sq *sendQueue) place(index uint32) uint64 {
	return mellanox.BE64(uint64(uint16(index))<<40) | sq.qpnField
}

// flagsAndImm returns the second half.
func flagsAndImm(wr *verbs.SendWR, op *operation) uint64 {
	return controlFlags[wr.Flags] | mellanox.Pair(0, wr.Imm&op.immMask)
}

// enter notes that request number n starts at the block with that index, and returns the block.
func (sq *sendQueue) enter(index, n uint32, wr *verbs.SendWR) *block {
	place := index & sq.mask
	*sq.ledger.At(n) = provider.Request{ID: wr.ID, Op: wr.Op, Place: uint16(place)}
	return dma.Index(sq.blocks, place)
}

func (sq *sendQueue) block(index uint32) *block { return dma.Index(sq.blocks, index&sq.mask) }

func (sq *sendQueue) segment(index uint32) *mellanox.Segment {
	const perBlock = uint32(len(block{}))
	return &sq.block(index / perBlock)[index%perBlock]
}

func (sq *sendQueue) commit(head, nextBlock uint32) {
	sq.nextBlock = nextBlock
	sq.ledger.Commit(head)
	// The card may read the record at any time: write the requests before it.
	dma.ToDevice()
	dma.Publish(sq.record, mellanox.BE32(uint32(uint16(nextBlock))))
}

func blocksOf(segments uint32) uint32 { return (segments*segmentSize + blockSize - 1) / blockSize }

// writeAddress writes what lies between a request's control segment and its data. It returns the
// number of segments so far.
func (sq *sendQueue) writeAddress(index uint32, wr *verbs.SendWR) uint32 {
	b := sq.block(index)
	size := uint32(1)
	rest := (*[2]mellanox.Segment)(b[1:])
	if sq.rules.Addressed {
		b[0][1] |= sq.streamField(wr)
		b[1] = vectorStart(provider.DestOf(wr))
		writeVectorEnd(b, provider.DestOf(wr).Vector())
		size = uint32(len(b))
		if !operations[wr.Op].remote {
			return size
		}
		rest = (*[2]mellanox.Segment)(sq.block(index + 1)[:])
	}
	rest[0] = mellanox.RemoteSegment(&wr.Remote)
	switch wr.Op {
	case verbs.OpCompareSwap:
		rest[1] = mellanox.Segment{mellanox.BE64(wr.Value), mellanox.BE64(wr.Compare)}
	case verbs.OpFetchAdd:
		rest[1][0] = mellanox.BE64(wr.Value)
	default:
		return size + 1
	}
	return size + 2
}

// writeInline writes data from the segment with that index on, and returns how many it took.
func (sq *sendQueue) writeInline(index uint32, data []byte) uint32 {
	rest := sq.bytes[int(index*segmentSize)&(len(sq.bytes)-1):]
	binary.BigEndian.PutUint32(rest, uint32(len(data))|abi.MLX5_INLINE_SEG)
	if copied := copy(rest[inlineHeader:], data); copied < len(data) {
		copy(sq.bytes, data[copied:])
	}
	return uint32(mellanox.InlineSegments(len(data)))
}

// writePieces is writeInline for Buf and More.
func (sq *sendQueue) writePieces(index uint32, wr *verbs.SendWR) (n uint32) {
	put := func(s verbs.SGE) {
		if s.Len != 0 { // To the card, a length of 0 means 2 GiB.
			*sq.segment(index + n) = mellanox.DataSegment(s)
			n++
		}
	}
	put(wr.Buf)
	for _, s := range wr.More {
		put(s)
	}
	return n
}
