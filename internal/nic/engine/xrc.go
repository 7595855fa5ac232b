package engine

import (
	"math"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// An XRCDomain is the SRQs that the requests to one XRC target may name.
type XRCDomain interface {
	// Find returns the PD of an SRQ, and the queue that serves its memory.
	Find(srq uint32) (pd uint32, queue *DMAQueue, ok bool)
	// Select has the target's Queues take from an SRQ that Find knows, and complete on its CQ.
	Select(srq uint32)
}

// xrcTarget is the responder of RC, with receives and keys that come from whichever SRQ a request
// names. SRQs may be those of different clients, so the QP moves to the DMA queue of each in turn.
type xrcTarget struct {
	*reliable
	srq uint32 // It is zero while none is selected.
}

// noPD is the PD of a target that has no SRQ. No key has it.
const noPD = math.MaxUint32

func newXRCTarget(q *QP) transport {
	t := &xrcTarget{reliable: &reliable{QP: q}}
	t.moveTo(noPD, nil)
	return t
}

func (*xrcTarget) send() bool { return false }

func (t *xrcTarget) receive(p *roce.Packet) bool {
	if !t.isFrom(&p.Route) || p.Kind.IsResponse() {
		return false
	}
	behind := roce.Distance(t.recvPSN, p.PSN)
	isNew := behind >= 0 && behind < p.Count()
	usesSRQ := isNew || behind > 0 && p.Kind == roce.ReadRequest // A repeated read is carried out again.
	if !usesSRQ || t.srq != 0 && p.SRQ == t.srq {
		t.receiveRequest(p)
		return true
	}
	pd, queue, found := t.cfg.SRQs.Find(p.SRQ)
	switch moves := queue != t.cfg.DMA; {
	case !found || t.holdsReceive || t.inbound.arriving != 0: // The SRQ cannot change within a message.
		if isNew {
			t.refuse(invalid)
		}
	case moves && t.replies.n > 0: // The replies need the present queue. The peer sends p again.
	default:
		t.srq = p.SRQ
		t.cfg.SRQs.Select(p.SRQ)
		left := t.moveTo(pd, queue)
		if !moves {
			t.receiveRequest(p)
			break
		}
		t.take(p)
		left.forward(t.QP)
	}
	return true
}

// moveTo gives the QP another PD and DMA queue, and returns the queue that it had. The caller serves
// that one, and must forward the packets that wait there.
func (t *xrcTarget) moveTo(pd uint32, queue *DMAQueue) (left *DMAQueue) {
	t.cfg.PD = pd
	t.cfg.SRQPD = pd
	left = t.cfg.DMA
	if queue == left {
		return left
	}
	old := &t.turns.responders
	for range old.n {
		if q := old.pop(); q != t.QP {
			old.push(q)
		}
	}
	t.cfg.DMA = queue
	t.turns = &t.device.turns
	if queue != nil {
		t.turns = &queue.turns
	}
	if t.inResponders {
		t.inResponders = false
		t.wakeResponder()
	}
	return left
}

// LeaveSRQ tells an XRC target that the SRQ which it has selected is being destroyed. The caller
// serves that SRQ's DMA queue. A packet that waits there may select another SRQ at once.
func (q *QP) LeaveSRQ() {
	t := q.unthrottled().(*xrcTarget)
	t.srq = 0
	t.holdsReceive = false
	t.recvFailure = verbs.StatusSuccess
	t.replies.n = 0
	t.moveTo(noPD, nil).forward(q)
}
