//go:build amd64 || arm64

package dma

import "unsafe"

// Each is one assembly routine because a goroutine cannot be preempted inside
// one. Between two calls it could move, and fence another CPU's write buffer.

//go:noescape
func ring(reg unsafe.Pointer, value uint64)

//go:noescape
func blueFlame(r *Register, queue *byte, off, size, blocks int)
