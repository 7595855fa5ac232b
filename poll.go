package adverb

import (
	"os"

	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// Poll moves up to len(wcs) completions into wcs (ibv_poll_cq). It never blocks or
// allocates, and n > 0 means a nil error. A request that failed is a completion
// like any other: see WC.Err. Any number of goroutines may poll, and each completion
// goes to one of them.
//
// While the kernel updates the clock page, a wall-clock CQ seems empty, and gives
// verbs.ErrClockBusy only once that has lasted a second. After an overrun or the
// loss of the device, Poll first gives the completions that the NIC wrote, then a
// flushed one for every other request, and then verbs.ErrOverrun or
// verbs.ErrDeviceGone.
func (cq *CQ) Poll(wcs []verbs.WC) (int, error) { return cq.poll(wcs, forPoll) }

// A pollMode names the public method that a poll serves. The methods differ in what they
// do about a busy clock page, and in when they stall.
type pollMode uint8

const (
	forPoll pollMode = iota
	forWait
	forStart
	forNext
)

// StartPoll begins a batch and returns its first completion (ibv_start_poll). It
// never blocks. It gives verbs.ErrEmpty if there is none, and verbs.ErrClockBusy,
// with nothing consumed, if one waits for the clock page. Other errors are those
// of Poll. After an error there is no batch to end.
//
// Unlike in C, a batch holds no lock, and each completion is a copy. So anything
// may be called inside one, and a batch that is abandoned loses nothing. It may free
// the queue room of a few later completions too, which the next poll of any kind gives.
// Poll is faster.
func (cq *CQ) StartPoll() (wc verbs.WC, err error) {
	err = cq.step(&wc, forStart)
	return
}

// NextPoll returns the batch's next completion (ibv_next_poll), or verbs.ErrEmpty.
// If the clock page has become busy, it converts with the last snapshot.
func (cq *CQ) NextPoll() (wc verbs.WC, err error) {
	err = cq.step(&wc, forNext)
	return
}

// EndPoll ends a batch (ibv_end_poll). Only a CQ with a Stall needs it, to learn
// how the batch went.
func (cq *CQ) EndPoll() {
	if cq.stall != nil {
		cq.stall.endBatch()
	}
}

// step is the fast path that StartPoll and NextPoll share. They are small enough to be
// inlined, so wc lies in the user's frame.
func (cq *CQ) step(wc *verbs.WC, mode pollMode) error {
	if obstacles := cq.enter(); obstacles != 0 {
		cq.retreat(obstacles)
		return stepError(cq.pollSlow(asSlice(wc), mode))
	}
	if cq.stale() {
		cq.leave()
		return stepError(cq.pollSlow(asSlice(wc), mode))
	}
	if cq.given == len(cq.backlog) && !cq.readAhead() {
		cq.leave()
		return stepError(cq.retry(asSlice(wc), mode))
	}
	*wc = *dma.Index(cq.backlog, uint32(cq.given))
	cq.given++
	cq.leave()
	return nil
}

func asSlice(wc *verbs.WC) []verbs.WC { return dma.Cast[[1]verbs.WC](wc)[:] }

// stepError returns the error of a step whose poll gave n and err.
func stepError(n int, err error) error {
	if n == 0 && err == nil {
		return verbs.ErrEmpty
	}
	return err
}

// readAhead fills the empty backlog from the ring, and reports whether it found anything.
// A CPU stalls when it copies a WC whose fields it has only just written, as it must to
// return one by value. So a batch decodes several at once.
func (cq *CQ) readAhead() bool {
	cq.backlog = cq.ahead[:cq.pollRing(cq.ahead)]
	cq.given = 0
	cq.convertMissed(cq.backlog)
	return len(cq.backlog) != 0
}

// lock is the guard's, after which the backlog has only what is still to be delivered.
func (cq *CQ) lock() {
	cq.guard.lock()
	cq.backlog = cq.backlog[cq.given:]
	cq.given = 0
}

// pollSlow is the general path, which every kind of poll can take.
func (cq *CQ) pollSlow(wcs []verbs.WC, mode pollMode) (int, error) {
	if cq.stall != nil && mode != forNext {
		cq.stall.before()
	}
	n, err := cq.take(wcs, mode)
	if n == 0 && err == nil {
		n, err = cq.retry(wcs, mode)
	}
	if cq.stall != nil {
		cq.stall.record(mode, n, len(wcs))
	}
	return n, err
}

// retry follows a poll that found nothing. It lets a software NIC work on the caller's
// goroutine, and then looks again.
func (cq *CQ) retry(wcs []verbs.WC, mode pollMode) (int, error) {
	if cq.progress == nil {
		return 0, nil
	}
	cq.progress()
	return cq.take(wcs, mode)
}

// take locks the CQ, and fills wcs from the backlog and then from the ring.
func (cq *CQ) take(wcs []verbs.WC, mode pollMode) (int, error) {
	cq.lock()
	defer cq.unlock()
	return cq.takeLocked(wcs, mode)
}

func (cq *CQ) takeLocked(wcs []verbs.WC, mode pollMode) (int, error) {
	flags := cq.flags.Load()
	if flags&anyClosed != 0 {
		return 0, os.ErrClosed
	}
	if flags&anyFatal != 0 && !cq.dead {
		cq.failLocked(flags)
	}
	if cq.dead && len(cq.backlog) == 0 {
		return 0, errorOf(flags)
	}

	// Read the clock before anything is consumed. The last snapshot must do for a batch that
	// is under way, and for a lost device, whose page will never be ready again.
	lastWillDo := flags&isGone != 0 || mode == forNext && cq.seq != noSnapshot
	if !cq.refresh() && !lastWillDo {
		if len(cq.backlog) == 0 && !cq.ring.Ready() {
			return 0, nil
		}
		return 0, cq.busy(mode)
	}

	n := copy(wcs, cq.backlog)
	cq.backlog = cq.backlog[n:]
	if len(cq.backlog) != 0 {
		// Completions that were read ahead must be converted again, as their snapshot may be gone.
		cq.flags.Or(hasBacklog)
	} else if n != 0 {
		cq.setBacklogLocked(nil)
	}
	if cq.wall {
		cq.convert(wcs[:n])
	}
	if len(cq.backlog) == 0 && !cq.dead {
		n += cq.pollRing(wcs[n:])
		cq.convertMissed(wcs[:n])
	}
	return n, nil
}
