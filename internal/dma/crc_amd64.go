package dma

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

// A CRC computes IEEE CRC-32s. It serves one goroutine.
//
// The CRC is our largest cost for a packet, and package crc32 takes about twice as long. That package
// multiplies only 128 bits at a time, or with AVX-512 waits for each product. It also cannot copy meanwhile.
type CRC struct {
	folded [CRCBlock]byte // A local variable would escape to the heap.
}

var (
	canFold = cpu.X86.HasAVX2 && cpu.X86.HasPCLMULQDQ && hasWideCLMUL()
	// With foldsWide, fold works in two registers of 512 bits, in place of four of 256.
	foldsWide = cpu.X86.HasAVX512VPCLMULQDQ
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

// Sum returns the CRC of head and then body, from a register of zeros. Unless copyTo is nil, it copies
// body there, and sums that copy. It is fastest on a head of one block and a body of whole ones.
func (c *CRC) Sum(head, body, copyTo []byte) uint32 {
	whole := len(body) &^ (CRCBlock - 1)
	if !canFold || len(head) != CRCBlock || whole == 0 {
		return plainSum(head, body, copyTo)
	}
	var to *byte
	switch {
	case copyTo == nil:
	case detectsRaces: // The detector cannot see into assembly.
		body = copyTo[:copy(copyTo[:len(body)], body)]
		copyTo = nil
	default:
		to = &copyTo[:len(body)][0] // While the CPU multiplies, a copy is free.
		copyTo = copyTo[whole:]
	}
	fold(&c.folded, (*[CRCBlock]byte)(head), body[:whole], &foldFactors, to)
	return plainSum(c.folded[:], body[whole:], copyTo)
}

// fold reduces a first block and the whole blocks of b to one that has the same CRC. It copies b too,
// unless copyTo is nil.
//
//go:noescape
func fold(to, first *[CRCBlock]byte, b []byte, factors *[2]uint64, copyTo *byte)

// hasWideCLMUL reports VPCLMULQDQ, which package cpu does only along with AVX-512.
func hasWideCLMUL() bool
