// Package provider is what package adverb asks of a driver's user-space half,
// and what all of them share.
//
// The interfaces here are the control path. The data path (PostSend, PostRecv
// and Poll) is called on the concrete types, through a type switch, so that the
// caller's requests stay on its stack.
//
// A provider locks only what its queues share, such as a doorbell register. Package adverb
// makes one call at a time on each CQ, and on each work queue; a poll and a post may overlap.
// Methods of a Device may be called concurrently.
package provider

import (
	"fmt"
	"math/bits"
	"syscall"
	"time"

	"github.com/adverb-rdma/adverb/internal/abi/route"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// Device is a started context. The caller has checked each request against the
// device's limits and features.
type Device interface {
	Features() verbs.Features
	// ClockPage returns the clock info page, or nil if there is none.
	ClockPage() *clockpage.Page
	// Ticks reads the free-running counter, or gives errors.ErrUnsupported.
	Ticks() (uint64, error)

	// NewPD and RegisterMR make objects that the common commands destroy.
	NewPD() (PD, error)
	RegisterMR(pd PD, buf *dma.Buffer, access verbs.Access) (uverbs.MR, error)

	NewCQ(CQSpec) (CQ, error)
	NewQP(QPSpec) (QP, error)
	NewSRQ(pd PD, cookie uint64, depth, maxSGE int) (SRQ, error)
	// NewAH encodes path into v.Words.
	NewAH(pd PD, path *uverbs.Path, v *route.Vector) (Object, error)

	// Close releases the device's mappings, after every object is destroyed.
	Close()
}

// RealTimeClock is a Device that can have verbs.FeatureRealTime.
type RealTimeClock interface {
	// RealTime reads the clock that makes real-time stamps, or gives errors.ErrUnsupported.
	RealTime() (time.Time, error)
}

// DoubtfulPager is a Device whose kernel may offer on-demand paging that does not work. Package
// adverb tries it before the first such region.
type DoubtfulPager interface{ DoubtPaging() }

// RSSDevice is a Device that can have verbs.FeatureRSS.
type RSSDevice interface {
	// NewWQ makes a work queue that is ready for frames. It is a Raw QP without a send queue, whose
	// Modify only moves it to ERR. Both CQs of the spec are the same.
	NewWQ(QPSpec) (QP, error)
	// NewRSS makes a QP without queues, which spreads frames over an indirection table. It returns
	// the QP's handle.
	NewRSS(pd PD, table uint32, hash verbs.HashFields, key *[40]byte) (uint32, error)
}

// PD is a protection domain, as the kernel and the card know it.
type PD struct{ Handle, Num uint32 }

// An Object can be destroyed. If that fails, its memory stays pinned.
type Object interface{ Destroy() error }

// Stamps is what a CQ's completions carry in Stamp.Ticks.
type Stamps uint8

// The kinds of stamp.
const (
	NoStamps    Stamps = iota
	FreeRunning        // Ticks counts cycles, and the completions have WCTicks.
	RealTime           // Ticks is seconds<<32 | nanoseconds, and the completions have WCRealTime too.
)

// CQSpec describes a new CQ.
type CQSpec struct {
	Cookie        uint64 // Cookie comes back in the CQ's events.
	Depth, Vector int
	Channel       int32
	Stamps        Stamps
	// Near is for a provider that has stamps, which gives each completion its own through it.
	Near *clockpage.Near
	// Wake, if set, makes the CQ's waiters poll again. A provider calls it when it has
	// completions for which the kernel raises no event. It never blocks.
	Wake func()
}

// Init returns what the kernel needs to make the CQ, with that depth.
func (s *CQSpec) Init(depth int) uverbs.CQInit {
	stamps := s.Stamps != NoStamps
	return uverbs.CQInit{Cookie: s.Cookie, Depth: depth, Vector: s.Vector, Channel: s.Channel, Stamps: stamps}
}

// CQ is a completion queue. Its concrete type also has
//
//	Poll(wcs []verbs.WC) int
//
// which consumes up to len(wcs) completions.
type CQ interface {
	Object
	Handle() uint32
	Depth() int
	// Attach tells the CQ of a QP that completes on it, and Detach undoes that.
	// Each may be repeated.
	Attach(QP)
	Detach(QP)
	// Ready reports whether there is an entry to poll.
	Ready() bool
	// Drain consumes every entry that is there now, and appends the completions.
	Drain(to []verbs.WC) []verbs.WC
	// Resize changes the depth, and appends whatever it had to consume to do so,
	// even if it fails. After verbs.ErrOverrun the CQ is dead.
	Resize(depth int, to []verbs.WC) ([]verbs.WC, error)
	// Arm asks for one event on the completion channel.
	Arm(solicitedOnly bool) error
	// Fired says that an event was read. It may overlap any other call.
	Fired()
}

// QPSpec describes a new QP.
type QPSpec struct {
	Cookie         uint64 // Cookie comes back in the QP's events.
	Device         uint64 // Device must match the route.Vector.Device of each AH that the QP uses.
	Type           verbs.QPType
	Link           verbs.LinkLayer // Link is that of the QP's port.
	PD             PD
	SendCQ, RecvCQ CQ
	SRQ            SRQ // SRQ is nil if the QP has its own receive queue.
	uverbs.QPCaps

	// Home is memory of the caller's for the new QP. A provider may use it if it has that provider's type.
	Home QP

	Windows bool   // Windows says that the QP may bind and invalidate memory windows.
	DCKey   uint64 // DCKey is the key of a DC target.
	Streams int    // Streams is how many a DC initiator has: 0, or a power of two.
	// Memory returns the bytes of a piece, or nil if the process cannot read them. A card may
	// need the start of each frame in the request itself.
	Memory func(verbs.SGE) []byte
}

// Datagram reports whether the QP is UD.
func (s *QPSpec) Datagram() bool { return uverbs.QPTypes[s.Type].Datagram }

// Init returns what the kernel needs to make the QP.
func (s *QPSpec) Init() uverbs.QPInit {
	init := uverbs.QPInit{
		Cookie: s.Cookie, Type: s.Type, QPCaps: s.QPCaps,
		PD: s.PD.Handle, SendCQ: s.SendCQ.Handle(), RecvCQ: s.RecvCQ.Handle(),
	}
	if s.SRQ != nil {
		init.HasSRQ = true
		init.SRQ = s.SRQ.Handle()
	}
	return init
}

// TooLarge returns the error for a size in the spec that is above the provider's limit.
func (s *QPSpec) TooLarge(field string, size, limit int) error {
	return fmt.Errorf("%s %d is above the %d that a %v QP can have: %w", field, size, limit, s.Type, syscall.EINVAL)
}

// Side is one of a QP's two work queues.
type Side uint8

// The sides.
const (
	Send Side = iota
	Recv
)

// QP is a queue pair. Its concrete type also has PostSend and PostRecv, as
// adverb.QP does; the caller has checked the QP's state.
type QP interface {
	Object
	Handle() uint32
	Num() uint32
	Caps() uverbs.QPCaps
	// Modify sets the attributes in mask. path stands for attr.Path, and is nil without
	// verbs.AttrPath. Modify and Query may overlap posts and polls.
	Modify(attr *verbs.QPAttr, mask verbs.QPAttrMask, path *uverbs.Path) error
	// Query returns the attributes. known is the state that was set last, for a driver
	// that does not report one.
	Query(known verbs.QPState) (verbs.QPAttr, error)
	// Flush retires every outstanding request of one queue, and appends a flushed
	// completion for each. The caller has stopped the NIC and drained the CQ, and
	// excludes both posts and polls.
	Flush(side Side, to []verbs.WC) []verbs.WC
	// Rewind makes a flushed queue as new, for a QP that is in RESET.
	Rewind(side Side)
}

// SRQ is a shared receive queue. Its concrete type also has PostRecv.
type SRQ interface {
	Object
	Handle() uint32
	Caps() (depth, maxSGE int)
	// Arm asks for one event, when fewer than limit receives remain.
	Arm(limit int) error
}

// CeilPow2 returns the least power of two that is not below n.
func CeilPow2(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }
