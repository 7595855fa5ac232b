package rdmanet

import (
	"fmt"
	"syscall"
	"time"
)

// The watchdog probes a silent peer, and ends a connection whose requests get nowhere.
// The NIC's own retries do not suffice: iWARP has none, and a peer's NIC goes on
// acknowledging for a process that hangs in the handshake or the close.
//
// It counts ticks and not time, so that a pause of this process is not blamed on the peer.
// On an idle connection it suspends its ticks until a probe is due, so that thousands of
// connections cost little. Conn.mu guards it.
type watchdog struct {
	settings
	timer  *time.Timer
	period time.Duration

	heard   bool          // The peer has been seen alive since the last tick.
	moved   bool          // A request has completed since the last tick.
	waited  bool          // At the last tick, something was due from the peer.
	probing bool          // A probe is under way.
	probed  bool          // A probe has been sent at some time.
	silent  time.Duration // silent is how long nothing has been heard from the peer.
	stalled time.Duration // stalled is how long something has been due while nothing has moved.
	answers uint64        // answers is the host's count of answers at the last tick.

	suspended   bool
	suspendedAt time.Time
}

func (c *Conn) startWatchdog(s settings) {
	w := &c.watchdog
	w.settings = s
	w.period = s.peerTimeout / 4
	if s.keepAlive > 0 {
		w.period = min(w.period, s.keepAlive/2)
	}
	w.timer = time.AfterFunc(w.period, c.tick)
}

func (c *Conn) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause != nil {
		return
	}
	w := &c.watchdog
	switch {
	case w.suspended:
		w.suspended = false
		w.silent = w.keepAlive
	case w.heard:
		w.silent = 0
	default:
		w.silent += w.period
	}
	if c.needsProbe() {
		w.probing = true
		w.probed = true
		c.post(request{kind: probeRequest}, c.probe())
	}
	c.resizeOnTick()

	waiting := c.waitsForPeer()
	if waiting {
		w.stalled += c.blame()
	}
	if w.moved || !waiting || !w.waited {
		w.stalled = 0
	}
	limit := w.peerTimeout
	if c.awaitsGreeting {
		limit += handshakeGrace
	}
	if w.stalled >= limit {
		c.stop(fmt.Errorf("the peer has not answered for %v: %w", limit, syscall.ETIMEDOUT))
		return
	}
	idle := !w.heard && !w.moved && !waiting
	w.heard = false
	w.moved = false
	w.waited = waiting
	if idle {
		c.suspendWatchdog()
	} else {
		w.timer.Reset(w.period)
	}
}

// waitsForPeer reports whether something is due from the peer. c.mu must be locked.
func (c *Conn) waitsForPeer() bool { return !c.queue.empty() || c.awaitsGreeting || c.ending == closed }

// onProbeAnswered ends the probe. If nothing else has happened since the last tick, the connection is
// idle, so it suspends the ticks at once. It reports whether it did. c.mu must be locked.
func (c *Conn) onProbeAnswered() bool {
	w := &c.watchdog
	w.probing = false
	if w.heard || w.moved || c.waitsForPeer() {
		return false
	}
	w.silent = 0
	w.waited = false
	c.suspendWatchdog()
	return true
}

// suspendWatchdog is called with c.mu locked. A tick that already waits for that lock still runs, and
// at worst sends a probe early.
func (c *Conn) suspendWatchdog() {
	w := &c.watchdog
	w.suspended = true
	w.suspendedAt = time.Now()
	c.queue.requests = nil // Only traffic needs these two, and makes them again.
	c.restTimer = nil
	if w.keepAlive > 0 {
		w.timer.Reset(w.untilProbe())
	} else {
		w.timer.Stop()
	}
}

// untilProbe returns how long the ticks stay suspended. That ends a little early, at a time that other
// connections share, since waking the process costs several times more than a probe.
func (w *watchdog) untilProbe() time.Duration {
	const timesPerKeepAlive = 128
	due := w.suspendedAt.Add(max(w.keepAlive-w.silent, w.period))
	return due.Truncate(min(w.keepAlive/timesPerKeepAlive, w.period/2)).Sub(w.suspendedAt)
}

// blame returns how much of the last period counts against the peer. While its host answers on
// other connections, this one may only be waiting for its turn at a busy NIC. c.mu must be locked.
func (c *Conn) blame() time.Duration {
	const patience = 16
	w := &c.watchdog
	before := w.answers
	w.answers = c.host.expectAnswer()
	if w.answers == before || c.awaitsGreeting || c.queue.empty() {
		return w.period
	}
	return w.period / patience
}

// needsProbe is called with c.mu locked.
func (c *Conn) needsProbe() bool {
	w := &c.watchdog
	if c.awaitsGreeting {
		// siw_accept sends its reply before it takes over the socket. A greeting that arrives in
		// between lies unread until more data follows it. A probe sent as early would lie unread too, and only one is sent.
		return c.link.iwarp && c.dialled && !w.probed && w.silent >= min(w.peerTimeout/4, time.Second)
	}
	// On iWARP a probe shows that the last bytes have arrived, so that Close need not wait for them.
	unproven := c.link.iwarp && c.unconfirmed > 0 && !w.heard && !w.moved
	return (unproven || w.keepAlive > 0 && w.silent >= w.keepAlive) && !w.probing && c.ending != closed
}

// resume restarts the ticks. It must follow whatever gives the watchdog something to watch.
func (w *watchdog) resume() {
	if w.suspended {
		w.suspended = false
		w.silent += time.Since(w.suspendedAt)
		w.timer.Reset(w.period)
	}
}

// stop ends the ticks for good.
func (w *watchdog) stop() {
	w.suspended = false
	w.timer.Stop()
}
