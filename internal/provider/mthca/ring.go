package mthca

import (
	"math/bits"
	"unsafe"

	abi "github.com/adverb-rdma/adverb/internal/abi/mthca"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider/mellanox"
)

// sizeMask selects the size in a link, which counts segments.
const sizeMask = 0x3f

// A ring is equal slots in a region. A WQE fills the start of one, and begins with
// the link to the next WQE.
type ring struct {
	segments []mellanox.Segment
	slots    uint32
	stride   uint32 // segments in a slot
	offset   uint32 // of the ring in its region, in bytes
	shift    uint8  // a slot has 1<<shift bytes
}

// shapeRing returns a ring, without its memory, for WQEs of so many segments.
func shapeRing(slots, segments int) ring {
	const smallest = 6
	shift := max(bits.Len(uint(segments*mellanox.SegmentSize-1)), smallest)
	return ring{slots: uint32(slots), stride: 1 << shift / mellanox.SegmentSize, shift: uint8(shift)}
}

// end returns the offset of what follows the ring.
func (r *ring) end() uint32 { return r.address(r.slots) }

func (r *ring) place(region *region) {
	r.segments = dma.ViewSlice[mellanox.Segment](region.buf.Bytes[r.offset:r.end()])
}

func (r *ring) slot(n uint32) []mellanox.Segment { return r.segments[n*r.stride:][:r.stride] }

// head returns the first segment of a slot.
func (r *ring) head(slot uint32) *abi.NextSeg { return headOf(&r.segments[slot*r.stride]) }

func (r *ring) after(slot uint32) uint32 {
	if slot++; slot == r.slots {
		return 0
	}
	return slot
}

// address returns what links, doorbells and CQEs call a slot. slotOf undoes that.
func (r *ring) address(slot uint32) uint32 { return r.offset + slot<<(r.shift&31) }

func (r *ring) slotOf(address uint32) uint32 { return (address - r.offset) >> (r.shift & 31) }

// endLists makes every list in the ring empty.
func (r *ring) endLists() {
	for slot := range r.slots {
		list := r.slot(slot)[1:]
		for i := range list {
			list[i] = mellanox.EndOfList()
		}
	}
}

// headOf sees a slot's first segment as what it is. The two types have one size.
func headOf(s *mellanox.Segment) *abi.NextSeg { return (*abi.NextSeg)(unsafe.Pointer(s)) }
