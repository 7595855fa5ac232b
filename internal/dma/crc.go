package dma

import "hash/crc32"

// CRCBlock is how many bytes a CRC takes in one step.
const CRCBlock = 128

// plainSum is CRC.Sum by package crc32.
func plainSum(head, body, copyTo []byte) uint32 {
	sum := crc32.Update(^uint32(0), crc32.IEEETable, head)
	if len(body) == 0 {
		return sum
	}
	if copyTo != nil {
		body = copyTo[:copy(copyTo[:len(body)], body)]
	}
	return crc32.Update(sum, crc32.IEEETable, body)
}
