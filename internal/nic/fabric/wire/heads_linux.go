package wire

import (
	"slices"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
)

// The first packet of a WRITE is longer than the others, so it would take a group almost to itself, and
// each group passes through the kernel's stack. So those of different QPs share one, ahead of their turn.

// heads is that group of a backlog. Its bytes have room after them for more.
type heads struct {
	open  bool
	group int      // It is an index of backlog.groups.
	later []uint32 // These QPs have packets in later groups, which none of theirs may overtake.
}

const mostHeads = 8

func (h *heads) notePacketFor(qpn uint32) {
	if h.open {
		h.later = append(h.later, qpn)
	}
}

// addHead queues the first packet of a burst if it can go with the heads, and reports whether it did.
// queueMu must be locked.
func (l *link) addHead(burst *roce.Packet, route *roce.Route, flow *flow) bool {
	if burst.Kind != roce.Write || !burst.First || burst.Count() <= 2 { // Two packets make one group anyway.
		return false
	}
	var p roce.Packet
	p.SetPart(burst, 0, 1)
	b, size := &l.filling, p.Size()
	if !b.heads.open {
		at := len(b.bytes)
		b.heads.open = true
		b.heads.group = len(b.groups)
		b.groups = append(b.groups, group{route: *route, flow: flow, start: at, end: at, size: size})
		b.bytes = slices.Grow(b.bytes, mostHeads*size)[:at+mostHeads*size]
	}
	g := &b.groups[b.heads.group]
	if g.count == mostHeads || g.size != size || g.route != *route || slices.Contains(b.heads.later, p.DestQP) {
		return false
	}
	g.end = len(l.sealer.Append(b.bytes[:g.end], &p, route, uint16(g.count)))
	g.count++
	return true
}
