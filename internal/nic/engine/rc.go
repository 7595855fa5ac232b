package engine

import (
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// reliable is the RC transport: every operation, on a connection whose packets are
// acknowledged, and sent again if they are lost.
type reliable struct {
	*QP
	requester
	recovery
	responder

	timer     Timer
	inChanged bool   // The QP is in timers.changed.
	resend    func() // It goes back for a retry.
}

func newReliable(q *QP) transport {
	rc := &reliable{QP: q}
	if q.device.OnWire() {
		return newWindowed(rc)
	}
	rc.onTimer(rc.onDeadline)
	rc.resend = rc.rewind
	return rc
}

func (*reliable) connected() bool { return true }

func (rc *reliable) receive(p *roce.Packet) bool {
	switch {
	case !rc.isFrom(&p.Route):
		return false
	case p.Kind.IsResponse():
		rc.receiveResponse(p)
	case rc.cfg.Service == XRCInitiator: // It has no responder.
		return false
	default:
		rc.receiveRequest(p)
	}
	return true
}

func (rc *reliable) stateChanged(was verbs.QPState) {
	switch {
	case rc.state == verbs.StateRTR:
		rc.storedPSN = rc.recvPSN - 1
	case rc.state == verbs.StateRTS && was == verbs.StateRTR:
		rc.startRequester()
	case rc.state == verbs.StateError:
		rc.charge()
		rc.timerChanged()
	case rc.state == verbs.StateReset:
		// A card would have acknowledged by now what the user has seen arrive.
		if rc.replies.n == 0 {
			rc.answer()
		}
		rc.device.inFlight -= rc.charged
		rc.device.waiting.set(&rc.timer, 0)
		rc.requester = requester{}
		rc.recovery = recovery{}
		rc.responder = responder{}
	}
}

// fail fails the oldest request, and with it the connection.
func (rc *reliable) fail(s verbs.Status) { rc.failSend(s, verbs.StateError) }
