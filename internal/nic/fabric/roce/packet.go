// Package roce is the packets of the InfiniBand transport, as RoCEv2 carries
// them.
package roce

import (
	"slices"

	"github.com/adverb-rdma/adverb/verbs"
)

// Kind is what a packet does, apart from its service and place in a message.
type Kind uint8

// The kinds. Those from ReadResponse on go from responder to requester.
const (
	Send Kind = iota + 1
	Write
	ReadRequest
	CompareSwap
	FetchAdd
	ReadResponse
	Ack
	AtomicAck
)

// IsResponse reports whether a requester receives packets of this kind.
func (k Kind) IsResponse() bool { return k >= ReadResponse }

// WantsResponse reports whether a request needs more than an acknowledgement.
func (k Kind) WantsResponse() bool { return k >= ReadRequest && k <= FetchAdd }

// Syndromes of an acknowledgement. The top three bits give its class.
const (
	SyndromeClass     = 0xe0
	SyndromeAck       = 0x1f // It is of class 0, and sets no limit on credits.
	SyndromeRNR       = 0x20 // The low five bits are a delay code.
	NakSequence       = 0x60
	NakInvalidRequest = 0x61
	NakAccess         = 0x62
	NakOperation      = 0x63
)

const (
	// PSNMask is the range of packet sequence numbers, and of QP numbers.
	PSNMask = 1<<24 - 1
	// DefaultPKey is the only partition that the NIC belongs to.
	DefaultPKey = 0xffff
	// MulticastQPN is the destination of a datagram to a group.
	MulticastQPN = PSNMask
)

// These services have a QP of one type at each end, so no verbs.QPType names their packets.
const (
	XRC verbs.QPType = 0xf0 + iota
	// DC is the dynamically connected service. NVIDIA has not published its packets, so these are
	// our own, and only software NICs speak them.
	DC
)

// Distance returns how far PSN a is after PSN b, which is negative if it is before.
func Distance(a, b uint32) int { return int(int32((a-b)<<8) >> 8) }

// Route is where a packet goes. RoCE uses the GIDs; InfiniBand uses the LIDs,
// and the GIDs too if Global is set.
type Route struct {
	Src, Dst     verbs.GID
	FlowLabel    uint32
	SLID, DLID   uint16
	SrcPort      uint16 // It is the UDP port.
	SL           uint8
	TrafficClass uint8
	HopLimit     uint8
	Global       bool

	// These matter only on a link of Ethernet frames. Elsewhere they are zero.
	SrcMAC, DstMAC [6]byte
	VLAN           uint16 // It is the ID, or zero for no tag. SL is the tag's priority.
}

// Reverse returns the route of an answer to a packet that came by r.
func (r Route) Reverse() Route {
	r.Src, r.Dst = r.Dst, r.Src
	r.SLID, r.DLID = r.DLID, r.SLID
	r.SrcMAC, r.DstMAC = r.DstMAC, r.SrcMAC
	return r
}

// Session is the header of every DC packet. A session is the connection that one stream of an
// initiator has to a target, for as long as it has requests under way.
type Session struct {
	Key       uint64 // It must be the target's.
	Number    uint64 // Each of a stream's sessions has a higher one.
	Initiator uint32 // It is the number of that QP.
	FirstPSN  uint32
	Stream    uint8
}

// Packet is a packet, or a burst of consecutive packets of one message. A burst
// lets a link inside the process move a long message in one copy.
type Packet struct {
	Route
	Service     verbs.QPType
	Kind        Kind
	First, Last bool // The message begins, or ends, here.
	HasImm      bool // It is set only with Last.
	Invalidate  bool // It is set only with Last, and makes Imm a key to invalidate.
	Solicited   bool
	AckReq      bool
	Syndrome    uint8
	PKey        uint16

	DestQP, PSN uint32
	MSN         uint32
	Imm         uint32
	QKey, SrcQP uint32 // Only UD has them.
	SRQ         uint32 // Only a request of XRC has it.

	RKey, Length   uint32 // They are in a write's first packet, a read or an atomic.
	Addr           uint64
	Compare, Value uint64 // In an AtomicAck, Value is the old one.

	Session Session // Only DC has it.

	// Payload is borrowed: a receiver that keeps the packet must Clone it.
	Payload []byte
	// MTU is the payload of each packet of a burst but the last. Zero means one
	// packet, whatever its size.
	MTU int
}

// Packets returns how many packets carry n bytes. An empty message takes one.
func Packets(n uint32, mtu int) int {
	if int(n) <= mtu {
		return 1
	}
	return (int(n) + mtu - 1) / mtu
}

// Count returns the number of packets in the burst.
func (p *Packet) Count() int {
	if p.MTU == 0 {
		return 1
	}
	return Packets(uint32(len(p.Payload)), p.MTU)
}

// Longest returns the payload of the burst's longest packet.
func (p *Packet) Longest() int {
	if p.MTU == 0 {
		return len(p.Payload)
	}
	return min(len(p.Payload), p.MTU)
}

// SetPart makes p the packets of another burst in the range [from, to). To return them would cost
// each packet two more copies.
func (p *Packet) SetPart(burst *Packet, from, to int) {
	*p = *burst
	if end := to * p.MTU; p.MTU != 0 && end < len(p.Payload) {
		p.Payload = p.Payload[:end]
		p.Last = false
		p.HasImm = false
		p.Invalidate = false
		p.Solicited = false
		p.AckReq = false
	}
	p.Payload = p.Payload[from*p.MTU:]
	p.First = p.First && from == 0
	p.PSN = (p.PSN + uint32(from)) & PSNMask
}

// Clone returns a copy that owns its payload.
func (p *Packet) Clone() *Packet {
	c := *p
	c.Payload = slices.Clone(p.Payload)
	return &c
}
