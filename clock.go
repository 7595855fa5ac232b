package adverb

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/verbs"
)

var errNoClockPage = fmt.Errorf("the device has no clock info page: %w", errors.ErrUnsupported)

// Clock returns a snapshot of how the NIC's cycles map to its wall clock
// (mlx5dv_get_clock_info). It makes no system call and allocates nothing. While
// the kernel is updating the page it gives verbs.ErrClockBusy, and on a device
// without one, errors.ErrUnsupported.
func (d *Device) Clock() (verbs.Clock, error) {
	var clock verbs.Clock
	ok := true
	err := d.do("read the clock", func() error {
		page := d.prov.ClockPage()
		if page == nil {
			return errNoClockPage
		}
		clock, _, ok = readClock(page)
		return nil
	})
	if !ok {
		return verbs.Clock{}, verbs.ErrClockBusy
	}
	return clock, err
}

// readClock is page.Read, but also refuses a page that describes no clock.
func readClock(page *clockpage.Page) (c verbs.Clock, seq uint32, ok bool) {
	c, seq, ok = page.Read()
	return c, seq, ok && c.Mult != 0 && c.Shift < 64
}

// Ticks reads the NIC's free-running cycle counter (ibv_query_rt_values_ex), which
// Clock.Time converts. It makes no system call, but on a card it crosses the bus.
// Where pages are larger than 4 KiB, Linux hides a card's counter, and Ticks gives
// errors.ErrUnsupported.
func (d *Device) Ticks() (ticks uint64, err error) {
	err = d.do("read the cycle counter", func() (err error) {
		ticks, err = d.prov.Ticks()
		return err
	})
	return ticks, err
}

// ClockOffset measures the NIC's wall clock minus the host's. The true offset
// lies within bound of the result. Under PTP it is often 37 s, the lead of TAI
// over UTC. It needs both Clock and Ticks, and gives their errors.
func (d *Device) ClockOffset() (offset, bound time.Duration, err error) {
	clock, err := d.Clock()
	if err != nil {
		return 0, 0, err
	}
	// The counter is read between two host times. The narrowest pair is the best.
	const samples = 8
	window := time.Duration(math.MaxInt64)
	for range samples {
		before := time.Now()
		ticks, err := d.Ticks()
		took := time.Since(before)
		if err != nil {
			return 0, 0, err
		}
		if took < window {
			window, offset = took, clock.Time(ticks).Sub(before)-took/2
		}
	}
	cycle := time.Duration(math.Ceil(1e9 / clock.Hz()))
	return offset, (window+1)/2 + cycle + time.Nanosecond, nil
}

// busyLimit is how long Poll and Wait put up with a clock page that is busy.
const busyLimit = time.Second

// errBriefly is verbs.ErrClockBusy before busyLimit has passed.
var errBriefly = errors.New("the clock page is briefly busy")

// A converter turns a CQ's raw stamps into wall time. The CQ's guard covers it.
type converter struct {
	page  *clockpage.Page // nil unless stamps are cycles that must be converted
	seq   uint64          // of clock, or noSnapshot
	clock verbs.Clock
	near  uint64 // cycles after the snapshot for which 64-bit arithmetic is exact; 0 without one
	wall  bool   // the CQ has WallClock, so convert must be called

	busySeq   uint32
	busySince time.Time // when the page was first seen stuck at busySeq
}

const noSnapshot = 1 << 32 // equals no sequence number

// stale reports whether the page has changed since the snapshot.
func (c *converter) stale() bool { return c.page != nil && uint64(c.page.Seq()) != c.seq }

// refresh brings the snapshot up to date, and reports false if the page is busy.
func (c *converter) refresh() bool {
	if !c.stale() {
		return true
	}
	clock, seq, ok := readClock(c.page)
	if ok {
		c.clock, c.seq, c.near = clock, uint64(seq), min((math.MaxUint64-clock.Frac)/uint64(clock.Mult), clock.Mask/2)
	}
	return ok
}

// busy returns the error, if any, for a completion that waits for the page.
func (c *converter) busy(mode pollMode) error {
	if seq := c.page.Seq(); seq != c.busySeq || c.busySince.IsZero() {
		c.busySeq, c.busySince = seq, time.Now()
	}
	switch {
	case mode == forStart, mode == forNext, time.Since(c.busySince) >= busyLimit:
		return verbs.ErrClockBusy
	case mode == forWait:
		return errBriefly
	}
	return nil
}

// convertNear is convert without a call, for a stamp that follows the snapshot
// closely, as most do. For any other it reports false.
func (c *converter) convertNear(wc *verbs.WC) bool {
	ahead := (wc.Stamp.Ticks - c.clock.Cycles) & c.clock.Mask
	if ahead >= c.near || wc.Flags&verbs.WCTicks == 0 {
		return false
	}
	wc.Stamp.UnixNano = int64(c.clock.Nsec + (ahead*uint64(c.clock.Mult)+c.clock.Frac)>>(c.clock.Shift&63))
	wc.Flags |= verbs.WCTime
	return true
}

// convert adds the wall time to each completion that has a stamp.
func (c *converter) convert(wcs []verbs.WC) {
	for i := range wcs {
		wc := &wcs[i]
		if c.convertNear(wc) {
			continue
		}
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
