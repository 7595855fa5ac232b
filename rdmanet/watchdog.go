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
// On an idle connection it dozes until a probe is due, so that thousands cost little.
type watchdog struct {
	settings
	timer  *time.Timer
	period time.Duration

	heard, moved    bool // since the last tick: the peer was seen alive; a request completed
	waited          bool // at the last tick, something was due from the peer
	probing         bool
	silent, stalled time.Duration

	dozing   bool
	dozeFrom time.Time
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
	if w.dozing {
		w.dozing, w.silent = false, w.keepAlive
	} else if w.silent += w.period; w.heard {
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
	idle := !w.heard && !w.moved && !waiting
	w.heard, w.moved, w.waited = false, false, waiting
	if !idle {
		w.timer.Reset(w.period)
		return
	}
	if w.dozing, w.dozeFrom = true, time.Now(); w.keepAlive > 0 {
		w.timer.Reset(max(w.keepAlive-w.silent, w.period))
	}
}

// stir ends a doze. It must follow whatever gives the watchdog something to watch.
func (w *watchdog) stir() {
	if w.dozing {
		w.dozing = false
		w.silent += time.Since(w.dozeFrom)
		w.timer.Reset(w.period)
	}
}
