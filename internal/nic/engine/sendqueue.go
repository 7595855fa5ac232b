package engine

import (
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

// sendQueue is the requests that a QP has taken from its ring, on any transport.
type sendQueue struct {
	pending     fifo[Request] // They are fetched and not complete.
	sendFailure verbs.Status  // The oldest request gets it when the QP flushes.
	wantsSlot   bool          // A fetch was put off until a request completes.
	fetchedAll  bool          // The ring is known to be empty, until the next doorbell.
}

// Draining reports whether the QP is in SQD with sends still under way.
func (q *QP) Draining() bool { return q.state == verbs.StateSQD && q.pending.n > 0 }

// fetch appends the next WQE to pending, and returns it, or nil if the ring is empty
// or there is no slot for it.
func (q *QP) fetch() *Request {
	q.wantsSlot = q.pending.n == len(q.pending.slots) && !q.growPending()
	if q.wantsSlot {
		return nil
	}
	r := q.pending.at(q.pending.n) // Its previous user left buffers to reuse.
	sges, inline := r.SGEs[:0], r.Inline[:0]
	*r = Request{}
	r.SGEs = sges
	r.Inline = inline
	if !q.queues.NextSend(r) {
		return nil
	}
	q.fetchedAll = r.Newest
	q.pending.n++
	return r
}

// growPending doubles pending, and reports false if the device has no slots left for that.
func (q *QP) growPending() bool {
	d, more := q.device, len(q.pending.slots)
	if d.cfg.RequestSlots != 0 && d.requestSlots+more > d.cfg.RequestSlots {
		return false
	}
	d.requestSlots += more
	q.pending.grow()
	return true
}

// freeSlots drops pending, and leaves its slots to other QPs.
func (q *QP) freeSlots() {
	q.device.requestSlots -= max(len(q.pending.slots)-minSlots, 0)
	q.pending = fifo[Request]{}
}

// shareSlots frees the slots of an idle QP if the device is short of them.
func (q *QP) shareSlots() {
	if limit := q.device.cfg.RequestSlots; limit != 0 && q.pending.n == 0 && q.device.requestSlots > limit/2 {
		q.freeSlots()
	}
}

// fetchToSend is fetch for a requester, which takes no new WQE in SQD.
func (q *QP) fetchToSend() *Request {
	if q.state != verbs.StateSQD {
		return q.fetch()
	}
	if q.NotifyDrained && q.pending.n == 0 {
		q.NotifyDrained = false
		q.queues.Event(verbs.EventSQDrained)
	}
	return nil
}

// sends reports whether a request is sound and has packets.
func (r *Request) sends() bool { return r.Status == verbs.StatusSuccess && r.Kind != 0 }

// validate sets the length of a new request, or a status that fails it. The transport says
// whether it has the operation, and how long its message may be.
func (q *QP) validate(r *Request, supported bool, shortest, longest int) {
	if !r.sends() {
		return
	}
	n := uint64(len(r.Inline)) + totalLen(r.SGEs)
	r.length = uint32(n)
	switch {
	case !supported:
		r.Status = verbs.StatusLocalQPOp
	case n < uint64(shortest) || n > uint64(longest):
		r.Status = verbs.StatusLocalLength
	case len(r.SGEs) > 1 && !q.device.covers(q.cfg.PD, r.SGEs):
		r.Status = verbs.StatusLocalProtection // It fails before any of it is sent.
	}
}

// finishLocally ends the oldest request, which is faulty or sends nothing. If it fails,
// the QP goes to failState.
func (q *QP) finishLocally(r *Request, failState verbs.QPState) bool {
	if r.Status == verbs.StatusSuccess && r.Local != nil {
		r.Status = r.Local()
	}
	if r.Status != verbs.StatusSuccess {
		q.failSend(r.Status, failState)
		return false
	}
	q.retire(q.stamp(), nil)
	return true
}

// newBurst returns up to n packets of a send or a write, from the byte at off. If the
// request's memory is not to be had, it returns nil, and the QP gets another turn.
func (q *QP) newBurst(r *Request, psn, off uint32, n int) *roce.Packet {
	size := min(r.length-off, uint32(n*q.MTU))
	payload, result := q.gather(r, off, size)
	switch result {
	case mem.Retry:
		q.stall(pageFaultDelay)
		return nil
	case mem.Denied:
		r.Status = verbs.StatusLocalProtection
		q.Doorbell()
		return nil
	}
	p := q.newPacket(r.Kind, psn)
	p.Payload = payload
	p.First = off == 0
	p.Last = off+size == r.length
	p.Addr = r.Addr
	p.RKey = r.RKey
	p.SRQ = r.SRQ
	p.Length = r.length
	if p.Last {
		p.HasImm = r.HasImm
		p.Invalidate = r.Invalidate
		p.Imm = r.Imm
		p.Solicited = r.Solicited && (r.Kind == roce.Send || r.HasImm)
	}
	return p
}

// transmitUnacknowledged sends a burst that no peer will acknowledge. The last one of a
// message completes its request.
func (q *QP) transmitUnacknowledged(p *roce.Packet) {
	q.SetSendPSN(q.sendPSN + uint32(p.Count()))
	if !p.Last {
		q.device.transmit(p)
		return
	}
	// The stamp is that of departure, but the buffer is in use until transmit returns.
	left := q.stamp()
	q.device.transmit(p)
	q.retire(left, nil)
}

// retire completes the oldest request. inline is data for its CQE, or nil.
func (q *QP) retire(at time.Duration, inline []byte) {
	r := q.pending.at(0)
	q.pending.drop()
	if r.Signaled {
		c := q.newCompletion(r.Tag, at)
		c.Len = r.length
		c.Inline = inline
		c.More = r.more
		q.queues.Complete(c)
	}
}
