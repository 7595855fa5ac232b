//go:build !linux

package doctor

func memlockLimit() (limit uint64, limited bool) { return 0, false }

func mayLockAnyAmount() bool { return true }
