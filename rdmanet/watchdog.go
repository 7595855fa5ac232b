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
type watchdog struct {
	settings
	timer  *time.Timer
	period time.Duration

	heard, moved    bool // since the last tick: the peer was seen alive; a request completed
	waited          bool // at the last tick, something was due from the peer
	probing         bool
	silent, stalled time.Duration
}

func (c *Conn) startWatchdog(s settings) {
	w := &c.watchdog
	w.settings, w.period = s, s.peerTimeout/4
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
	if w.silent += w.period; w.heard {
		w.silent = 0
	}
	if w.keepAlive > 0 && w.silent >= w.keepAlive && !w.probing && !c.awaitsGreeting && c.ending != closed {
		w.probing = true
		c.post(request{kind: probeRequest}, c.probe())
	}

	waiting := !c.queue.empty() || c.awaitsGreeting || c.ending == closed
	if w.stalled += w.period; w.moved || !waiting || !w.waited {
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
	w.heard, w.moved, w.waited = false, false, waiting
	w.timer.Reset(w.period)
}
