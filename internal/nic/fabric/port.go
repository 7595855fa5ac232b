package fabric

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// NIC is the owner of a port. The port calls it with its lock held.
type NIC interface {
	// Now returns the NIC's time, which is never zero.
	Now() time.Duration
	// TryLockPeer reports whether the caller has the lock of peer too, taking it if it is
	// free. If not, the NIC must get that lock soon, and then call Port.Unblock.
	TryLockPeer(peer NIC) bool
	// Receive takes an intact frame, and reports false if it had no room for it. It must
	// not send.
	Receive(f *Frame) bool
}

// Gateway takes the frames for addresses that no port of the fabric has.
type Gateway interface {
	// Send copies a frame, and makes no system call.
	Send(f *Frame)
}

// Tap sees the packets that a port exchanges within the fabric.
type Tap interface {
	Burst(burst *roce.Packet)
	// Full reports whether the tap has fallen so far behind that it must get no more from peers.
	Full() bool
}

// PortConfig describes a port.
type PortConfig struct {
	NIC        NIC
	GIDs       []verbs.GID
	InfiniBand bool // The port is addressed by a LID, which the fabric assigns.
	MTU        verbs.MTU
	Latency    time.Duration // It applies to all that the port sends.
	Gateway    Gateway       // It may be nil.
	Tap        Tap           // It may be nil.
}

// Counters count a port's packets, and the bytes of their payloads.
type Counters struct {
	PacketsSent, BytesSent uint64
	Damaged                uint64 // These arrived with a wrong checksum.
	Lost                   uint64 // These were sent, and reached no NIC.
}

// Port is a NIC's place on a fabric. Unless a method says otherwise, the caller must
// hold the lock of that NIC.
type Port struct {
	Counters Counters

	fabric  *Fabric
	nic     NIC
	gateway Gateway
	tap     Tap
	lid     uint16
	mtu     atomic.Int64

	gids   []verbs.GID
	joined map[Address]struct{}
	down   bool
	closed atomic.Bool // Other ports read it without the lock.

	uplink  link            // All that the port sends passes it.
	paths   map[*Port]*link // What goes to one of these ports passes its link first.
	busy    []*link         // These hold frames.
	blocked []transit       // These wait, in order, for the lock of their receiver.

	last     lookup  // A port mostly sends to where it last sent.
	stations []*Port // It holds the result of findStations.
}

// lookup is the result of looking up a route.
type lookup struct {
	gid       verbs.GID
	lid       uint16
	version   uint64 // It is the fabric's, or zero after a change to the port's links.
	receivers []*Port
	beyond    bool  // The route is to a group, which may have members behind the gateway too.
	direct    *Port // It is the only receiver, if the way there is perfect, and otherwise nil.
}

// transit is a frame on its way to a port, or to the gateway if that is nil.
type transit struct {
	Frame
	to  *Port
	due time.Duration
}

// NewPort joins a port to the fabric. Frames can reach cfg.NIC at once.
func (f *Fabric) NewPort(cfg PortConfig) (*Port, error) {
	p := &Port{fabric: f, nic: cfg.NIC, gateway: cfg.Gateway, tap: cfg.Tap}
	p.uplink.Latency = cfg.Latency
	p.SetMTU(cfg.MTU)
	if err := f.attach(p, cfg.GIDs, cfg.InfiniBand); err != nil {
		return nil, err
	}
	return p, nil
}

// Close takes the port off the fabric. Frames that latency still holds are lost.
func (p *Port) Close() {
	p.fabric.detach(p)
	p.closed.Store(true)
	p.last = lookup{}
	p.uplink = link{}
	p.paths = nil
	p.busy = nil
	p.stations = nil
}

// GIDs returns the port's GIDs, in the order of its table.
func (p *Port) GIDs() []verbs.GID { return p.gids }

// LID returns the port's LID, which is zero on Ethernet. It needs no lock.
func (p *Port) LID() uint16 { return p.lid }

// MTU returns the most payload of an RDMA packet. It needs no lock.
func (p *Port) MTU() verbs.MTU { return verbs.MTU(p.mtu.Load()) }

// SetMTU changes the MTU. It needs no lock.
func (p *Port) SetMTU(mtu verbs.MTU) { p.mtu.Store(int64(mtu)) }

// Up reports whether the link is up.
func (p *Port) Up() bool { return !p.down }

// SetUp plugs in or pulls the cable.
func (p *Port) SetUp(up bool) { p.down = !up }

// RouteTo returns the addresses of a packet from src, one of the port's GIDs, to dst.
// It reports false if there is no way. It needs no lock.
func (p *Port) RouteTo(src, dst verbs.GID) (roce.Route, bool) {
	r := roce.Route{Src: src, Dst: dst, Global: p.lid == 0}
	if roce.IsGroup(dst) {
		return r, p.lid != 0 || src.Addr().Is4() == dst.Addr().Is4()
	}
	peers := p.fabric.lookup(Address{GID: dst})
	if p.lid != 0 && len(peers) > 0 {
		r.SLID = p.lid
		r.DLID = peers[0].lid
		return r, r.DLID != 0
	}
	reachable := len(peers) > 0 && peers[0].lid == 0 || p.gateway != nil
	return r, reachable && src.Addr().Is4() == dst.Addr().Is4()
}

// find looks up who gets what is sent by a route.
func (p *Port) find(r *roce.Route) *lookup {
	if p.last.version != p.fabric.version.Load() || p.last.gid != r.Dst || p.last.lid != r.DLID {
		p.findAnew(r)
	}
	return &p.last
}

func (p *Port) findAnew(r *roce.Route) {
	p.last = lookup{gid: r.Dst, lid: r.DLID, version: p.fabric.version.Load()}
	ports := p.fabric.lookup(AddressOf(r))
	if r.DLID == 0 && len(ports) > 0 && ports[0].lid != 0 {
		return // Ethernet does not reach an InfiniBand port, although that has GIDs.
	}
	p.last.receivers = ports
	p.last.beyond = p.gateway != nil && roce.IsGroup(r.Dst)
	if len(ports) == 1 && !p.last.beyond && p.paths[ports[0]] == nil && p.uplink.isPerfect() {
		p.last.direct = ports[0]
	}
}

// Neighbour returns the NIC at the end of a route, if this port would hand it a packet of mtu bytes at
// once and unrecorded. Otherwise it returns nil. That NIC's own port may still refuse it.
func (p *Port) Neighbour(r *roce.Route, mtu int) NIC {
	to := p.find(r).direct
	if to == nil || p.down || p.closed.Load() || p.tap != nil || len(p.blocked) > 0 || mtu > int(p.MTU()) {
		return nil
	}
	return to.nic
}

// Send puts a frame on the link. Each receiver has it when Send returns, unless it is
// lost, delayed or blocked.
func (p *Port) Send(f *Frame) {
	p.Counters.PacketsSent += uint64(f.Count())
	p.Counters.BytesSent += uint64(f.Len())
	var receivers []*Port
	beyond := false
	switch {
	case p.down || f.exceeds(p) || f.Packet == nil && len(f.Ethernet) < ethernetHeaderLen:
		p.lose(f)
		return
	case f.Packet != nil:
		found := p.find(&f.Packet.Route)
		if found.direct != nil && p.mayHandOver(found.direct) {
			p.handOver(f, found.direct)
			return
		}
		receivers = found.receivers
		beyond = found.beyond
	default:
		receivers = p.findStations([6]byte(f.Ethernet))
	}
	if len(receivers) == 0 || beyond {
		p.enter(&p.uplink, f, nil)
	}
	for _, to := range receivers {
		p.enter(p.firstLink(to), f, to)
	}
}

// findStations returns the ports that get a frame for a MAC. Like a switch, the fabric sends no
// frame back to where it came from.
func (p *Port) findStations(mac [6]byte) []*Port {
	ports := p.fabric.lookup(Address{MAC: mac})
	if len(ports) == 0 {
		ports = p.fabric.lookup(Flooded)
	}
	p.stations = p.stations[:0]
	for _, to := range ports {
		if to != p {
			p.stations = append(p.stations, to)
		}
	}
	return p.stations
}

func (p *Port) lose(f *Frame) { p.Counters.Lost += uint64(f.Count()) }

// deliver ends a frame's way through the links.
func (p *Port) deliver(f *Frame, to *Port) {
	switch {
	case to == nil && p.gateway != nil:
		p.gateway.Send(f)
	case to == nil:
		p.record(f)
		p.lose(f)
	case p.mayHandOver(to):
		p.handOver(f, to)
	default:
		// Waiting for the peer's lock with our own held could deadlock. The frame's memory
		// is ours only until we unlock, so it takes a copy.
		p.blocked = append(p.blocked, transit{Frame: f.Clone(), to: to})
	}
}

// mayHandOver reports whether a frame can reach its receiver now, and in order.
func (p *Port) mayHandOver(to *Port) bool { return len(p.blocked) == 0 && p.nic.TryLockPeer(to.nic) }

// handOver gives a frame to a port whose lock the caller holds too.
func (p *Port) handOver(f *Frame, to *Port) {
	if f.Damage != 0 {
		to.Counters.Damaged += uint64(f.Count())
		return
	}
	if p.tap != nil {
		p.record(f)
	}
	// Ports that share a capture record a packet once. A NIC drops what its capture has no room for.
	if to.tap != nil && to.tap != p.tap && !to.closed.Load() && !to.tap.Full() {
		to.record(f)
	}
	if to.down || to.closed.Load() || f.exceeds(to) || !to.nic.Receive(f) {
		p.lose(f)
	}
}

func (p *Port) record(f *Frame) {
	if p.tap != nil && f.Packet != nil && f.Damage == 0 {
		p.tap.Burst(f.Packet)
	}
}

// Blocked reports whether frames wait for the lock of their receiver.
func (p *Port) Blocked() bool { return len(p.blocked) > 0 }

// Unblock delivers such frames, up to the first whose receiver is still locked.
func (p *Port) Unblock() {
	n := 0
	for n < len(p.blocked) && p.nic.TryLockPeer(p.blocked[n].to.nic) {
		p.handOver(&p.blocked[n].Frame, p.blocked[n].to)
		n++
	}
	p.blocked = slices.Delete(p.blocked, 0, n)
}
