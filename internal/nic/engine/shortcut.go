package engine

import (
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// Most of a short message's time within the process would go to its turn, its link, its timer and its
// ACK. Where none of those can change the outcome or be seen, the requester hands its one packet to
// the responder, and completes it. Both ends check it as they do any other.

// UserDoorbell is Doorbell for a card that has just been rung, and is doing nothing else.
func (q *QP) UserDoorbell() {
	rc, ok := q.transport.(*reliable)
	if !ok || !rc.isAtRest() || !rc.fetchAndNumber() || !rc.sendDirectly(rc.pending.at(0)) {
		q.Doorbell()
	}
}

// isAtRest reports whether the QP and its device have nothing under way, and nothing that watches packets.
func (rc *reliable) isAtRest() bool {
	d := rc.device
	return rc.state == verbs.StateRTS && rc.service == verbs.RC && rc.pending.n == 0 && rc.cfg.DMA == nil &&
		d.senders.n|d.responders.n|d.outbox.n == 0 && d.inFlight < d.window &&
		d.function == nil && !d.cfg.Manual && len(d.cfg.Spools) == 0
}

// directPeer returns the other end of the connection, locked, if a packet and its ACK would be taken at once.
func (rc *reliable) directPeer() *reliable {
	nic, ok := rc.device.port.Neighbour(&rc.Route, rc.MTU).(*endpoint)
	if !ok || !rc.device.tryLockPeer((*Device)(nic)) {
		return nil
	}
	q := nic.qps.get(rc.DestQPN)
	if q == nil {
		return nil
	}
	far, ok := q.transport.(*reliable)
	if !ok || !far.isAtRest() || far.DestQPN != rc.num || far.recvPSN != rc.sendPSN || far.replies.n > 0 ||
		!far.isFrom(&rc.Route) || !rc.isFrom(&far.Route) ||
		nic.port.Neighbour(&far.Route, rc.MTU) != (*endpoint)(rc.device) {
		return nil
	}
	return far
}

// sendDirectly reports whether it has sent r, which must be the only pending request.
func (rc *reliable) sendDirectly(r *Request) bool {
	if !r.Newest || !r.sends() || r.Kind.WantsResponse() || r.end-r.first != 1 {
		return false
	}
	far := rc.directPeer()
	if far == nil {
		return false
	}
	p := rc.newBurst(r, uint32(r.first), 0, 1)
	if p == nil {
		return false
	}
	rc.device.countDirect(far.device, len(p.Payload))
	if !far.takeInOrder(p) {
		rc.advance(r, 1) // The NAK goes the usual way.
		return true
	}
	far.device.countDirect(rc.device, 0)
	if rc.state == verbs.StateRTS { // It may share a CQ that the receive has overrun.
		rc.acked = r.end
		rc.next = r.end
		rc.highest = r.end
		rc.sendPSN = far.recvPSN
		rc.creditAcknowledged(1)
		rc.retire(rc.stampAfter(far, p), nil)
	}
	return true
}

// stampAfter returns the stamp of a request that far has just served. If that took a stamp, this one
// is of the same moment, which saves a reading of the clock.
func (rc *reliable) stampAfter(far *reliable, p *roce.Packet) time.Duration {
	if !rc.cfg.Stamped || !far.cfg.Stamped || p.Kind != roce.Send {
		return rc.stamp()
	}
	own, other := rc.device, far.device
	return far.turns.completion.Time + other.epoch.Sub(own.epoch) + own.skipped - other.skipped
}

// countDirect counts a packet with so many bytes of payload at both ends.
func (d *Device) countDirect(to *Device, n int) {
	d.port.Counters.PacketsSent++
	d.port.Counters.BytesSent += uint64(n)
	to.counters.PacketsReceived++
	to.counters.BytesReceived += uint64(n)
	to.hadTraffic = true
}
