package adverb

import (
	"os"
	"unsafe"

	"github.com/adverb-rdma/adverb/verbs"
)

// Poll moves up to len(wcs) completions into wcs (ibv_poll_cq). It never blocks or
// allocates, and n > 0 means a nil error. A request that failed is a completion
// like any other: see WC.Err.
//
// While the kernel updates the clock page, a wall-clock CQ seems empty, and gives
// verbs.ErrClockBusy only once that has lasted a second. After an overrun or the
// loss of the device, Poll first gives the completions that the NIC wrote, then a
// flushed one for every other request, and then verbs.ErrOverrun or
// verbs.ErrDeviceGone.
func (cq *CQ) Poll(wcs []verbs.WC) (n int, err error) {
	if n, err = cq.poll(wcs); err == errBriefly { //nolint:errorlint // never wrapped, and this is the fast path
		return 0, nil
	}
	return n, err
}

func (cq *CQ) poll(wcs []verbs.WC) (int, error) {
	if cq.stall == nil {
		return cq.take(wcs, false)
	}
	cq.stall.before()
	n, err := cq.take(wcs, false)
	cq.stall.after(n > 0, n < len(wcs))
	return n, err
}

// StartPoll begins a batch and returns its first completion (ibv_start_poll). It
// never blocks. It gives verbs.ErrEmpty if there is none, and verbs.ErrClockBusy,
// with nothing consumed, if one waits for the clock page. Other errors are those
// of Poll. After an error there is no batch to end.
//
// Unlike in C, a batch holds no lock, and each completion is a copy. So anything
// may be called inside one, and a batch that is abandoned loses nothing. Poll is
// faster.
func (cq *CQ) StartPoll() (wc verbs.WC, err error) {
	if cq.stall != nil {
		cq.stall.before()
	}
	n, err := cq.take(unsafe.Slice(&wc, 1), false)
	if n == 0 {
		if cq.stall != nil {
			cq.stall.after(false, true)
		}
		return verbs.WC{}, noCompletion(err)
	}
	return wc, nil
}

// NextPoll returns the batch's next completion (ibv_next_poll), or verbs.ErrEmpty.
// If the clock page has become busy, it converts with the last snapshot.
func (cq *CQ) NextPoll() (wc verbs.WC, err error) {
	n, err := cq.take(unsafe.Slice(&wc, 1), true)
	if n == 0 {
		if cq.stall != nil {
			cq.stall.ranDry.Store(true)
		}
		return verbs.WC{}, noCompletion(err)
	}
	return wc, nil
}

// EndPoll ends a batch (ibv_end_poll). Only a CQ with a Stall needs it, to learn
// how the batch went.
func (cq *CQ) EndPoll() {
	if cq.stall != nil {
		cq.stall.after(true, cq.stall.ranDry.Swap(false))
	}
}

func noCompletion(err error) error {
	switch err { //nolint:errorlint // never wrapped
	case nil:
		return verbs.ErrEmpty
	case errBriefly:
		return verbs.ErrClockBusy
	}
	return err
}

// take delivers completions. With inBatch, an old snapshot of the clock will do.
func (cq *CQ) take(wcs []verbs.WC, inBatch bool) (n int, err error) {
	for progress := cq.progress; ; progress = nil {
		cq.lock()
		if cq.flags.Load() != 0 || cq.stale() {
			n, err = cq.takeSlowly(wcs, inBatch)
		} else if n = cq.pollRing(wcs); n != 0 {
			cq.convert(wcs[:n])
		}
		cq.unlock()
		if n != 0 || err != nil || progress == nil {
			return n, err
		}
		progress()
	}
}

// takeSlowly is take, under the lock, for all but the common case.
func (cq *CQ) takeSlowly(wcs []verbs.WC, inBatch bool) (int, error) {
	flags := cq.flags.Load()
	if flags&anyClosed != 0 {
		return 0, os.ErrClosed
	}
	if flags&anyFatal != 0 && !cq.dead {
		cq.die(flags)
	}
	if cq.dead && len(cq.backlog) == 0 {
		return 0, errorOf(flags)
	}

	// Read the clock before anything is consumed. The page of a lost device will
	// never be ready again.
	if !cq.refresh() && flags&isGone == 0 && (!inBatch || cq.seq == noSnapshot) {
		if len(cq.backlog) == 0 && !cq.ring.Ready() {
			return 0, nil
		}
		return 0, cq.busy()
	}

	n := copy(wcs, cq.backlog)
	if cq.backlog = cq.backlog[n:]; len(cq.backlog) == 0 {
		cq.setBacklog(nil)
		if !cq.dead {
			n += cq.pollRing(wcs[n:])
		}
	}
	cq.convert(wcs[:n])
	return n, nil
}
