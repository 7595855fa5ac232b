// Package mem is how the software NIC reaches a client's memory, which may lie
// in this process or in another.
package mem

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/adverb-rdma/adverb/internal/dma"
)

// Space is a client's address space. Its errors are the errnos that Linux would
// give, usually EFAULT.
type Space interface {
	Read(addr uint64, b []byte) error
	Write(addr uint64, b []byte) error
	// Pin returns n bytes at addr, for the NIC to use until it releases them.
	Pin(addr, n uint64, writable bool) (Region, error)
	// PinPages is Pin for a ring, which the NIC reaches a page at a time.
	PinPages(addr, n uint64, writable bool) (Pages, error)
	// PinFile is Pin for part of a dma-buf, which a memfd stands in for.
	PinFile(fd int, off, n uint64, writable bool) (Region, error)
}

// Foreign is memory in another process. Any access may fail, as that process
// may unmap it or exit.
type Foreign interface {
	Read(addr uint64, b []byte) error
	Write(addr uint64, b []byte) error
	// Publish is Write, with the last byte stored after all the others.
	Publish(addr uint64, b []byte) error
}

// Region is a run of pinned memory. Callers keep their offsets within it. An
// access reports false if the memory has gone.
type Region struct {
	local   []byte
	foreign Foreign
	addr    uint64
	release func()
}

// Local returns a Region of this process.
func Local(b []byte) Region { return Region{local: b} }

// At returns the Region that starts at addr in another process.
func At(f Foreign, addr uint64) Region { return Region{foreign: f, addr: addr} }

// OnRelease returns r with one more thing to do at the first Release of it or
// of any copy.
func (r Region) OnRelease(f func()) Region {
	earlier, done := r.release, false
	r.release = func() {
		if done {
			return
		}
		done = true
		if earlier != nil {
			earlier()
		}
		f()
	}
	return r
}

// Release unpins the memory.
func (r *Region) Release() {
	if r.release != nil {
		r.release()
	}
}

// Read fills b from off.
func (r *Region) Read(off uint64, b []byte) bool {
	if r.foreign != nil {
		return r.foreign.Read(r.addr+off, b) == nil
	}
	copy(b, r.local[off:])
	return true
}

// Peek returns len(scratch) bytes from off: the memory itself if it is local,
// and otherwise a copy in scratch.
func (r *Region) Peek(off uint64, scratch []byte) ([]byte, bool) {
	if r.foreign != nil {
		return scratch, r.foreign.Read(r.addr+off, scratch) == nil
	}
	return r.local[off : off+uint64(len(scratch))], true
}

// Write stores b at off.
func (r *Region) Write(off uint64, b []byte) bool {
	if r.foreign != nil {
		return r.foreign.Write(r.addr+off, b) == nil
	}
	copy(r.local[off:], b)
	return true
}

// Publish stores b, a whole number of aligned words, so that whoever sees its
// last byte sees the rest.
func (r *Region) Publish(off uint64, b []byte) bool {
	if r.foreign != nil {
		return r.foreign.Publish(r.addr+off, b) == nil
	}
	last := len(b) - 4
	copy(r.local[off:], b[:last])
	atomic.StoreUint32(dma.View[uint32](r.local[off+uint64(last):]), binary.NativeEndian.Uint32(b[last:]))
	return true
}

// Counter loads the aligned big-endian word at off, and makes visible all that
// the client wrote before it.
func (r *Region) Counter(off uint64) (uint32, bool) {
	if r.foreign != nil {
		b := make([]byte, 4)
		err := r.foreign.Read(r.addr+off, b)
		return binary.BigEndian.Uint32(b), err == nil
	}
	word := atomic.LoadUint32(dma.View[uint32](r.local[off:]))
	return binary.BigEndian.Uint32(dma.BytesOf(&word)), true
}

// Update replaces the aligned 64-bit word at off by f of it, and returns the old
// value. In another process it is atomic only against other updates by the NIC,
// which is all that a card promises.
func (r *Region) Update(off uint64, f func(uint64) uint64) (old uint64, ok bool) {
	if r.foreign != nil {
		b := make([]byte, 8)
		if !r.Read(off, b) {
			return 0, false
		}
		old = binary.NativeEndian.Uint64(b)
		return old, f(old) == old || r.Write(off, binary.NativeEndian.AppendUint64(b[:0], f(old)))
	}
	word := dma.View[uint64](r.local[off:])
	for {
		if old = atomic.LoadUint64(word); atomic.CompareAndSwapUint64(word, old, f(old)) {
			return old, true
		}
	}
}
