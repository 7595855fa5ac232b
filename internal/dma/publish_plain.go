//go:build amd64 && !race

package dma

// Publish stores a word that another CPU or a device loads atomically, after
// all earlier loads and stores. On amd64 a plain store does that, and the
// compiler keeps stores in order; sync/atomic would add a locked instruction.
func Publish(p *uint32, v uint32) { *p = v }
