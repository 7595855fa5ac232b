package engine

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/adverb-rdma/adverb/internal/nic/mem"
)

// A DMAQueue is all the work that touches the memory of one client in another process. An access
// to that memory is a system call, and may block for ever, so the device is unlocked around it.
//
// One goroutine at a time serves the queue, and only that one touches the client's rings and
// transports. The others do not wait for it: they leave their packet, doorbell or timeout in the
// inbox. Only a command that changes the client's own queues or keys waits, in Do.
//
// A nil DMAQueue stands for memory in this process, whose work is done on the spot.
type DMAQueue struct {
	turns
	device *Device

	inbox  fifo[arrival]
	inHand arrival
	writes writeBatch
	// These count the bytes that have entered the inbox, and those that have been dealt with and
	// answered. Senders on other devices read the second.
	arrived uint64
	served  atomic.Uint64

	sender   *QP  // It is taking its turn. It may be nil.
	busy     bool // A goroutine serves the queue, and may be in an access.
	overdue  bool // It has been busy since the watchdog last looked.
	draining bool // A goroutine has been started to serve it.
	commands int  // So many commands wait in Do for the queue to be idle.
	idle     sync.Cond

	prefetch mem.Prefetch
}

// NewDMAQueue returns a queue for a new client.
func (d *Device) NewDMAQueue() *DMAQueue {
	q := &DMAQueue{device: d}
	q.idle.L = d
	d.dma = append(d.dma, q)
	return q
}

// Close drops what the queue holds. Its QPs must be closed, and nothing may post to it again.
func (q *DMAQueue) Close() {
	q.Do(func() {
		q.device.dma = slices.DeleteFunc(q.device.dma, func(other *DMAQueue) bool { return other == q })
		q.inbox = fifo[arrival]{}
		q.served.Store(q.arrived)
	})
}

// Guard returns the client's memory as the card must use it. It needs no lock.
func (q *DMAQueue) Guard(r mem.Region) mem.Region {
	if q == nil {
		return r
	}
	return r.Behind((*gate)(q))
}

// gate is a DMAQueue as a mem.Gate.
type gate DMAQueue

// BeginAccess refuses whoever does not serve the queue, such as a ring that names the key of
// another client.
func (g *gate) BeginAccess() bool {
	d := g.device
	if d.serving != (*DMAQueue)(g) {
		return false
	}
	d.serving = nil
	if len(d.run.devices) > 1 || d.mustUnlock() {
		d.Unlock()
	} else {
		d.mu.Unlock() // Timers, events and the wire are seen to once, after many accesses.
	}
	return true
}

func (g *gate) EndAccess() {
	g.device.Lock()
	g.device.serving = (*DMAQueue)(g)
}

func (g *gate) Prefetch() *mem.Prefetch {
	if g.device.serving != (*DMAQueue)(g) {
		return nil
	}
	return &g.prefetch
}

// mustUnlock reports whether the device can send no more until it has been unlocked.
func (d *Device) mustUnlock() bool { return len(d.run.wanted) > 0 || d.OnWire() && d.cfg.Wire.Full() }

// Post has f called by whoever serves the queue, after what has already arrived.
func (q *DMAQueue) Post(f func()) {
	if q == nil {
		f()
		return
	}
	q.inbox.push(arrival{call: f})
	q.device.touch()
}

// Do calls f while no access to the client's memory is under way, and lets f make its own. It may
// unlock the device on the way. Programs assume that a card serves a doorbell before their next
// command, so Do also does the work that waits before f, and the work that f causes.
func (q *DMAQueue) Do(f func()) {
	if q == nil {
		f()
		return
	}
	q.commands++
	for q.busy {
		q.idle.Wait()
	}
	q.commands--
	q.enter()
	defer q.leave()
	q.device.repeat(q.round)
	f()
	q.device.repeat(q.round)
}

func (q *DMAQueue) enter() {
	q.busy = true
	q.device.serving = q
	q.device.watch()
}

func (q *DMAQueue) leave() {
	q.busy = false
	q.overdue = false
	q.device.serving = nil
	q.device.touch()
	q.idle.Broadcast()
}

// serve does one round if the queue waits for one, and reports whether it did.
func (q *DMAQueue) serve() bool {
	if !q.waits() {
		return false
	}
	q.enter()
	defer q.leave()
	return q.round()
}

// waits reports whether the queue has work, and nobody to do it.
func (q *DMAQueue) waits() bool { return !q.busy && q.commands == 0 && q.hasWork() }

// moves reports whether the queue has work that is not blocked. The poller then stays awake, and takes
// the queue back from any other goroutine. That keeps a payload's two copies in one core's cache.
func (q *DMAQueue) moves() bool { return q.busy && !q.overdue || q.waits() }

func (q *DMAQueue) hasWork() bool {
	return q.mayReceive() || q.responders.n > 0 || q.device.maySend(&q.turns)
}

// round deals with what is in the inbox, sends the answers, and gives the senders some turns. It
// reports whether there was any work.
func (q *DMAQueue) round() bool {
	if !q.hasWork() {
		return false
	}
	served := q.served.Load() + q.receive()
	for range q.responders.n {
		q.responders.pop().answerTurn()
	}
	q.served.Store(served)
	q.sendBatch()
	q.releasePeers()
	return true
}

// batchBudget is 128 short requests, whose receiver can then store them together. It is also
// little enough that long ones are still in the cache when their receiver copies them.
const batchBudget = 128 * costOfTurn

func (q *DMAQueue) sendBatch() {
	d := q.device
	sent := &d.port.Counters.BytesSent
	for end := *sent + batchBudget; *sent < end && d.maySend(&q.turns); end -= min(costOfTurn, end) {
		q.send()
		if d.cfg.Manual || d.mustUnlock() || d.port.Blocked() {
			return
		}
	}
}

// releasePeers unlocks the devices that a round has sent to, which otherwise only an access would do.
func (q *DMAQueue) releasePeers() {
	(*gate)(q).BeginAccess()
	(*gate)(q).EndAccess()
}
