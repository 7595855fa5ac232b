//go:build !linux

package mem

import (
	"math"
	"syscall"
)

// MapFile fails: only Linux has dma-bufs.
func MapFile(int, uint64, uint64, bool) (Region, error) { return Region{}, syscall.EOPNOTSUPP }

func accessible([]byte, bool) bool { return true }

// hostMemory sets no bound, since nothing is touched when it is pinned.
func hostMemory() uint64 { return math.MaxUint64 }
