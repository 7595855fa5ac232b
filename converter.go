package adverb

import (
	"errors"
	"time"

	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/verbs"
)

// busyLimit is how long Poll and Wait put up with a clock page that is busy.
const busyLimit = time.Second

// errBriefly is verbs.ErrClockBusy before busyLimit has passed.
var errBriefly = errors.New("the clock page is briefly busy")

// A converter turns a CQ's raw stamps into wall time. The CQ's guard covers it.
type converter struct {
	page  *clockpage.Page // It is noPage unless the stamps are cycles that must be converted.
	seq   uint64          // seq is the sequence number of the snapshot in clock, or noSnapshot.
	clock verbs.Clock
	near  clockpage.Near // The provider converts most stamps with it.
	wall  bool           // The CQ has WallClock.

	busySeq   uint32
	busySince time.Time // The page was first seen stuck at busySeq at this time.
}

const noSnapshot = 1 << 32 // It equals no sequence number.

// noPage stands for the page of a CQ that needs none, which spares each poll a test. It never changes.
var noPage = new(clockpage.Page)

// stale reports whether the page has changed since the snapshot.
func (c *converter) stale() bool { return uint64(c.page.Seq()) != c.seq }

// refresh brings the snapshot up to date, and reports false if the page is busy.
func (c *converter) refresh() bool {
	if !c.stale() {
		return true
	}
	clock, seq, ok := readClock(c.page)
	if ok {
		c.clock = clock
		c.seq = uint64(seq)
		c.near.Follow(clock)
	}
	return ok
}

// busy returns the error, if any, for a completion that waits for the page.
func (c *converter) busy(mode pollMode) error {
	if seq := c.page.Seq(); seq != c.busySeq || c.busySince.IsZero() {
		c.busySeq = seq
		c.busySince = time.Now()
	}
	switch {
	case mode == forStart, mode == forNext, time.Since(c.busySince) >= busyLimit:
		return verbs.ErrClockBusy
	case mode == forWait:
		return errBriefly
	}
	return nil
}

// convertMissed is convert for completions that have just left the ring, and so mostly have their time.
func (c *converter) convertMissed(wcs []verbs.WC) {
	if c.near.Missed && c.wall {
		c.convert(wcs)
	}
}

// convert gives each completion that has a stamp its wall time.
func (c *converter) convert(wcs []verbs.WC) {
	c.near.Missed = false
	for i := range wcs {
		wc := &wcs[i]
		switch ticks := wc.Stamp.Ticks; {
		case wc.Flags&verbs.WCRealTime != 0:
			wc.Stamp.UnixNano = int64(ticks>>32)*1e9 + int64(uint32(ticks))
		case wc.Flags&verbs.WCTicks != 0 && c.seq != noSnapshot:
			wc.Stamp.UnixNano = c.clock.UnixNano(ticks)
		default:
			continue
		}
		wc.Flags |= verbs.WCTime
	}
}
