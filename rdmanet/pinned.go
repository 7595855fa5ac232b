package rdmanet

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// A large ring only speeds a connection up, whereas memory that cannot be pinned prevents one.
// So rings grow beyond baseRing only while all connections together pin less than a quarter of
// what the process may, and they shrink again once that is more than half.

// pinned counts the bytes in the rings of all connections.
var pinned atomic.Int64

// ampleMemlock stands for the limit where there is none, or a higher one.
const ampleMemlock = 1 << 30

// memlockOn returns how much the process may pin on a device.
func memlockOn(device string) int64 {
	if slices.Contains(uverbs.SoftNames(), device) {
		return ampleMemlock
	}
	return memlock()
}

var memlock = sync.OnceValue(func() int64 {
	limit, limited := uverbs.MemlockLimit()
	return usableMemlock(limit, limited && !uverbs.MayLockAnyAmount())
})

// usableMemlock returns what a memlock limit counts as, given whether it applies to the process.
func usableMemlock(limit uint64, applies bool) int64 {
	if !applies {
		return ampleMemlock
	}
	return int64(min(limit, ampleMemlock))
}

func (l *link) mayPin(size uint64) bool {
	return size <= baseRing || pinned.Load()+int64(size) <= l.memlock/4
}

// mustYield reports whether other connections need the memory of a ring of that size.
func (l *link) mustYield(size uint64) bool { return size > baseRing && pinned.Load() > l.memlock/2 }

// newRing pins a ring, with so many spare bytes after it.
func (l *link) newRing(size, spare int, access verbs.Access) (ring, error) {
	mr, err := l.pd.AllocMR(size+spare, access)
	if err != nil {
		return ring{}, err
	}
	pinned.Add(int64(mr.Len()))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ringMRs = append(l.ringMRs, mr)
	return ringIn(mr, 0, size), nil
}

// freeRing unpins a ring that the NIC is done with, unless it is a home. If that fails, release
// tries again.
func (l *link) freeRing(r *ring) {
	if l.isHome(r) || r.mr.Close() != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.ringMRs, r.mr); i >= 0 {
		l.ringMRs = slices.Delete(l.ringMRs, i, i+1)
		pinned.Add(-int64(r.mr.Len()))
	}
}

// freeRings unpins all that are left.
func (l *link) freeRings() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, mr := range l.ringMRs {
		errs = append(errs, unlessGone(mr.Close()))
		pinned.Add(-int64(mr.Len()))
	}
	l.ringMRs = nil
	return errors.Join(errs...)
}
