package uverbs

import (
	"errors"
	"fmt"
	"syscall"
)

// ExplainPin adds the way out to an error from a command that pins size bytes.
func ExplainPin(err error, size int) error {
	limit, limited := memlockLimit()
	return explainPin(err, uint64(size), limit, limited)
}

func explainPin(err error, size, limit uint64, limited bool) error {
	switch full := errors.Is(err, syscall.ENOMEM); {
	case limited && (full || limit == 0 && errors.Is(err, syscall.EPERM)):
		return fmt.Errorf("%w (this locks %s of memory, and the memlock limit is %s for the whole process; raise ulimit -l)", err, Size(size), Size(limit))
	case full:
		return fmt.Errorf("%w (this locks %s of memory; memlock has no limit, so the host or the device is full)", err, Size(size))
	}
	return err
}

// Size is a number of bytes that prints in the largest unit that divides it.
type Size uint64

func (s Size) String() string {
	unit := "bytes"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if s == 0 || s%1024 != 0 {
			break
		}
		s, unit = s/1024, next
	}
	return fmt.Sprintf("%d %s", uint64(s), unit)
}
