//go:build amd64 && !race

package dma

import "unsafe"

const detectsRaces = false

// Publish stores a word that another CPU or a device loads atomically, after
// all earlier loads and stores. On amd64 a plain store does that, and the
// compiler keeps stores in order; sync/atomic would add a locked instruction.
func Publish(p *uint32, v uint32) { *p = v }

// On amd64 a store to an uncached page keeps its place among the others. The compiler
// checks no sum of pointers for nil, which could be a load from the device.
func ringUncached(r *Register, value uint64) { *(*uint64)(unsafe.Add(r.page, r.off)) = value }
