//go:build !amd64 || race

package dma

import "sync/atomic"

// Publish stores a word that another CPU or a device loads atomically, after
// all earlier loads and stores. For a device, put ToDevice before it.
func Publish(p *uint32, v uint32) { atomic.StoreUint32(p, v) }
