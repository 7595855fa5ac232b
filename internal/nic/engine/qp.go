package engine

import (
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// Limits of the transport.
const (
	MaxMessage = 1 << 30
	MaxReads   = 16 // So many reads and atomics can be in flight on one QP.

	FirstQPN = 0x100 // The management QPs have lower numbers.
)

// QPConfig is what never changes in a QP.
type QPConfig struct {
	Service verbs.QPType // It must be one that the engine has a transport for.
	PD      uint32
	Queues  Queues
	DMA     *DMAQueue // It is nil unless the rings and keys are in another process.
	// SRQPD is the PD of the QP's SRQ, whose keys its receives use, or zero.
	SRQPD uint32
	// Stamped asks for Completion.Time.
	Stamped bool
	// InlineLimit is the longest message that the card wants in the CQE itself.
	InlineLimit int
	// ResponseInlineLimit is the same for what a read or an atomic brings back.
	ResponseInlineLimit int
	// Management makes this QP 1, which then gets the datagrams in place of the function given
	// to Manage. There must be no other.
	Management bool

	BlockLoopback bool      // A UD QP does not get what it sends to a group itself.
	Domain        uint32    // It is the transport domain of a Raw QP, which its frames carry.
	SRQs          XRCDomain // An XRC target finds its receives there.
	DCKey         uint64    // A DC target serves only the initiators that know it.
	LogStreams    uint8     // A DC initiator has 1<<LogStreams streams. It is at most MaxLogStreams.
}

// Attr is what the user sets in a QP. Timers and retries are in wire codes.
type Attr struct {
	Access  verbs.Access
	QKey    uint32
	Route   roce.Route
	MTU     int
	DestQPN uint32

	Timeout, Retries       uint8
	RNRDelay, RNRRetries   uint8
	MaxReads, MaxPeerReads uint8
	NotifyDrained          bool
}

// QP is a queue pair.
type QP struct {
	Attr // The card sets it and the PSNs, and then calls SetState.

	Counters *QueueCounters // It may be nil.

	cfg       QPConfig
	device    *Device
	turns     *turns
	queues    Queues
	transport transport
	num       uint32
	state     verbs.QPState
	service   verbs.QPType                // It is that of the QP's packets.
	session   *roce.Session               // It is nil unless the QP is one end of a DC session.
	attached  map[fabric.Address]struct{} // These are its multicast groups.

	sendPSN uint32 // The next new packet gets it.
	recvPSN uint32 // The next packet must have it.
	sendQueue
	recvQueue
	receipt receipt

	inSenders, inResponders, inStalled bool
	failedIndex                        int
}

// NewQP returns a QP in RESET, with a number that has not been used lately.
func (d *Device) NewQP(cfg QPConfig) *QP {
	q := &QP{cfg: cfg, device: d, turns: &d.turns, queues: cfg.Queues, num: ManagementQPN}
	if cfg.DMA != nil {
		q.turns = &cfg.DMA.turns
	}
	if !cfg.Management {
		q.num = d.nextQPN()
	}
	q.service = transports[cfg.Service].service
	q.transport = transports[cfg.Service].make(q)
	d.qps.set(q.num, q)
	return q
}

func (d *Device) nextQPN() uint32 {
	for {
		d.lastQPN = max((d.lastQPN+1)%roce.PSNMask, FirstQPN) // All ones means multicast.
		if d.qps.get(d.lastQPN) == nil {
			return d.lastQPN
		}
	}
}

// QP returns the QP of that number, or nil.
func (d *Device) QP(num uint32) *QP { return d.qps.get(num) }

// Close destroys the QP. It makes no completions afterwards.
func (q *QP) Close() {
	q.SetState(verbs.StateReset)
	for group := range q.attached {
		q.detach(group)
	}
	q.device.qps.set(q.num, nil)
}

// Exclusively is DMAQueue.Do for the queue that serves the QP, which for an XRC target changes.
func (q *QP) Exclusively(f func()) {
	for done := false; !done; {
		queue := q.cfg.DMA
		queue.Do(func() {
			done = q.cfg.DMA == queue
			if done {
				f()
			}
		})
	}
}

// Num returns the QP's number.
func (q *QP) Num() uint32 { return q.num }

// State returns the QP's state, which a failure changes.
func (q *QP) State() verbs.QPState { return q.state }

// SetSendPSN sets the first PSN that the QP sends.
func (q *QP) SetSendPSN(psn uint32) { q.sendPSN = psn & roce.PSNMask }

// SendPSN returns the PSN that the next new packet gets.
func (q *QP) SendPSN() uint32 { return q.sendPSN }

// SetRecvPSN sets the first PSN that the QP expects.
func (q *QP) SetRecvPSN(psn uint32) { q.recvPSN = psn & roce.PSNMask }

// RecvPSN returns the PSN that the QP expects next.
func (q *QP) RecvPSN() uint32 { return q.recvPSN }

// SetState makes a transition that the caller has checked.
func (q *QP) SetState(s verbs.QPState) {
	if s == verbs.StateError {
		q.beginFlush()
		if q.device.cfg.Manual {
			q.returnReceive()
		}
		return
	}
	was := q.state
	q.enter(s)
	switch s {
	case verbs.StateReset:
		q.reset(was)
	case verbs.StateRTS, verbs.StateSQD:
		q.Doorbell()
	}
}

func (q *QP) enter(s verbs.QPState) {
	was := q.state
	q.state = s
	q.transport.stateChanged(was)
}

func (q *QP) reset(was verbs.QPState) {
	switch {
	case was != verbs.StateError:
	case q.cfg.SRQPD == 0:
		q.device.removeFailed(q)
	case q.holdsReceive: // A card would have flushed it by now, and no other QP can.
		q.flushReceive()
	}
	q.device.touch()
	q.Attr = Attr{}
	q.sendPSN = 0
	q.recvPSN = 0
	q.freeSlots()
	q.sendQueue = sendQueue{}
	q.recvQueue = recvQueue{}
	q.receipt = receipt{}
}

func (q *QP) maySend() bool { return q.state == verbs.StateRTS || q.state == verbs.StateSQD }

func (q *QP) mayReceive() bool { return q.state >= verbs.StateRTR && q.state != verbs.StateError }

func (q *QP) accepts(p *roce.Packet) bool { return q.mayReceive() && p.Service == q.service }

// Doorbell tells the QP that it may have sends to do.
func (q *QP) Doorbell() {
	q.fetchedAll = false
	switch {
	case q.state == verbs.StateError || q.state == verbs.StateSQE:
		q.wakeResponder() // Flushing must not wait for room on the link.
	case !q.inSenders:
		q.inSenders = true
		q.turns.senders.push(q)
		q.device.touch()
	}
}

func (q *QP) wakeResponder() {
	if !q.inResponders {
		q.inResponders = true
		q.turns.responders.push(q)
		q.device.touch()
	}
}

// isFrom reports whether a packet's route has the addresses of the QP's connection.
func (q *QP) isFrom(r *roce.Route) bool {
	if q.Route.DLID != 0 {
		return r.SLID == q.Route.DLID
	}
	return r.Src == q.Route.Dst && r.Dst == q.Route.Src
}

// newPacket returns the scratch packet, addressed to the QP's peer.
func (q *QP) newPacket(kind roce.Kind, psn uint32) *roce.Packet {
	p := &q.turns.packet
	*p = roce.Packet{} // A literal with fields would be built on the stack, and then copied.
	p.Route = q.Route
	p.Service = q.service
	p.Kind = kind
	p.PKey = roce.DefaultPKey
	p.DestQP = q.DestQPN
	p.PSN = psn & roce.PSNMask
	p.MTU = q.MTU
	if q.session != nil {
		p.Session = *q.session
	}
	return p
}

// newCompletion returns the scratch completion.
func (q *QP) newCompletion(tag uint32, at time.Duration) *Completion {
	c := &q.turns.completion
	*c = Completion{}
	c.Tag = tag
	c.Time = at
	return c
}

func (q *QP) stamp() time.Duration {
	if !q.cfg.Stamped {
		return 0
	}
	return q.device.Now()
}
