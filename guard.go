package adverb

import (
	"os"
	"sync"
	"sync/atomic"

	"github.com/adverb-rdma/adverb/verbs"
)

// The reasons to leave the fast path of a post or a poll.
const (
	isClosed uint32 = 1 << iota
	isDeviceClosed
	isGone
	isOverrun
	isNotReady // the QP's state forbids the post
	usesSRQ    // the QP has no receive queue of its own
	hasBacklog

	anyClosed = isClosed | isDeviceClosed
	anyFatal  = isGone | isOverrun
)

var errUsesSRQ = invalid("this QP takes its receives from an SRQ; post them there")

// errorOf returns the gravest error that flags stand for, or nil.
func errorOf(flags uint32) error {
	switch {
	case flags&anyClosed != 0:
		return os.ErrClosed
	case flags&isGone != 0:
		return verbs.ErrDeviceGone
	case flags&usesSRQ != 0:
		return errUsesSRQ
	case flags&isOverrun != 0:
		return verbs.ErrOverrun
	case flags&isNotReady != 0:
		return verbs.ErrNotReady
	}
	return nil
}

// A guard admits one caller at a time to a ring. Under the lock, the caller
// loads flags once, and takes the fast path if there are none. Anyone may set a
// flag, without the lock.
type guard struct {
	mu     sync.Mutex
	flags  atomic.Uint32
	single bool // the user has promised that calls do not overlap
}

func (g *guard) lock() {
	if !g.single {
		g.mu.Lock()
	}
}

func (g *guard) unlock() {
	if !g.single {
		g.mu.Unlock()
	}
}

// bar sets a flag, and waits for a caller that was admitted before.
func (g *guard) bar(flag uint32) {
	g.lock()
	defer g.unlock()
	g.flags.Or(flag)
}

func (g *guard) clear(flag uint32) { g.flags.And(^flag) }
