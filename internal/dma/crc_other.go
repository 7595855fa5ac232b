//go:build !amd64

package dma

import "hash/crc32"

// A CRC updates IEEE CRC-32s. It serves one goroutine.
type CRC struct{}

// Update is crc32.Update with the IEEE table.
func (*CRC) Update(crc uint32, b []byte) uint32 { return crc32.Update(crc, crc32.IEEETable, b) }
