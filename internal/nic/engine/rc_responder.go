package engine

import (
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

// responder is the half of an RC QP that serves the peer's requests.
type responder struct {
	inbound     inbound
	storedPSN   uint32 // It is the PSN of the latest packet of a send or a write.
	msn         uint32 // It counts the messages that were served.
	nakSent     bool   // The peer has had a NAK for the PSN that is expected, so it gets no other.
	established bool

	replies fifo[reply] // They answer reads and atomics, in order.
	atomics fifo[reply] // The latest are kept, to answer a request that is repeated.

	// This acknowledgement follows the replies. A later one replaces it.
	owesAck     bool
	ackPSN      uint32
	ackSyndrome uint8
}

// reply is the answer to a read or an atomic.
type reply struct {
	kind     roce.Kind
	repeated bool
	psn, msn uint32

	addr               uint64
	pd                 uint32 // That of an XRC target may change before the reply leaves.
	rkey, length, sent uint32
	value              uint64
}

func (rc *reliable) receiveRequest(p *roce.Packet) {
	d := rc.device
	n, behind := p.Count(), roce.Distance(rc.recvPSN, p.PSN)
	switch {
	case behind < 0:
		d.counters.OutOfSequence += uint64(n)
		rc.Counters.add(OutOfSequence, n)
		if !rc.nakSent && !rc.owesNAK() {
			d.gaps.Add(1)
			rc.nak(roce.NakSequence)
		}
		return
	case behind >= n:
		d.counters.Duplicates += uint64(n)
		rc.Counters.add(DuplicateRequests, n)
		rc.answerDuplicate(p, behind)
		return
	case behind > 0:
		d.counters.Duplicates += uint64(behind)
		rc.Counters.add(DuplicateRequests, behind)
		rc.turns.rest.SetPart(p, behind, n)
		p = &rc.turns.rest
	}
	if rc.state == verbs.StateRTR && !rc.established {
		rc.established = true
		rc.queues.Event(verbs.EventCommEstablished)
	}
	if rc.takeInOrder(p) && !p.Kind.WantsResponse() && (asksForAck(p) || rc.owesAck) {
		rc.ack()
	}
}

func asksForAck(p *roce.Packet) bool { return p.AckReq || p.Last }

// takeInOrder serves or refuses a burst that has the expected PSN, and reports whether it served it.
func (rc *reliable) takeInOrder(p *roce.Packet) bool {
	rc.nakSent = false
	var o outcome
	if p.Kind.WantsResponse() {
		o = rc.serveReadOrAtomic(p)
	} else if o = rc.inbound.store(rc.QP, p); o == served {
		rc.onStored(p)
	}
	if o != served {
		rc.refuse(o)
	} else if rc.Counters != nil {
		rc.Counters.served(p)
	}
	return o == served
}

// onStored follows a burst of a send or a write that is in memory.
func (rc *reliable) onStored(p *roce.Packet) {
	rc.SetRecvPSN(rc.recvPSN + uint32(p.Count()))
	rc.storedPSN = rc.recvPSN - 1
	if p.Last {
		rc.msn++
	}
}

// refuse answers a request that was not served, and fails the QP if the fault is fatal.
func (rc *reliable) refuse(o outcome) {
	switch o {
	case noReceive, notPresent:
		if rc.state == verbs.StateError { // The card could not read its receives, so none will come.
			return
		}
		rc.nak(roce.SyndromeRNR | rc.RNRDelay&^roce.SyndromeClass)
	case invalid:
		rc.nak(roce.NakInvalidRequest)
		rc.Abort(verbs.EventQPRequestError)
	case denied:
		rc.nak(roce.NakAccess)
		rc.Abort(verbs.EventQPAccessError)
	case tooLong:
		rc.nak(roce.NakInvalidRequest)
	case badReceive:
		rc.nak(roce.NakOperation)
	}
	rc.account(o)
}

func (rc *reliable) refuseFrom(psn uint32, o outcome) {
	rc.SetRecvPSN(psn)
	rc.storedPSN = psn - 1
	rc.refuse(o)
}

// ack never names the PSN of a read or an atomic: rxe would complete that request
// without its data.
func (rc *reliable) ack() { rc.oweAck(rc.storedPSN, roce.SyndromeAck) }

func (rc *reliable) nak(syndrome uint8) {
	rc.nakSent = true
	rc.oweAck(rc.recvPSN, syndrome)
}

// owesNAK reports whether a NAK has yet to leave. It names the PSN that a sequence NAK would,
// and may say more, so that must not replace it.
func (rc *reliable) owesNAK() bool { return rc.owesAck && rc.ackSyndrome != roce.SyndromeAck }

func (rc *reliable) oweAck(psn uint32, syndrome uint8) {
	rc.owesAck = true
	rc.ackPSN = psn
	rc.ackSyndrome = syndrome
	rc.wakeResponder()
}

// serveReadOrAtomic carries out an atomic, or accepts a read. Memory is read as the
// replies are sent, so a later write may overtake a read unless it is fenced.
func (rc *reliable) serveReadOrAtomic(p *roce.Packet) outcome {
	if rc.inbound.arriving != 0 || rc.unanswered() >= int(rc.MaxPeerReads) {
		return invalid
	}
	serve := rc.applyAtomic
	if p.Kind == roce.ReadRequest {
		serve = rc.acceptRead
	}
	r, o := serve(p)
	if o != served {
		return o
	}
	rc.msn++
	r.msn = rc.msn
	if r.kind == roce.AtomicAck {
		rc.atomics.push(r)
		if rc.atomics.n > MaxReads {
			rc.atomics.drop()
		}
	}
	rc.SetRecvPSN(rc.recvPSN + uint32(roce.Packets(r.length, rc.MTU)))
	rc.owesAck = false // The reply acknowledges all before it.
	rc.replies.push(r)
	rc.wakeResponder()
	return served
}

func (rc *reliable) unanswered() int {
	n := 0
	for i := range rc.replies.n {
		if !rc.replies.at(i).repeated {
			n++
		}
	}
	return n
}

func (rc *reliable) acceptRead(p *roce.Packet) (reply, outcome) {
	if rc.Access&verbs.RemoteRead == 0 || p.Length > MaxMessage {
		return reply{}, invalid
	}
	if region, _ := rc.remote(rc.cfg.PD, p.RKey, p.Addr, p.Length, verbs.RemoteRead); region == nil && p.Length > 0 {
		return reply{}, denied
	}
	return reply{
		kind: roce.ReadResponse, psn: p.PSN, msn: rc.msn, addr: p.Addr, pd: rc.cfg.PD, rkey: p.RKey, length: p.Length,
	}, served
}

func (rc *reliable) applyAtomic(p *roce.Packet) (reply, outcome) {
	if rc.Access&verbs.RemoteAtomic == 0 || p.Addr%8 != 0 {
		return reply{}, invalid
	}
	region, off := rc.remote(rc.cfg.PD, p.RKey, p.Addr, 8, verbs.RemoteAtomic)
	if region == nil {
		return reply{}, denied
	}
	old, result := region.Update(off, func(old uint64) uint64 {
		switch {
		case p.Kind == roce.FetchAdd:
			return old + p.Value
		case old == p.Compare:
			return p.Value
		}
		return old
	})
	return reply{kind: roce.AtomicAck, psn: p.PSN, value: old}, outcomeOf(result, denied)
}

// answerDuplicate answers a request that was served before. Only a read is carried out anew.
func (rc *reliable) answerDuplicate(p *roce.Packet, behind int) {
	if !p.Kind.WantsResponse() {
		rc.nakSent = false // The requester has gone back, and may need to be told of a gap again.
		// Linux's hfi1 does not answer every duplicate either. Two answers in mid-message would make
		// rxe complete a request that it is still sending again, and then send nothing more.
		if asksForAck(p) && !rc.owesAck {
			rc.ack()
		}
		return
	}
	r, ok := rc.recall(p, behind)
	if !ok {
		return
	}
	// The requester will ask again for all that follows, too.
	for rc.replies.n > 0 {
		last := rc.replies.at(rc.replies.n - 1)
		if !last.repeated || roce.Distance(last.psn, p.PSN) < 0 {
			break
		}
		rc.replies.n--
	}
	if rc.replies.n < 4*MaxReads {
		r.repeated = true
		rc.nakSent = false
		rc.replies.push(r)
		rc.wakeResponder()
	}
}

// recall returns the reply to a read or an atomic that lies behind the expected PSN.
func (rc *reliable) recall(p *roce.Packet, behind int) (reply, bool) {
	if p.Kind == roce.ReadRequest {
		r, o := rc.acceptRead(p)
		return r, o == served && roce.Packets(p.Length, rc.MTU) <= behind
	}
	for i := rc.atomics.n - 1; i >= 0; i-- {
		if r := rc.atomics.at(i); r.psn == p.PSN {
			return *r, true
		}
	}
	return reply{}, false
}

// answer also runs on a QP that has failed, which still tells its peer why.
func (rc *reliable) answer() bool {
	switch {
	case rc.replies.n > 0:
		if !rc.sendReply(rc.replies.at(0)) {
			return false
		}
	case rc.owesAck:
		rc.owesAck = false
		rc.device.transmit(rc.newAnswer(roce.Ack, rc.ackPSN, rc.ackSyndrome, rc.msn))
	default:
		return false
	}
	return rc.replies.n > 0 || rc.owesAck || rc.state == verbs.StateError
}

func (rc *reliable) newAnswer(kind roce.Kind, psn uint32, syndrome uint8, msn uint32) *roce.Packet {
	p := rc.newPacket(kind, psn)
	p.First = true
	p.Last = true
	p.Syndrome = syndrome
	p.MSN = msn & roce.PSNMask
	return p
}

// sendReply sends the next burst of the oldest reply. It reports false if the QP has stalled.
func (rc *reliable) sendReply(r *reply) bool {
	n := rc.allowance(&rc.Route)
	if n == 0 {
		return false
	}
	p := rc.newAnswer(r.kind, r.psn+r.sent/uint32(rc.MTU), roce.SyndromeAck, r.msn)
	p.Value = r.value
	if size := min(r.length-r.sent, uint32(n*rc.MTU)); size > 0 {
		switch rc.readInto(p, r, size) {
		case notPresent:
			rc.stall(pageFaultDelay)
			return false
		case denied: // The region was deregistered after the request came.
			rc.replies.n = 0
			rc.SetRecvPSN(p.PSN)
			rc.refuse(denied)
			return true
		}
		p.First = r.sent == 0
		r.sent += size
		p.Last = r.sent == r.length
	}
	if p.Last {
		rc.replies.drop()
	}
	rc.device.transmit(p)
	return true
}

// readInto makes the next size bytes of a read the payload of p.
func (rc *reliable) readInto(p *roce.Packet, r *reply, size uint32) outcome {
	region, off := rc.remote(r.pd, r.rkey, r.addr+uint64(r.sent), size, verbs.RemoteRead)
	if region == nil {
		return denied
	}
	payload, result := region.Peek(off, rc.turns.scratch(size))
	p.Payload = payload
	if result == mem.Retry {
		region.FaultAhead(off, r.length-r.sent)
	}
	return outcomeOf(result, denied)
}
