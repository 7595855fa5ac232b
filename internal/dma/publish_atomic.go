//go:build !amd64 || race

package dma

import "sync/atomic"

// Publish stores a word that another CPU or a device loads atomically, after
// all earlier loads and stores. For a device, put ToDevice before it.
func Publish(p *uint32, v uint32) { atomic.StoreUint32(p, v) }

// The register must still follow the record, and precede the unlock.
func ringUncached(r *Register, value uint64) { ring(r.p, value) }
