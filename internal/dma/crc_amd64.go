package dma

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

// A CRC updates IEEE CRC-32s. It serves one goroutine.
//
// Package crc32 multiplies 128 bits at a time unless the CPU has AVX-512. Many
// without it can do 256, which halves the largest cost of a packet.
type CRC struct {
	folded [CRCBlock]byte // A local variable would escape to the heap.
}

// CRCBlock is how many bytes a CRC takes in one step.
const CRCBlock = 128

var (
	canFold = cpu.X86.HasAVX2 && cpu.X86.HasPCLMULQDQ && !cpu.X86.HasAVX512VPCLMULQDQ && hasWideCLMUL()
	// These move the low and the high half of 16 bytes forward by CRCBlock.
	foldFactors = [2]uint64{powerOfX(8*CRCBlock + 32), powerOfX(8*CRCBlock - 32)}
)

// powerOfX returns x^n modulo the polynomial, reflected in 33 bits.
func powerOfX(n int) uint64 {
	v := uint32(1 << 31)
	for range n {
		v = v>>1 ^ crc32.IEEE*(v&1)
	}
	return uint64(v) << 1
}

// Update is crc32.Update with the IEEE table. It is fastest on a multiple of CRCBlock.
func (c *CRC) Update(crc uint32, b []byte) uint32 {
	if canFold && len(b) >= 4*CRCBlock {
		whole := len(b) &^ (CRCBlock - 1)
		crc = c.updateBlocks(crc, b[:whole], nil)
		b = b[whole:]
	}
	return crc32.Update(crc, crc32.IEEETable, b)
}

// Copy copies b to the start of to, and is Update of that copy. While the CPU multiplies, a copy is free.
func (c *CRC) Copy(crc uint32, to, b []byte) uint32 {
	to = to[:len(b)]
	if canFold && len(b) >= 4*CRCBlock && !detectsRaces { // The race detector cannot see into assembly.
		whole := len(b) &^ (CRCBlock - 1)
		crc = c.updateBlocks(crc, b[:whole], &to[0])
		to = to[whole:]
		b = b[whole:]
	}
	return c.Update(crc, to[:copy(to, b)])
}

func (c *CRC) updateBlocks(crc uint32, b []byte, copyTo *byte) uint32 {
	fold(&c.folded, b, ^crc, &foldFactors, copyTo)
	return crc32.Update(^uint32(0), crc32.IEEETable, c.folded[:])
}

// fold reduces b, of at least two blocks, to one block that gives the same CRC
// from a zero register as b does from state. It copies b too, unless copyTo is nil.
//
//go:noescape
func fold(to *[CRCBlock]byte, b []byte, state uint32, factors *[2]uint64, copyTo *byte)

// hasWideCLMUL reports VPCLMULQDQ, which package cpu does only along with AVX-512.
func hasWideCLMUL() bool
