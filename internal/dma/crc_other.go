//go:build !amd64

package dma

// A CRC computes IEEE CRC-32s. It serves one goroutine.
type CRC struct{}

// Sum returns the CRC of head and then body, from a register of zeros. Unless copyTo is nil, it copies
// body there, and sums that copy.
func (*CRC) Sum(head, body, copyTo []byte) uint32 { return plainSum(head, body, copyTo) }
