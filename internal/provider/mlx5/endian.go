package mlx5

import (
	"math/bits"

	"golang.org/x/sys/cpu"
)

const mask24 = 1<<24 - 1

// The card is big-endian. Each of these converts a word to its order, or back.

func be16(v uint16) uint16 {
	if cpu.IsBigEndian {
		return v
	}
	return bits.ReverseBytes16(v)
}

func be32(v uint32) uint32 {
	if cpu.IsBigEndian {
		return v
	}
	return bits.ReverseBytes32(v)
}

func be64(v uint64) uint64 {
	if cpu.IsBigEndian {
		return v
	}
	return bits.ReverseBytes64(v)
}

// pair returns two 32-bit fields as one word of the card's.
func pair(first, second uint32) uint64 { return be64(uint64(first)<<32 | uint64(second)) }
