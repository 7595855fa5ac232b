package adverb

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// The reasons to leave the fast path of a post or a poll.
const (
	isClosed uint32 = 1 << iota
	isDeviceClosed
	isGone
	isOverrun
	isNotReady // The QP's state forbids the post.
	usesSRQ    // The QP has no receive queue of its own.
	noSends    // The QP has no send queue.
	noReceives // The QP receives nothing.
	hasBacklog
	hasStall
	isLocked // A caller holds the guard's mutex.
	isTaken  // Another caller has the ring. This one is never among the flags.

	anyClosed = isClosed | isDeviceClosed
	anyFatal  = isGone | isOverrun
)

var (
	errUsesSRQ    = invalid("this QP takes its receives from an SRQ; post them there")
	errNoReceives = invalid("a DC initiator receives nothing; post to the SRQ of a DC target")
)

// errorOf returns the gravest error that flags stand for, or nil.
func errorOf(flags uint32) error {
	switch {
	case flags&anyClosed != 0:
		return os.ErrClosed
	case flags&isGone != 0:
		return verbs.ErrDeviceGone
	case flags&usesSRQ != 0:
		return errUsesSRQ
	case flags&noSends != 0:
		return uverbs.ErrNoSends
	case flags&noReceives != 0:
		return errNoReceives
	case flags&isOverrun != 0:
		return verbs.ErrOverrun
	case flags&isNotReady != 0:
		return verbs.ErrNotReady
	}
	return nil
}

// A guard admits one caller at a time to a ring, in one of two ways. A post or a
// poll tries enter, which succeeds if the ring is free and no flag is set, and costs
// one atomic instruction where a mutex has two. All others use lock, which turns new
// callers away from enter, and so is as fair as a mutex. Anyone may set a flag at
// any time.
type guard struct {
	taken  uint32 // taken is isTaken while a caller has the ring.
	flags  atomic.Uint32
	single bool // single is set if the user has promised that calls do not overlap.
	mu     sync.Mutex
}

// enter returns 0 if the caller now has the ring, until it calls leave. It must not wait for
// anything meanwhile but the device. Any other result must go to retreat or admit. Unlike a bool,
// it costs the inlined caller only one branch.
func (g *guard) enter() (obstacles uint32) {
	if g.single {
		return g.flags.Load()
	}
	return atomic.SwapUint32(&g.taken, isTaken) | g.flags.Load()
}

func (g *guard) leave() { dma.Publish(&g.taken, 0) }

// retreat gives the ring back if an enter that met obstacles has taken it.
func (g *guard) retreat(obstacles uint32) {
	if obstacles&isTaken == 0 {
		g.leave()
	}
}

// admit is the slow path of a post whose enter met obstacles. It waits until the caller
// has the ring, or returns the error of the flag that forbids the post.
func (g *guard) admit(obstacles uint32) error {
	g.retreat(obstacles)
	g.lock()
	err := errorOf(g.flags.Load())
	if err != nil {
		g.leave()
	}
	g.unlockMutex()
	return err
}

// lock takes the ring whatever the flags say, and waits for it if it must.
func (g *guard) lock() {
	if g.single {
		return
	}
	g.mu.Lock()
	g.flags.Or(isLocked)
	// leave wakes nobody, so spin. That is brief: only the holder of the mutex gets here,
	// and it waits for at most one post or poll.
	const spins = 100
	for i := 0; atomic.LoadUint32(&g.taken) != 0 || atomic.SwapUint32(&g.taken, isTaken) != 0; i++ {
		if i >= spins {
			runtime.Gosched()
		}
	}
}

func (g *guard) unlock() {
	g.leave()
	g.unlockMutex()
}

// unlockMutex lets the next caller of lock start to wait for the ring.
func (g *guard) unlockMutex() {
	if !g.single {
		g.clear(isLocked)
		g.mu.Unlock()
	}
}

// quiesce waits for the post or poll that is under way, and sets a flag that refuses later ones.
func (g *guard) quiesce(flag uint32) {
	g.lock()
	defer g.unlock()
	g.flags.Or(flag)
}

func (g *guard) clear(flag uint32) { g.flags.And(^flag) }
