//go:build !amd64 && !arm64

package dma

import (
	"sync/atomic"
	"unsafe"
)

// Other architectures drive only the software NIC, whose registers are memory.

func ring(reg unsafe.Pointer, value uint64) { atomic.StoreUint64((*uint64)(reg), value) }

func blueFlame(r *Register, queue *byte, off, size, blocks int) {
	dst, src := unsafe.Slice((*byte)(r.p), blocks*64), unsafe.Slice(queue, size)
	copy(dst[copy(dst, src[off:]):], src)
	if r.trap != nil {
		trapBlueFlame(r, queue, off, size, blocks)
	}
}
