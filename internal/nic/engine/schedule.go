package engine

import "runtime"

// Enter locks the port, and its fabric.
func (p *Port) Enter() { p.fabric.mu.Lock() }

// Leave does the work that has become possible, and unlocks.
func (p *Port) Leave() {
	if len(p.fabric.touched) > 0 {
		p.fabric.run()
	}
	p.fabric.mu.Unlock()
}

func (p *Port) touch() {
	if !p.touched {
		p.touched = true
		p.fabric.touched = append(p.fabric.touched, p)
	}
}

// work gives one QP a turn, and reports whether any was waiting. Answers go
// first, as they free the peer's window.
func (p *Port) work() bool {
	switch {
	case p.responders.n > 0:
		q := p.responders.pop()
		q.inResponders = false
		if q.answer() || q.flush() {
			q.wakeResponder()
		}
	case p.outbox.n > 0:
		p.transmit(p.outbox.pop())
	case p.maySend():
		q := p.senders.pop()
		q.inSenders = false
		if q.send() {
			q.Doorbell()
		}
	default:
		return false
	}
	return true
}

func (p *Port) maySend() bool {
	return p.senders.n > 0 && p.inFlight < p.window && p.delayedBytes < maxHeld
}

func (p *Port) hasWork() bool { return p.responders.n > 0 || p.outbox.n > 0 || p.maySend() }

// settle ends a run: it sets timers, and finds a goroutine for what is left.
func (p *Port) settle() {
	p.setDeadlines()
	if p.closed {
		return
	}
	if p.flushLink(); p.cfg.Manual {
		return
	}
	next := p.nextDeadline()
	p.setAlarm(next)
	if p.hasWork() && !p.draining {
		p.draining = true
		go p.drain()
	}
	if attention := p.draining || next != 0 || len(p.failed) > 0 || p.cfg.Wire != nil; attention != p.attention.Load() {
		p.attention.Store(attention)
	}
}

func (p *Port) drain() {
	for more := true; more; runtime.Gosched() {
		p.Enter()
		more = p.hasWork() && !p.closed
		p.draining = more
		p.touch()
		p.Leave()
	}
}

// Progress lends the port a goroutine that has just polled in vain. The caller
// is outside Enter.
func (p *Port) Progress() {
	if p.attention.Load() && p.fabric.mu.TryLock() {
		p.Tend()
		p.Leave()
	}
	// What the poller waits for may need a timer or a goroutine of another NIC,
	// and with one thread those would get no turn for 10 ms.
	const yieldEvery = 16
	if p.emptyPolls.Add(1)%yieldEvery == 0 {
		runtime.Gosched()
	}
}

// Tend sees to what no doorbell announces: the wire, timers, and receives on failed
// QPs. It reports whether the port has moved a packet since the last call, or has work.
func (p *Port) Tend() bool {
	if p.attention.Load() {
		p.ReadWire() // first, as an answer that has come stops a timer
		p.expire()
		p.sweep(sweepPerPoll)
		p.touch()
	}
	moved := p.counters.PacketsSent + p.counters.PacketsReceived
	busy := moved != p.tended || p.hasWork()
	p.tended = moved
	return busy
}

// Step does one piece of work, and reports whether there was any.
func (p *Port) Step() bool {
	if p.closed {
		return false
	}
	p.touch()
	if p.inbox.n > 0 {
		packet := p.inbox.pop()
		p.inboxBytes -= sizeHeld(packet)
		p.receive(packet)
		return true
	}
	return p.work() || p.ReadWire() || p.sweep(len(p.failed)) || p.expire()
}
