package engine

import (
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/ether"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// Queues is a QP's rings, which a card reads and writes in its own format. The engine
// calls it with the device locked. Its methods may not keep their arguments.
type Queues interface {
	// NextSend consumes the next send WQE, if its doorbell has been rung. It
	// fills r, which is empty, and reports a malformed WQE in r.Status.
	NextSend(r *Request) bool
	// NextRecv consumes the next receive WQE, from the QP or its SRQ.
	NextRecv(r *Receive) bool
	// Complete writes a CQE.
	Complete(c *Completion)
	// Event raises an asynchronous event of the QP.
	Event(e verbs.EventType)
	// Awaited reports whether the receive CQ is armed.
	Awaited() bool
}

// Request is a decoded send WQE.
type Request struct {
	Tag    uint32    // The card chooses it, and gets it back in the Completion.
	Kind   roce.Kind // It is zero in a request that sends nothing.
	Status verbs.Status

	Newest bool // The card may set it if no later WQE has been rung.

	Signaled, Solicited, Fence bool
	HasImm                     bool
	Invalidate                 bool // Imm is a key for the peer to invalidate.
	Imm                        uint32

	SGEs   []verbs.SGE // No SGE has a length of zero.
	Inline []byte      // It comes before the data of the SGEs.

	Addr           uint64
	RKey           uint32
	Compare, Value uint64

	// These address a datagram, or a request of DC.
	Route        roce.Route
	DestQP, QKey uint32
	DCKey        uint64
	Stream       uint16

	SRQ uint32 // A request of XRC is for this one.

	Offload ether.Offload // It applies to an Ethernet frame.

	// Local is what a request that sends nothing does, once those before it are
	// complete. It may be nil.
	Local func() verbs.Status

	length     uint32
	more       bool     // It becomes Completion.More.
	first, end sequence // RC gives the request's packets these PSNs.
}

// Receive is a decoded receive WQE.
type Receive struct {
	Tag  uint32
	SGEs []verbs.SGE
}

// Completion is what goes in a CQE.
type Completion struct {
	Tag    uint32
	Recv   bool
	Status verbs.Status
	Time   time.Duration // It is a value of Device.Now, if the QP is stamped.
	Len    uint32
	// PageFault says that the receive has not failed, and needs only to be posted again.
	PageFault bool
	// More says that the QP's next completion follows at once, so the card may write them together.
	More bool

	Inline []byte       // This data is to go in the CQE.
	Packet *roce.Packet // It ended the message that was received, unless that is an Ethernet frame.
	Frame  *FrameInfo   // It is what the card gave Deliver with such a frame.
}
