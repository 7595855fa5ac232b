package engine

import (
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// unreliable is the UC transport: sends and writes on a connection, which nobody
// acknowledges. It has one request in hand at a time.
type unreliable struct {
	*QP
	sent    uint32 // So many bytes of the request in hand have left.
	inbound inbound
}

func (uc *unreliable) send() bool {
	if uc.pending.n == 0 {
		r := uc.fetchToSend()
		if r == nil {
			return false
		}
		uc.validate(r, !r.Kind.WantsResponse() && !r.Invalidate, 0, MaxMessage)
		uc.sent = 0
	}
	r := uc.pending.at(0)
	if !r.sends() {
		return uc.finishLocally(r, verbs.StateSQE)
	}
	n := uc.allowance(&uc.Route)
	if n == 0 {
		return false
	}
	p := uc.newBurst(r, uc.sendPSN, uc.sent, n)
	if p == nil {
		return false
	}
	uc.sent += uint32(len(p.Payload))
	uc.transmitUnacknowledged(p)
	return true
}

func (*unreliable) connected() bool { return true }

func (*unreliable) answer() bool { return false }

// receive drops a message that has a gap or a fault. Its receive then serves the next one.
func (uc *unreliable) receive(p *roce.Packet) bool {
	switch {
	case !uc.isFrom(&p.Route):
		return false
	case p.Kind != roce.Send && p.Kind != roce.Write:
		uc.account(invalid)
		return true
	case p.First:
		uc.inbound.arriving = 0
	case p.PSN != uc.recvPSN || uc.inbound.arriving == 0:
		uc.inbound.arriving = 0
		uc.device.counters.OutOfSequence += uint64(p.Count())
		return true
	}
	uc.SetRecvPSN(p.PSN + uint32(p.Count()))
	if o := uc.inbound.store(uc.QP, p); o != served {
		uc.account(o)
		uc.inbound.arriving = 0
	}
	return true
}

func (uc *unreliable) stateChanged(verbs.QPState) {
	if uc.state == verbs.StateReset {
		*uc = unreliable{QP: uc.QP}
	}
}
