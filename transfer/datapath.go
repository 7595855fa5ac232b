package transfer

import (
	"errors"
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

const (
	// In one turn a batch posts up to maxTurn requests, with one doorbell and one completion.
	maxTurn = 32
	// A request is cut at maxChunk, or at minStripe to spread the end of a batch over the paths.
	maxChunk  = 1 << 20
	minStripe = 64 << 10

	// A path's latency is sampled each pathSampleInterval. Reading the NIC's clock crosses the bus, so
	// a NIC takes one sample in nicSampleInterval.
	pathSampleInterval = 100 * time.Millisecond
	nicSampleInterval  = 10 * time.Millisecond
)

func (p *peer) markReady() {
	if !p.isReady && p.queue.len() > 0 {
		p.isReady = true
		p.engine.ready.push(p)
	}
}

// postReady lets each peer post what it has room for.
func (e *Engine) postReady() {
	for range e.ready.len() {
		p := e.ready.pop()
		p.isReady = false
		p.post()
	}
}

// post gives the peer's batches turns, until its connections are full.
func (p *peer) post() {
	for passed := 0; p.queue.len() > passed; {
		b := p.queue.front()
		r := b.remote
		if r.table == nil || r.session != p.session {
			p.queue.pop().queued = false
			if r.fetch == nil {
				r.startFetch(1)
			}
			continue
		}
		if p.unfenced > 0 {
			return
		}
		if r.awaitsKeys() {
			p.queue.push(p.queue.pop())
			passed++
			continue
		}
		passed = 0
		c, limit := p.choose(b)
		if c == nil {
			return
		}
		p.queue.pop()
		c.post(b, limit)
		b.queued = b.hasWork()
		if b.queued {
			p.queue.push(b)
		}
	}
}

func (c *conn) hasRoom(op *Op) bool {
	return c.count < connDepth && c.bytes < c.window.bytes && (op.Write || c.writes == 0 || !c.device.readsWaitForWrites)
}

// post gives a batch a turn of about limit bytes, on a connection that has room for it.
func (c *conn) post(b *batch, limit int64) {
	d := c.device
	pa := c.path
	now := d.nic.engine.now
	t := b.remote.table
	windowKeys := b.remote.keysOn(c)
	if c.count == 0 {
		c.progressAt = now
	}
	n, slot := 0, 0
	for full := c.bytes + limit; n < maxTurn && c.bytes < full && d.inFlight < nicDepth && b.hasWork(); n++ {
		op, off := b.upcoming()
		if !c.hasRoom(op) {
			break
		}
		b.extent = t.find(op.Off+off, b.extent)
		x := &t.extents[b.extent]
		slot = (c.head + c.count) % connDepth
		k := &c.ring[slot]
		b.cut(k, min(limit, x.end-op.Off-off))
		k.postedAt = now

		local := op.Local.region.Span(op.Local.off+off, k.n)
		wr := &d.wrs[n]
		wr.ID = c.id*connDepth + uint64(slot)
		wr.Flags = verbs.Unsignaled
		wr.Buf = local.sge(d.nic)
		wr.Remote = verbs.RemoteBuf{Addr: x.addr + uint64(op.Off+off-x.start), Len: uint32(k.n)}
		if t.hasWindows {
			wr.Remote.RKey = windowKeys[b.extent]
		} else {
			wr.Remote.RKey = t.rkey(b.extent, pa.id.far())
		}
		wr.Op = verbs.OpRead
		if k.write {
			wr.Op = verbs.OpWrite
			c.writes++
		}
		c.count++
		c.bytes += k.n
		d.inFlight++
	}
	b.inFlight += n
	d.wrs[n-1].Flags = 0
	c.startSample(slot)
	if _, err := c.qp.PostSend(d.wrs[:n]...); err != nil {
		c.close(err)
	}
}

// startSample notes the NIC's time before a slot is posted, if the path's latency is due.
func (c *conn) startSample(slot int) {
	d := c.device
	pa := c.path
	now := d.nic.engine.now
	due := now-pa.sampledAt >= pathSampleInterval && now-d.sampledAt >= nicSampleInterval
	if !due && pa.ops > 0 || !c.sampleStart.IsZero() || !d.hasWallClock {
		return
	}
	pa.sampledAt = now
	d.sampledAt = now
	if offset, _, err := d.ClockOffset(); err == nil {
		c.sampleSlot = slot
		c.sampleStart = time.Now().Add(offset)
	}
}

// poll handles the completions of every NIC, and reports whether there were any.
func (e *Engine) poll() (found bool) {
	for _, n := range e.nics {
		if d := n.device; d != nil && d.inFlight > 0 && d.poll() {
			found = true
		}
	}
	return found
}

func (d *device) poll() (found bool) {
	e := d.nic.engine
	for n := len(d.wcs); n == len(d.wcs); {
		var err error
		n, err = d.cq.Poll(d.wcs[:])
		if err != nil && !errors.Is(err, verbs.ErrClockBusy) {
			d.lose()
		}
		if n > 0 {
			found = true
			e.now = time.Since(e.start) // A software NIC does its work within a post or a poll.
		}
		for i := range n {
			wc := &d.wcs[i]
			if c := e.conns[wc.ID/connDepth]; c != nil && !c.closing {
				c.complete(wc)
			}
		}
	}
	return found
}

// complete retires the request of a completion, and all before it. A failure closes the connection,
// whatever its status: that cannot tell a revoked key from a dead path.
func (c *conn) complete(wc *verbs.WC) {
	if wc.Status != verbs.StatusSuccess {
		c.close(wc.Err())
		return
	}
	pa := c.path
	p := pa.peer
	now := p.engine.now
	slot := int(wc.ID % connDepth)
	at := wc.Time()
	if slot == c.sampleSlot && !c.sampleStart.IsZero() {
		pa.latency = max(at.Sub(c.sampleStart), 0)
		c.sampleStart = time.Time{}
	}
	p.progressAt = now
	pa.probeInterval = 0
	before, took := c.bytes, now-c.ring[slot].postedAt
	retired := (slot-c.head+connDepth)%connDepth + 1
	for range retired {
		k := c.pop()
		k.batch.complete(&k, at)
	}
	pa.ops += int64(retired)
	pa.bytes += before - c.bytes
	pa.meter.add(before-c.bytes, c.progressAt, now)
	c.progressAt = now
	c.window.update(before-c.bytes, before, took)
	p.markReady()
}

// wakePollers sees that each NIC with requests in flight is polled. The pollers sleep otherwise, so
// that a caller who polls for itself raises no interrupt.
func (e *Engine) wakePollers() {
	for _, n := range e.nics {
		if d := n.device; d != nil && d.inFlight > 0 && !d.polling {
			d.polling = true
			d.wake <- struct{}{}
		}
	}
}

// servePoller waits for completions whenever it is woken, until the device is lost. It runs unlocked.
func (d *device) servePoller() {
	e := d.nic.engine
	var due <-chan struct{} = d.wake
	for {
		select {
		case <-due:
		case <-d.ctx.Done():
			return
		}
		e.lock()
		d.poll()
		e.postReady()
		polling := d.inFlight > 0
		d.polling = polling
		e.unlock()
		due = d.wake
		if polling {
			due = d.cq.Notify()
		}
	}
}
