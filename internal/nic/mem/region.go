package mem

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/adverb-rdma/adverb/internal/dma"
)

// Region is pinned memory: a run of this process, a run of another, or a list of
// pages. Callers keep their offsets within it.
type Region struct {
	local   []byte
	foreign Foreign
	addr    uint64 // The region starts at this address in foreign.
	pages   *pageList
	release *releaser
}

// A releaser is a list of things to do once.
type releaser struct {
	f       atomic.Pointer[func()]
	earlier *releaser
}

// Local returns a Region of this process.
func Local(b []byte) Region { return Region{local: b} }

// At returns the Region that starts at addr in another process.
func At(f Foreign, addr uint64) Region { return Region{foreign: f, addr: addr} }

// OnRelease returns r with one more thing to do at the first Release of it or
// of any copy.
func (r Region) OnRelease(f func()) Region {
	r.release = &releaser{earlier: r.release}
	r.release.f.Store(&f)
	return r
}

// Release unpins the memory. That can take a system call, so the caller must not
// hold a device's lock.
func (r *Region) Release() { r.release.run() }

func (r *releaser) run() {
	if r == nil {
		return
	}
	r.earlier.run()
	if f := r.f.Swap(nil); f != nil {
		(*f)()
	}
}

// Bytes returns the memory if it is one run of this process, and otherwise nil. Unlike the
// other methods it is inlined, which matters to the shortest messages.
func (r *Region) Bytes() []byte { return r.local }

// Read fills b from off.
func (r *Region) Read(off uint64, b []byte) Result {
	switch {
	case r.pages != nil:
		return r.pages.read(off, b)
	case r.foreign != nil:
		return resultOf(r.foreign.Read(r.addr+off, b))
	}
	copy(b, r.local[off:])
	return OK
}

// Peek returns len(scratch) bytes from off: the memory itself if it is one run of
// this process, and otherwise a copy in scratch.
func (r *Region) Peek(off uint64, scratch []byte) ([]byte, Result) {
	if r.pages != nil {
		if page, at, room := r.pages.find(off); room >= uint64(len(scratch)) {
			return page.Peek(at, scratch)
		}
	}
	if r.local == nil {
		return scratch, r.Read(off, scratch)
	}
	return r.local[off : off+uint64(len(scratch))], OK
}

// Write stores b at off.
func (r *Region) Write(off uint64, b []byte) Result {
	switch {
	case r.pages != nil:
		return r.pages.write(off, b)
	case r.foreign != nil:
		return resultOf(r.foreign.Write(r.addr+off, b))
	}
	copy(r.local[off:], b)
	return OK
}

// Publish stores b so that whoever sees its last byte sees the rest. b is a whole
// number of aligned words, within one page.
func (r *Region) Publish(off uint64, b []byte) Result {
	r, off = r.pageOf(off)
	if r.foreign != nil {
		return resultOf(r.foreign.Publish(r.addr+off, b))
	}
	to, last := r.local[off:][:len(b)], len(b)-4
	copy(to, b[:last])
	dma.Publish(dma.Cast[uint32](&to[last]), binary.NativeEndian.Uint32(b[last:]))
	return OK
}

// PublishBlock is Publish for 64 bytes of this process. It makes no call.
func PublishBlock(to, from *[64]byte) {
	head := [60]byte(from[:]) // A direct assignment would call memmove, in case the two overlap.
	*(*[60]byte)(to[:]) = head
	dma.Publish(dma.Cast[uint32](&to[60]), binary.NativeEndian.Uint32(from[60:]))
}

// Counter loads the aligned big-endian word at off, and makes visible all that
// the client wrote before it.
func (r *Region) Counter(off uint64) (uint32, Result) {
	r, off = r.pageOf(off)
	if r.foreign != nil {
		return r.foreignCounter(off)
	}
	word := atomic.LoadUint32(dma.View[uint32](r.local[off:]))
	return binary.BigEndian.Uint32(dma.BytesOf(&word)), OK
}

// foreignCounter allows for the kernel's copy, which may go byte by byte. A store in between then gives the
// old word's high bytes with the new one's low bytes. So a word counts only if the next read has the same high bytes.
func (r *Region) foreignCounter(off uint64) (word uint32, result Result) {
	const mostReads = 64 // Only a client that scribbles on the word needs more.
	b := make([]byte, 4)
	for n := 0; n < mostReads && result == OK; n++ {
		result = r.Read(off, b)
		next := binary.BigEndian.Uint32(b)
		if n > 0 && next>>8 == word>>8 {
			break
		}
		word = next
	}
	return word, result
}

// Update replaces the aligned 64-bit word at off by f of it, and returns the old
// value. In another process it is atomic only against other updates by the NIC,
// which is all that a card promises.
func (r *Region) Update(off uint64, f func(uint64) uint64) (uint64, Result) {
	r, off = r.pageOf(off)
	if m, ok := r.foreign.(mapping); ok {
		old, err := m.update(off, f)
		return old, resultOf(err)
	}
	if r.foreign != nil {
		b := make([]byte, 8)
		result := r.Read(off, b)
		old := binary.NativeEndian.Uint64(b)
		if result == OK && f(old) != old {
			result = r.Write(off, binary.NativeEndian.AppendUint64(b[:0], f(old)))
		}
		return old, result
	}
	return updateWord(dma.View[uint64](r.local[off:]), f), OK
}

func updateWord(word *uint64, f func(uint64) uint64) uint64 {
	for {
		old := atomic.LoadUint64(word)
		if atomic.CompareAndSwapUint64(word, old, f(old)) {
			return old
		}
	}
}

// pageOf returns the run of memory that holds the byte at off, and the offset in it.
func (r *Region) pageOf(off uint64) (*Region, uint64) {
	if r.pages != nil {
		r, off, _ = r.pages.find(off)
	}
	return r, off
}
