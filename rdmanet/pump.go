package rdmanet

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// Completions must be taken in order, so one goroutine polls at a time.
//
// Waking a goroutine through the CQ's event costs more than a round trip. So a caller
// that must wait first polls for a moment itself. The connection's own goroutine,
// the pump, waits on the CQ whenever a caller sleeps or none is about, and otherwise rests.

const (
	// spinTime must outlast the waking of a peer that sleeps, or two ends that have both slept never stop.
	spinTime   = 128 * time.Microsecond
	maxSpins   = 1000 // maxSpins ends a spin if the clock stands still, as under testing/synctest.
	yieldEvery = 8
	maxBackoff = 64
	restTime   = time.Millisecond
	// So many polls prolong a rest, since a pump that wakes only to rest again slows a busy caller.
	pollsPerRest = 4
)

// polling records who takes the completions.
type polling struct {
	pumping bool // The pump has the CQ, and nobody else may poll.
	resting bool // The pump leaves the CQ to the callers.
	wanted  bool // A caller has polled, or would have, since the pump last looked.
	polls   uint8

	restTimer *time.Timer // It is nil while the connection is idle.
}

// A waitQueue is the callers that wait for one kind of thing.
type waitQueue struct {
	cond     sync.Cond
	sleepers int
	// Polling in vain takes a CPU that the peer may need, so after each such poll more
	// waits go without one. backoff is how many, and skips is how many of those are left.
	backoff, skips int
}

// await returns once ready reports true. Whoever makes it true must wake q. Like every
// method in this file but pump, it is called with c.mu locked, and may unlock it meanwhile.
func (c *Conn) await(q *waitQueue, ready func() bool) {
	if ready() {
		return
	}
	c.poll()
	if ready() {
		return
	}
	if q.skips > 0 {
		q.skips--
	} else if !c.pumping {
		if c.spin(ready) {
			q.backoff /= 2
			return
		}
		q.backoff = min(2*q.backoff+1, maxBackoff)
		q.skips = q.backoff - 1
	}
	for !ready() {
		c.sleep(q)
	}
}

// spin polls for a moment, and reports whether ready came true.
func (c *Conn) spin(ready func() bool) bool {
	start := time.Now()
	for spins := 0; spins < maxSpins && time.Since(start) < spinTime; spins++ {
		c.mu.Unlock()
		if spins%yieldEvery == 0 {
			runtime.Gosched()
		}
		c.mu.Lock()
		c.poll()
		if ready() {
			return true
		}
	}
	return false
}

func (c *Conn) poll() {
	c.wanted = true
	c.polls++
	if c.resting && c.restTimer != nil && c.polls%pollsPerRest == 0 {
		c.restTimer.Reset(restTime)
	}
	if c.pumping || c.cause != nil {
		return
	}
	if n, err := c.link.cq.Poll(c.wcs[:]); n > 0 || err != nil {
		c.complete(c.wcs[:n], err)
	}
}

// push is flush for a caller that may not come back to poll.
func (c *Conn) push() {
	c.flush()
	if !c.backedUp() {
		return
	}
	c.poll()
	if c.backedUp() {
		c.wakePump()
	}
}

// backedUp reports whether something waits for a credit, or for room in the send queue.
func (c *Conn) backedUp() bool { return c.posted != c.written || c.told != c.ending }

func (c *Conn) sleep(q *waitQueue) {
	q.sleepers++
	c.wakePump()
	q.cond.Wait()
}

func (c *Conn) wake(q *waitQueue) {
	if q.sleepers > 0 {
		q.sleepers = 0
		q.cond.Broadcast()
	}
}

func (c *Conn) waitQueues() [4]*waitQueue {
	return [...]*waitQueue{&c.reader.waitQueue, &c.writer.waitQueue, &c.transfers, &c.closer}
}

func (c *Conn) wakeAll() {
	for _, q := range c.waitQueues() {
		c.wake(q)
	}
}

// wakePump ends the pump's rest.
func (c *Conn) wakePump() {
	if c.resting {
		c.resting = false
		select {
		case c.wakeup <- struct{}{}:
		default:
		}
	}
}

// pump is the connection's goroutine.
func (c *Conn) pump(ctx context.Context) {
	c.mu.Lock()
	for c.cause == nil {
		needed := c.reader.sleepers+c.writer.sleepers+c.transfers.sleepers > 0 || c.backedUp() || c.ending == closed
		if c.wanted && !needed {
			c.rest(ctx)
		} else {
			c.waitForCompletions(ctx)
		}
	}
	c.mu.Unlock()
	c.tearDown()
}

// rest leaves the polling to the callers for a moment.
func (c *Conn) rest(ctx context.Context) {
	if c.restTimer == nil {
		c.restTimer = time.NewTimer(restTime)
	}
	timer := c.restTimer
	c.wanted = false
	c.resting = true
	c.mu.Unlock()
	timer.Reset(restTime)
	select {
	case <-timer.C:
	case <-c.wakeup:
	case <-ctx.Done():
	}
	c.mu.Lock()
	c.resting = false
}

func (c *Conn) waitForCompletions(ctx context.Context) {
	c.pumping = true
	if c.awaitsAnswer() {
		c.expectAnswer()
	}
	c.mu.Unlock()
	n, err := c.link.cq.Wait(ctx, c.wcs[:])
	c.mu.Lock()
	c.pumping = false
	if ctx.Err() != nil {
		err = nil // stop has recorded the cause.
	}
	c.complete(c.wcs[:n], err)
}
