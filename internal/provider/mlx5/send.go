package mlx5

import (
	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/route"
	"github.com/adverb-rdma/adverb/verbs"
)

// A segment is the unit of which requests are made, in the card's byte order.
type segment [2]uint64

// A block is the unit of the send ring. A request starts on one, and wraps at
// the ring's end.
type block [blockSize / segmentSize]segment

func dataSegment(s verbs.SGE) segment { return segment{pair(s.Len, s.LKey), be64(s.Addr)} }

func remoteSegment(r *verbs.RemoteBuf) segment { return segment{be64(r.Addr), pair(r.RKey, 0)} }

// operations is indexed by verbs.Op.
var operations = [8]struct {
	immMask uint32
	opcode  uint8
	remote  bool // it has a remote address
}{
	verbs.OpSend:        {opcode: abi.MLX5_OPCODE_SEND},
	verbs.OpSendImm:     {opcode: abi.MLX5_OPCODE_SEND_IMM, immMask: ^uint32(0)},
	verbs.OpWrite:       {opcode: abi.MLX5_OPCODE_RDMA_WRITE, remote: true},
	verbs.OpWriteImm:    {opcode: abi.MLX5_OPCODE_RDMA_WRITE_IMM, remote: true, immMask: ^uint32(0)},
	verbs.OpRead:        {opcode: abi.MLX5_OPCODE_RDMA_READ, remote: true},
	verbs.OpCompareSwap: {opcode: abi.MLX5_OPCODE_ATOMIC_CS, remote: true},
	verbs.OpFetchAdd:    {opcode: abi.MLX5_OPCODE_ATOMIC_FA, remote: true},
}

// controlFlags is indexed by verbs.SendFlags.
var controlFlags = func() (table [provider.AllSendFlags + 1]uint8) {
	for f := range provider.AllSendFlags + 1 {
		if f&verbs.Unsignaled == 0 {
			table[f] |= abi.MLX5_WQE_CTRL_CQ_UPDATE
		}
		if f&verbs.Solicited != 0 {
			table[f] |= abi.MLX5_WQE_CTRL_SOLICITED
		}
		if f&verbs.Fence != 0 {
			table[f] |= abi.MLX5_WQE_CTRL_FENCE
		}
	}
	return table
}()

type sendQueue struct {
	ledger    provider.Ledger
	blocks    []block  // the ring
	requestAt []uint16 // for each block that starts a request, that request's number
	nextBlock uint32   // the producer index: how many blocks have been written
	qpn       uint32
	// plainOps are those for which a request with only Buf is one block, and needs
	// no check beyond those in post.
	plainOps provider.OpSet
	record   *uint32
	doorbell *doorbell

	bytes    []byte    // the ring again
	segments []segment // and again
	rules    provider.SendRules
}

func (sq *sendQueue) init(ring []byte, depth int, rules provider.SendRules, record *uint32) {
	*sq = sendQueue{
		ledger: provider.NewLedger(depth, provider.CeilPow2(depth)),
		bytes:  ring, blocks: dma.ViewSlice[block](ring), segments: dma.ViewSlice[segment](ring),
		requestAt: make([]uint16, len(ring)/blockSize), record: record, rules: rules,
	}
	if rules.Type != verbs.UD {
		sq.plainOps = rules.Ops &^ provider.Atomics
	}
}

func (sq *sendQueue) post(wrs []verbs.SendWR) (n int, err error) {
	head, room := sq.ledger.Room()
	if len(wrs) > room {
		wrs, err = wrs[:room], verbs.ErrQueueFull
	}
	var at int      // the block that starts the last request
	var size uint32 // and its segments
	for ; n < len(wrs); n++ {
		wr := &wrs[n]
		next := int(sq.nextBlock) & (len(sq.blocks) - 1)
		b, op := &sq.blocks[next], &operations[wr.Op&7]
		if len(wr.More)|len(wr.Inline) != 0 || wr.Buf.Len-1 >= provider.MaxSGELen || wr.Flags > provider.AllSendFlags || !sq.plainOps.Has(wr.Op) {
			if bad := sq.rules.Check(wr); bad != nil {
				err = bad
				break
			}
			size = sq.writeBody(wr, next*len(b))
		} else if op.remote {
			b[1], b[2], size = remoteSegment(&wr.Remote), dataSegment(wr.Buf), 3
		} else {
			b[1], size = dataSegment(wr.Buf), 2
		}
		b[0] = segment{
			pair(uint32(uint16(sq.nextBlock))<<8|uint32(op.opcode), sq.qpn<<8|size),
			pair(uint32(controlFlags[wr.Flags&provider.AllSendFlags]), wr.Imm&op.immMask),
		}
		r := sq.ledger.At(head)
		r.ID, r.Op = wr.ID, wr.Op
		sq.requestAt[next] = uint16(head)
		head++
		sq.nextBlock += blocksOf(size)
		at = next
	}
	if n == 0 {
		return 0, err
	}
	sq.ledger.Commit(head)
	// The card may read the record at any time: write the requests before it.
	dma.ToDevice()
	dma.Publish(sq.record, be32(uint32(uint16(sq.nextBlock))))
	whole := 0
	if n == 1 && size > 1 {
		whole = int(blocksOf(size))
	}
	sq.doorbell.ring(sq.bytes, at*blockSize, sq.blocks[at][0][0], whole)
	return n, err
}

func blocksOf(segments uint32) uint32 { return (segments*segmentSize + blockSize - 1) / blockSize }

// writeBody writes all that follows the control segment of a checked request,
// which starts at segment start. It returns the request's size in segments.
func (sq *sendQueue) writeBody(wr *verbs.SendWR, start int) uint32 {
	ring := sq.segments
	end := start + 1
	put := func(s segment) {
		ring[end&(len(ring)-1)] = s
		end++
	}
	if sq.rules.Type == verbs.UD {
		dest := route.Dest(wr.Dest)
		av := &dest.Vector().Words
		put(segment{pair(dest.QKey(), 0), av[1] | pair(dest.QPN()&mask24|abi.MLX5_EXTENDED_UD_AV, 0)})
		put(segment{av[2], av[3]})
		put(segment{av[4], av[5]})
	} else if operations[wr.Op&7].remote {
		put(remoteSegment(&wr.Remote))
	}
	switch wr.Op {
	case verbs.OpCompareSwap:
		put(segment{be64(wr.Value), be64(wr.Compare)})
	case verbs.OpFetchAdd:
		put(segment{be64(wr.Value), 0})
	}

	if n := len(wr.Inline); n != 0 {
		at := end & (len(ring) - 1)
		ring[at][0] = pair(uint32(n)|abi.MLX5_INLINE_SEG, 0)
		if copied := copy(sq.bytes[at*segmentSize+inlineHeader:], wr.Inline); copied < n {
			copy(sq.bytes, wr.Inline[copied:])
		}
		return uint32(end - start + (inlineHeader+n+segmentSize-1)/segmentSize)
	}
	// Empty pieces are left out: to the card, a length of 0 means 2 GiB.
	if wr.Buf.Len != 0 {
		put(dataSegment(wr.Buf))
	}
	for _, s := range wr.More {
		if s.Len != 0 {
			put(dataSegment(s))
		}
	}
	return uint32(end - start)
}
