package engine

import (
	"math"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// throttled limits the rate of a QP that has had a congestion notification (CNP). It stands
// in front of the QP's transport until the rate has recovered, so other QPs pay nothing for it.
//
// As in DCQCN, each CNP halves the rate, and the rate grows again while none comes.
type throttled struct {
	transport
	qp *QP

	rate    float64 // It is in bytes a second.
	backlog float64 // So many bytes have left ahead of the rate.
	at      time.Duration
}

const (
	// fullRate stands for the link's, which a socket does not show. It is 10 Gb/s.
	fullRate = 10e9 / 8
	// leastRate lets a burst out well within the default timeout of a peer that reads.
	leastRate    = 100e6 / 8
	rateDoubling = 5 * time.Millisecond
	// throttleStep is about the shortest wait that a runtime timer keeps.
	throttleStep = time.Millisecond
)

// receiveCNP reports whether p, which may be nil, was a CNP for one of the device's QPs.
func (d *Device) receiveCNP(p *roce.Packet) bool {
	if p == nil || p.Kind != roce.CNP {
		return false
	}
	q := d.qps.get(p.DestQP)
	if q == nil || !q.mayReceive() || q.cfg.Service == Raw || q.transport.connected() && !q.isFrom(&p.Route) {
		return false
	}
	d.counters.CNPs++
	t, ok := q.transport.(*throttled)
	if !ok {
		t = &throttled{transport: q.transport, qp: q, rate: fullRate, at: d.Now()}
		q.transport = t
	}
	t.catchUp()
	t.rate = max(t.rate/2, leastRate)
	return true
}

// unthrottled returns the transport of the QP's type, even while a rate limit stands in front of it.
func (q *QP) unthrottled() transport {
	if t, ok := q.transport.(*throttled); ok {
		return t.transport
	}
	return q.transport
}

func (t *throttled) catchUp() {
	now := t.qp.device.Now()
	passed := (now - t.at).Seconds()
	t.at = now
	t.rate = min(t.rate*math.Exp2(passed/rateDoubling.Seconds()), fullRate)
	t.backlog = max(t.backlog-t.rate*passed, 0)
}

// limit takes a turn of either half of the QP, unless the QP is ahead of its rate.
func (t *throttled) limit(turn func() bool) bool {
	t.catchUp()
	if t.rate == fullRate {
		t.qp.transport = t.transport
	} else if t.backlog > t.rate*throttleStep.Seconds() {
		t.qp.stall(throttleStep)
		return false
	}
	counters := &t.qp.device.port.Counters
	before := *counters
	more := turn()
	const headers = 58 // Those are Ethernet, IPv4, UDP, the BTH and the ICRC.
	t.backlog += float64(counters.BytesSent - before.BytesSent + headers*(counters.PacketsSent-before.PacketsSent))
	return more
}

func (t *throttled) send() bool {
	more := t.limit(t.transport.send)
	if w, ok := t.transport.(*windowed); ok && w.peer != nil {
		w.peer.endTurn(w) // The peer's other QPs must not wait for this one's rate.
	}
	return more
}

// answer holds back what the peer reads, but no bare acknowledgement.
func (t *throttled) answer() bool {
	if rc, ok := t.transport.(interface{ owesReply() bool }); ok && rc.owesReply() {
		return t.limit(t.transport.answer)
	}
	return t.transport.answer()
}

func (rc *reliable) owesReply() bool { return rc.replies.n > 0 && rc.state != verbs.StateError }

func (t *throttled) stateChanged(was verbs.QPState) {
	if t.qp.state == verbs.StateReset {
		t.qp.transport = t.transport
	}
	t.transport.stateChanged(was)
}
