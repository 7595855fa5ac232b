//go:build !linux

package mem

import "syscall"

// MapFile fails: only Linux has dma-bufs.
func MapFile(int, uint64, uint64, bool) (Region, error) { return Region{}, syscall.EOPNOTSUPP }

func accessible([]byte, bool) bool { return true }
