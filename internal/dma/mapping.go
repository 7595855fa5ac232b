package dma

import (
	"sync/atomic"
	"unsafe"
)

// A Mapping is device pages in our address space.
//
// A card sees loads and stores on the bus. A software device cannot, so it sets
// callbacks, which run around the real access as a hypervisor's traps would.
type Mapping struct {
	Bytes []byte
	// WriteTrap, if set, is called after a write to a Register, with its offset
	// and its first eight bytes as they lie in memory.
	WriteTrap func(off int, value uint64)
	// ReadTrap, if set, is called before Read32.
	ReadTrap func()
	// Unmap, if set, releases the pages.
	Unmap func()
}

// Close releases the mapping. It may be repeated, and m may be nil.
func (m *Mapping) Close() {
	if m != nil && m.Unmap != nil {
		m.Unmap()
		m.Unmap = nil
	}
}

// Read32 loads the register at off in one access, with no change of byte order.
func (m *Mapping) Read32(off int) uint32 {
	if m.ReadTrap != nil {
		m.ReadTrap()
	}
	return atomic.LoadUint32(View[uint32](m.Bytes[off:]))
}

// LoadOwner loads the word by which a device hands over an entry of a ring. Put
// FromDevice between it and the loads of the rest of the entry.
func LoadOwner(p *uint32) uint32 { return atomic.LoadUint32(p) }

// A Register is a doorbell: a place in a Mapping that is only ever written.
type Register struct {
	p    unsafe.Pointer // p points into the Mapping, which outlives every user.
	page unsafe.Pointer // page is the Mapping's start, off bytes before p.
	off  int
	trap func(off int, value uint64)
}

// Register returns the doorbell of size bytes at off.
func (m *Mapping) Register(off, size int) Register {
	return Register{
		p:    unsafe.Pointer(unsafe.SliceData(m.Bytes[off : off+size])),
		page: unsafe.Pointer(unsafe.SliceData(m.Bytes)),
		off:  off,
		trap: m.WriteTrap,
	}
}

// Ring stores value, as it lies in memory, in one access. All earlier stores
// reach the device first, and the write leaves the CPU before Ring returns.
func (r *Register) Ring(value uint64) {
	ring(r.p, value)
	if r.trap != nil {
		r.trap(r.off, value)
	}
}

// RingUncached is Ring for a page without write combining, which has no buffer to
// flush.
func (r *Register) RingUncached(value uint64) {
	ringUncached(r, value)
	if r.trap != nil {
		r.trap(r.off, value)
	}
}

// BlueFlame is Ring with a whole request: it copies blocks of 64 bytes from
// queue, starting at byte off and wrapping at its end. The caller makes sure
// that they fit the register and that no one else writes to it meanwhile.
func (r *Register) BlueFlame(queue []byte, off, blocks int) {
	blueFlame(r, unsafe.SliceData(queue), off, len(queue), blocks)
}

// trapBlueFlame is where blueFlame ends if the register has a trap. That leaves BlueFlame one call, so it is inlined.
//
//nolint:unused // The assembly jumps to it.
func trapBlueFlame(r *Register, queue *byte, off, _, _ int) {
	r.trap(r.off, *(*uint64)(unsafe.Add(unsafe.Pointer(queue), off)))
}
