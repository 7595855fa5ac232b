package engine

import (
	"slices"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric"
)

// timers is a device's sense of time. A deadline is a value of Now, or zero for
// none. One runtime timer serves them all.
type timers struct {
	epoch   time.Time
	skipped time.Duration

	changed []*reliable // Their deadlines are to be worked out at the end of the run.
	waiting timerHeap
	alarm   *time.Timer
	alarmAt time.Duration

	knowsBubble bool
	instant     instant // Under testing/synctest, the alarm was last set for it.
}

// These keep Now and every deadline from overflowing.
const (
	MaxLatency  = 24 * time.Hour
	mostSkipped = 100 * 365 * 24 * time.Hour
)

// Now returns the time since the device was made, which is never zero.
func (d *Device) Now() time.Duration { return time.Since(d.epoch) + d.skipped + 1 }

// Advance lets a span of time pass at once. Every deadline on the way is met in its turn,
// so that a request can use up all its retries. The device must not be locked.
func (d *Device) Advance(span time.Duration) {
	// Endless retries would otherwise take as long to play through as to wait for.
	const mostDeadlines = 10_000
	d.Lock()
	defer d.Unlock()
	for i := 0; i < mostDeadlines && !d.cfg.Manual; i++ {
		next := d.nextDeadline()
		wait := max(next-d.Now(), 0)
		if next == 0 || wait > min(span, mostSkipped-d.skipped) {
			break
		}
		d.skipped += wait
		span -= wait
		d.expire()
		d.repeat(d.serveEach)
		d.run.work()
		if slices.ContainsFunc(d.run.devices, func(d *Device) bool { return len(d.deferred) > 0 }) {
			d.Unlock() // A deferred function may set the next timer.
			d.Lock()
		}
	}
	d.skipped += min(span, mostSkipped-d.skipped)
	d.alarmAt = 0
	d.touch()
}

func (d *Device) nextDeadline() time.Duration {
	next := earlier(d.sweepAt, d.port.NextDue())
	if len(d.waiting) > 0 {
		next = earlier(next, d.waiting[0].at)
	}
	return next
}

func earlier(a, b time.Duration) time.Duration { return fabric.Earlier(a, b) }

// setAlarm makes sure of a wake-up by next. One that is too early is harmless.
func (d *Device) setAlarm(next time.Duration) {
	if next == 0 || d.alarmAt != 0 && d.alarmAt <= next {
		return
	}
	d.alarmAt = next
	wait := max(next-d.Now(), 1) // In a bubble, an alarm that rang at once would race with the user.
	if d.inBubble() {
		d.listAlarm(wait)
	}
	switch {
	case d.alarm != nil:
		d.alarm.Reset(wait)
	case d.inBubble():
		d.alarm = time.AfterFunc(wait, d.instant.bubble.onAlarm)
	default:
		d.alarm = time.AfterFunc(wait, d.onAlarm)
	}
}

func (d *Device) onAlarm() {
	if d.OnWire() && d.putOffAlarm() {
		return
	}
	d.readBacklog()
	d.Lock()
	defer d.Unlock()
	d.alarmAt = 0
	d.expire()
	d.touch()
}

// putOffAlarm sets the alarm again if it has rung too early, as it mostly does under traffic, and
// reports whether it did. One more goroutine at the wire would only slow the others.
func (d *Device) putOffAlarm() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := d.nextDeadline()
	if d.closed || next != 0 && next <= d.Now() {
		return false
	}
	d.alarmAt = 0
	d.setAlarm(next)
	return true
}

// readBacklog reads what has waited on the wire, so that no peer is taken for silent because
// this process was slow. A flood must not stop the timers, so it stops after a full buffer.
func (d *Device) readBacklog() {
	if !d.OnWire() {
		return
	}
	var start uint64
	d.Inspect(func() { start = d.counters.PacketsReceived })
	most := 2 * uint64(d.cfg.Wire.Window())
	for batches, packets := uint64(0), uint64(0); max(batches, packets) <= most && d.lockIfWireHas(true); batches++ {
		packets = d.counters.PacketsReceived - start
		d.Unlock()
	}
}

// expire acts on the deadlines that have passed, and reports whether any had.
func (d *Device) expire() bool {
	next := d.nextDeadline()
	if next == 0 || d.closed {
		return false
	}
	now := d.Now()
	if next > now {
		return false
	}
	d.port.Release(now)
	for len(d.waiting) > 0 && d.waiting[0].at <= now {
		t := d.waiting[0]
		d.waiting.set(t, 0)
		t.run()
	}
	if d.sweepAt != 0 && d.sweepAt <= now {
		d.sweepAll()
	}
	d.touch()
	return true
}

// setDeadlines runs once for each run, so that a message which is acknowledged
// within the run costs no timer and no look at the clock.
func (d *Device) setDeadlines() {
	var now time.Duration
	for i, rc := range d.changed {
		d.changed[i] = nil
		rc.inChanged = false
		if !rc.waitsForPeer() {
			d.waiting.set(&rc.timer, 0)
			continue
		}
		if now == 0 {
			now = d.Now()
		}
		d.waiting.set(&rc.timer, rc.nextDeadline(now))
	}
	d.changed = d.changed[:0]
}
