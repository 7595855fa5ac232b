package engine

import (
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

// recvQueue is the receive that a QP has taken from its ring or its SRQ, on any transport.
type recvQueue struct {
	recv         Receive
	holdsReceive bool         // recv is consumed and not complete.
	recvFailure  verbs.Status // recv gets it when the QP flushes.
	owesLastWQE  bool
}

func (q *QP) takeReceive() bool {
	if !q.holdsReceive {
		q.recv.SGEs = q.recv.SGEs[:0]
		q.holdsReceive = q.queues.NextRecv(&q.recv)
	}
	return q.holdsReceive
}

func (q *QP) recvPD() uint32 {
	if q.cfg.SRQPD != 0 {
		return q.cfg.SRQPD
	}
	return q.cfg.PD
}

// completeReceive completes the receive in hand with the n bytes of the message that p ends.
func (q *QP) completeReceive(p *roce.Packet, n uint32, inline bool) {
	q.holdsReceive = false
	c := q.newCompletion(q.recv.Tag, q.stamp())
	c.Recv = true
	c.Len = n
	c.Packet = p
	if inline {
		c.Inline = p.Payload
	}
	q.queues.Complete(c)
}

// outcome is what became of a request that has arrived.
type outcome uint8

const (
	served     outcome = iota
	noReceive          // No receive is posted. The same packet may work later.
	notPresent         // The memory answered mem.Retry. The same packet may work later.
	invalid            // The packet is out of place, of the wrong size, or not allowed on this QP.
	denied             // The remote key does not allow it.
	tooLong            // The message does not fit the receive.
	badReceive         // The receive names memory that it may not.
)

// outcomeOf turns the answer of memory into an outcome.
func outcomeOf(result mem.Result, ifDenied outcome) outcome {
	switch result {
	case mem.OK:
		return served
	case mem.Retry:
		return notPresent
	}
	return ifDenied
}

// account counts a request that was not served, and fails the receive if that was at fault.
func (q *QP) account(o outcome) {
	counters := &q.device.counters
	switch o {
	case noReceive, notPresent:
		counters.NoReceive++
		q.Counters.add(OutOfBuffer, 1)
	case invalid:
		counters.InvalidRequests++
	case denied:
		counters.AccessErrors++
	case tooLong:
		counters.InvalidRequests++
		q.failReceive(verbs.StatusLocalLength)
	case badReceive:
		q.failReceive(verbs.StatusLocalProtection)
	}
}

// inbound is a send or a write that is arriving on a connection.
type inbound struct {
	arriving roce.Kind // It is zero between messages.
	received uint32    // So many bytes are stored.

	// These are from the first packet of a write.
	addr         uint64
	rkey, length uint32
}

// store places the next burst of a message, and completes the receive at its end.
func (m *inbound) store(q *QP, p *roce.Packet) outcome {
	if !m.fits(p, q.MTU) {
		return invalid
	}
	if p.First {
		m.received = 0
		m.addr = p.Addr
		m.rkey = p.RKey
		m.length = p.Length
	}
	inline := p.Kind == roce.Send && p.First && p.Last && len(p.Payload) > 0 && len(p.Payload) <= q.cfg.InlineLimit
	var o outcome
	if p.Kind == roce.Send {
		o = m.storeSend(q, p, inline)
	} else {
		o = m.storeWrite(q, p)
	}
	if o != served {
		return o
	}
	m.arriving = p.Kind
	m.received += uint32(len(p.Payload))
	if p.Last {
		m.arriving = 0
		if p.Kind == roce.Send || p.HasImm {
			q.completeReceive(p, m.received, inline)
		}
	}
	return served
}

// fits checks a burst's place in its message, and its packets against the MTU.
func (m *inbound) fits(p *roce.Packet, mtu int) bool {
	if p.First && m.arriving != 0 || !p.First && m.arriving != p.Kind {
		return false
	}
	if p.Last && p.Count() == 1 {
		return len(p.Payload) <= mtu
	}
	return p.Longest() == mtu
}

func (m *inbound) storeSend(q *QP, p *roce.Packet, inline bool) outcome {
	switch {
	case !q.takeReceive():
		return noReceive
	case uint64(m.received)+uint64(len(p.Payload)) > min(totalLen(q.recv.SGEs), MaxMessage):
		return tooLong
	case p.Invalidate && !q.peerMayInvalidate(p.Imm):
		return denied
	case inline:
		if !q.device.writable(q.recvPD(), q.recv.SGEs, len(p.Payload)) {
			return badReceive
		}
	default:
		if result := q.device.scatter(q.recvPD(), q.recv.SGEs, m.received, p.Payload); result != mem.OK {
			if result == mem.Retry && p.First {
				q.giveUpReceive()
			}
			return outcomeOf(result, badReceive)
		}
	}
	if p.Invalidate { // It comes last, since a packet that is sent again must find the key valid.
		q.device.keys.get(keyIndex(p.Imm)).invalidate()
	}
	return served
}

func (m *inbound) storeWrite(q *QP, p *roce.Packet) outcome {
	end := uint64(m.received) + uint64(len(p.Payload))
	if q.Access&verbs.RemoteWrite == 0 || end > uint64(m.length) || p.Last != (end == uint64(m.length)) {
		return invalid
	}
	if m.length == 0 { // An empty write names no memory, so its key is not checked.
		if p.HasImm && !q.takeReceive() {
			return noReceive
		}
		return served
	}
	region, off := q.remote(q.cfg.PD, m.rkey, m.addr, m.length, verbs.RemoteWrite)
	switch {
	case region == nil:
		return denied
	case p.HasImm && !q.takeReceive():
		return noReceive
	case q.cfg.DMA != nil && q.cfg.DMA.writes.qp == q && p.First: // Otherwise its start has come before.
		q.cfg.DMA.writes.add(&q.cfg.DMA.inHand, region, off)
		return served
	}
	off += uint64(m.received)
	result := region.Write(off, p.Payload)
	if result == mem.Retry {
		region.FaultAhead(off, m.length-m.received)
	}
	return outcomeOf(result, denied)
}
