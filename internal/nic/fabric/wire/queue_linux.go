package wire

import (
	"sync"
	"sync/atomic"

	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// sendQueue takes packets while the device is locked, and so makes no system call. It
// gathers them into groups, each of which the kernel takes in one piece and cuts up
// again (GSO).
type sendQueue struct {
	queueMu sync.Mutex
	filling backlog
	sealer  roce.Sealer
	flowTable

	gso           atomic.Bool
	pending, full atomic.Bool // They describe filling, for callers without queueMu.
	lost          atomic.Uint64
}

// backlog is packets that wait for a system call.
type backlog struct {
	bytes  []byte
	groups []group
	heads  heads
	// reliable counts the payload that a window paces, so that its sender must keep up with the socket.
	reliable int
}

// group is packets of one route and one size, of which the last may be shorter.
// The kernel gives them the IPv4 IDs 0, 1, 2 and so on.
type group struct {
	route       roce.Route
	flow        *flow // It is nil for port 4791.
	start, end  int   // They are offsets in backlog.bytes.
	size, count int
	damage      uint32
}

const (
	maxGroupBytes   = 65507
	maxGroupPackets = 64
	// batchBytes is enough for one system call. The peer can start on it while we prepare the next.
	batchBytes      = 8 * maxGroupBytes
	defaultHopLimit = 64
)

func (*link) Rewrite(burst *roce.Packet) roce.Route {
	route := burst.Route
	if burst.Service != verbs.UD || route.HopLimit == 0 {
		route.HopLimit = defaultHopLimit // Linux's ib_resolve_eth_dmac replaces a connection's too.
	}
	if route.FlowLabel == 0 || route.SrcPort == 0 { // Only a flow label is worth a socket of its own.
		route.SrcPort = roce.Port
	}
	return route
}

func (l *link) Send(f *fabric.Frame) {
	burst, damage := f.Packet, f.Damage
	if burst == nil || burst.Src != l.gid || burst.IsIPv4() != l.Addr.Is4() {
		l.lost.Add(uint64(f.Count()))
		return
	}
	route := l.Rewrite(burst)
	l.queueMu.Lock()
	defer l.queueMu.Unlock()
	flow := l.flowFor(burst, route.SrcPort)
	if flow == nil {
		route.SrcPort = roce.Port
	}
	b := &l.filling
	mayGroup := damage == 0 && l.gso.Load()
	next := 0
	if mayGroup && l.addHead(burst, &route, flow) {
		next++
	}
	b.heads.notePacketFor(burst.DestQP)
	sameRoute := len(b.groups) > 0 && b.groups[len(b.groups)-1].route == route
	var p roce.Packet
	for i := next; i < burst.Count(); i++ {
		p.SetPart(burst, i, i+1)
		if size := p.Size(); !mayGroup || i == next && !sameRoute || !b.endsWithRoomFor(size) {
			at := len(b.bytes)
			b.groups = append(b.groups, group{route: route, flow: flow, start: at, end: at, size: size, damage: damage})
		}
		g := &b.groups[len(b.groups)-1]
		b.bytes = l.sealer.Append(b.bytes, &p, &route, uint16(g.count))
		g.end = len(b.bytes)
		g.count++
	}
	if burst.Service != verbs.UC && burst.Service != verbs.UD {
		b.reliable += len(burst.Payload)
	}
	l.pending.Store(true)
	if len(b.groups) >= batchLen || len(b.bytes) > batchBytes {
		l.full.Store(true)
	}
}

func (b *backlog) emptied() backlog {
	return backlog{bytes: b.bytes[:0], groups: b.groups[:0], heads: heads{later: b.heads.later[:0]}}
}

// endsWithRoomFor reports whether a packet of size bytes can join the last group, if it has that route.
func (b *backlog) endsWithRoomFor(size int) bool {
	g := &b.groups[len(b.groups)-1]
	length := g.end - g.start
	hasRoom := g.count < maxGroupPackets && length+size <= maxGroupBytes
	return hasRoom && length == g.size*g.count && size <= g.size && g.damage == 0 && g.end == len(b.bytes)
}

// packet returns the group's packet with that IPv4 ID.
func (b *backlog) packet(g *group, id int) []byte {
	start := g.start + id*g.size
	return b.bytes[start:min(start+g.size, g.end)]
}

// swap returns what is queued, and goes on in the memory of spare.
func (q *sendQueue) swap(spare backlog) backlog {
	q.queueMu.Lock()
	defer q.queueMu.Unlock()
	filled := q.filling
	q.filling = spare.emptied()
	q.pending.Store(false)
	q.full.Store(false)
	return filled
}

// giveBack returns a spare backlog for one that has been sent. If nothing was queued meanwhile, the
// queue goes on in the memory of that one, which is still in the CPU's cache.
func (q *sendQueue) giveBack(done backlog) (spare backlog) {
	q.queueMu.Lock()
	defer q.queueMu.Unlock()
	if len(q.filling.groups) > 0 {
		return done
	}
	spare = q.filling
	q.filling = done.emptied()
	return spare
}

func (q *sendQueue) Full() bool   { return q.full.Load() }
func (q *sendQueue) Lost() uint64 { return q.lost.Load() }
