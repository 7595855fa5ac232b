package mlx5

import (
	"fmt"
	"sync/atomic"
	"syscall"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

const (
	ethernetHeader = 14
	// Some cards choose a frame's queue on the wire before they fetch it. They need its Ethernet
	// header and VLAN tag in the request.
	copiedHeader = 18
)

var (
	errShortFrame = fmt.Errorf("a frame must have its Ethernet header of 14 bytes, and on some cards 18: %w",
		syscall.EINVAL)
	errNoHeader = fmt.Errorf("this card needs a copy of each frame's first 18 bytes, so they must be Inline "+
		"or within an open MR of pinned host memory: %w", syscall.EINVAL)
)

// A framer is what the send queue of a raw QP needs beyond any other's.
type framer struct {
	copied int // copied is how many bytes of each frame go into its request: 0 or copiedHeader.
	memory func(verbs.SGE) []byte
	ring   *dma.Buffer // ring is the send ring, which a raw QP gives the kernel by an address of its own.
}

// postFrames is postAny for a raw QP. An Ethernet segment follows each control segment.
func (sq *sendQueue) postFrames(wrs []verbs.SendWR) (n int, err error) {
	head, room := sq.ledger.Room()
	index := sq.nextBlock
	var last uint32
	for ; n < len(wrs); n++ {
		wr := &wrs[n]
		if n == room {
			err = verbs.ErrQueueFull
			break
		}
		if err = sq.rules.Check(wr); err != nil {
			break
		}
		var segment abi.WQEEthSeg
		if err = sq.framer.fill(&segment, wr); err != nil {
			break
		}
		sq.enter(index, head+uint32(n), wr)
		last = index
		index += blocksOf(sq.writeFrame(index, &segment, wr))
	}
	if n != 0 {
		sq.commit(head+uint32(n), index)
		sq.doorbell.ring(sq, last&sq.mask, n == 1, int(index-last))
	}
	return n, err
}

// fill makes a frame's Ethernet segment.
func (f *framer) fill(segment *abi.WQEEthSeg, wr *verbs.SendWR) error {
	if wr.Flags&verbs.Checksum != 0 {
		segment.CSFlags = abi.MLX5_ETH_WQE_L3_CSUM | abi.MLX5_ETH_WQE_L4_CSUM
	}
	segment.InlineHdrSz = mellanox.BE16(uint16(f.copied))
	header := dma.Cast[[copiedHeader]byte](&segment.InlineHdrStart)[:f.copied]
	header = header[copy(header, wr.Inline):]
	length := uint64(len(wr.Inline))
	for i, s := 0, wr.Buf; ; i++ {
		length += uint64(s.Len)
		if s.Len != 0 && len(header) != 0 {
			piece := f.memory(s)
			if piece == nil {
				return errNoHeader
			}
			header = header[copy(header, piece):]
		}
		if i == len(wr.More) {
			break
		}
		s = wr.More[i]
	}
	if length < uint64(max(ethernetHeader, f.copied)) {
		return errShortFrame
	}
	return nil
}

// writeFrame writes a request at the block with that index, and returns its number of segments.
func (sq *sendQueue) writeFrame(index uint32, segment *abi.WQEEthSeg, wr *verbs.SendWR) uint32 {
	b := sq.block(index)
	*dma.Cast[abi.WQEEthSeg](&b[1]) = *segment
	skip := uint32(sq.framer.copied)
	size := 2 + skip/segmentSize // The segment's first half has room for two of the copied bytes.
	start := index * uint32(len(block{}))
	if len(wr.Inline) > int(skip) {
		size += sq.writeInline(start+size, wr.Inline[skip:])
	}
	put := func(s verbs.SGE) {
		copied := min(skip, s.Len)
		skip -= copied
		if s.Len > copied { // To the card, a length of 0 means 2 GiB.
			s.Addr += uint64(copied)
			s.Len -= copied
			*sq.segment(start + size) = mellanox.DataSegment(s)
			size++
		}
	}
	put(wr.Buf)
	for _, s := range wr.More {
		put(s)
	}
	b[0][0] = sq.place(index) | mellanox.Pair(abi.MLX5_OPCODE_SEND, size)
	b[0][1] = controlFlags[wr.Flags&^verbs.Checksum]
	return size
}

// pollFrames is Poll for a CQ of raw QPs or WQs, whose receives have the flow's tag in place of
// the QP's number. It finds them by their user index, and leaves all else to pollAny.
func (cq *CQ) pollFrames(wcs []verbs.WC) int {
	ready := wcs
	if dma.ReordersLoads {
		ready = wcs[:cq.countReady(len(wcs))]
		// The card writes the owner byte last: read it before the rest of a CQE.
		dma.FromDevice()
	}
	n := 0
	for n < len(ready) {
		e := cq.entry(cq.next)
		if !cq.isReady(mellanox.BE32(atomic.LoadUint32(lastWord(e))), cq.next) {
			break
		}
		qp := cq.framers.Get(userIndexOf(e))
		if qp == nil || qp.recvCQ != cq {
			return cq.pollAny(wcs, n)
		}
		taken := cq.takeFrames(qp, ready[n:])
		if taken == 0 {
			return cq.pollAny(wcs, n)
		}
		n += taken
	}
	if n != 0 {
		cq.publish()
	}
	return n
}

// takeFrames consumes a run of qp's good receives, and returns how many. The run ends where
// either ring wraps, so each entry's last word is known before it is read.
func (cq *CQ) takeFrames(qp *QP, wcs []verbs.WC) int {
	const checked = 0xffff<<16 | 0xf<<4 | abi.MLX5_CQE_OWNER_MASK // These are the counter, the opcode and the owner.
	oldest, requests := qp.rq.ledger.Run()
	place := cq.next & (cq.size - 1)
	requests = requests[:min(len(requests), len(wcs), int(cq.size-place))]
	want := oldest<<16 | abi.MLX5_CQE_RESP_SEND<<4 | min(cq.next&cq.size, 1)
	blank := verbs.WC{QPN: qp.QPN, Op: verbs.OpRecv}
	wcs = wcs[:len(requests)]
	n := 0
	for at := place * cq.entrySize; n < len(wcs); at += cq.entrySize {
		e := dma.At[abi.CQE64](cq.first, at)
		if mellanox.BE32(atomic.LoadUint32(lastWord(e)))&checked != want || userIndexOf(e) != qp.index {
			break
		}
		wc := &wcs[n]
		*wc = blank
		wc.ID = requests[n].ID
		cq.near.Stamp(wc, cq.ticksOf(e), cq.stampFlags)
		wc.Len = mellanox.BE32(e.ByteCnt)
		describeFrame(wc, e)
		want += 1 << 16
		n++
	}
	qp.rq.ledger.RetireRun(n)
	cq.next += uint32(n)
	return n
}

func userIndexOf(e *abi.CQE64) uint32 { return mellanox.BE32(e.SRQNUIDX) & mask24 }

// describeFrame adds the flow's tag, and what the card found of the checksums.
func describeFrame(wc *verbs.WC, e *abi.CQE64) {
	const (
		bothOK      = abi.MLX5_CQE_L3_OK | abi.MLX5_CQE_L4_OK
		l3Bits      = 3 << 2
		ipv4        = abi.MLX5_CQE_L3_HDR_TYPE_IPV4 << 2
		mask, value = bothOK | l3Bits<<8, bothOK | ipv4<<8
	)
	wc.Imm = mellanox.BE32(e.SopDropQPN) & mask24
	if (uint16(e.HdsIpExt)|uint16(e.L4HdrTypeEtc)<<8)&mask == value {
		wc.Flags |= verbs.WCChecksumOK
	}
}
