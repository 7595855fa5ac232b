//go:build !amd64

package dma

import "hash/crc32"

// A CRC updates IEEE CRC-32s. It serves one goroutine.
type CRC struct{}

// CRCBlock is how many bytes a CRC takes in one step.
const CRCBlock = 64

// Update is crc32.Update with the IEEE table.
func (*CRC) Update(crc uint32, b []byte) uint32 { return crc32.Update(crc, crc32.IEEETable, b) }

// Copy copies b to the start of to, and is Update of that copy.
func (c *CRC) Copy(crc uint32, to, b []byte) uint32 { return c.Update(crc, to[:copy(to[:len(b)], b)]) }
