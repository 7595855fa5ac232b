package fabric

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// Faults are the chances that a link mistreats each packet.
type Faults struct {
	Loss, Duplicate, Reorder, Corrupt float64
	Seed                              uint64
}

// Path describes one direction between two ports. The zero Path is a perfect link.
type Path struct {
	Faults  Faults
	Latency time.Duration
	Rate    int64 // Bits a second. Zero is unlimited.
	Down    bool
	MTU     verbs.MTU // Longer packets are lost. Zero is unlimited.
	Flows   uint64    // Unless it is zero, only the flows in this set meet Faults, Down and MTU.
}

// spares reports whether f is of a flow that the path does not mistreat.
func (p *Path) spares(f *Frame) bool {
	return p.Flows != 0 && (f.Packet == nil || p.Flows>>(f.Packet.SrcPort%64)&1 == 0)
}

// link is a Path with the frames that are on it.
type link struct {
	Path
	to   *Port      // It is nil in an uplink.
	dice *rand.Rand // It is nil without faults.

	held    *transit  // It waits to be overtaken.
	delayed []transit // They are in the order of their due times.
	bytes   int       // It is the footprint of delayed.
	freeAt  time.Duration

	// These hold one packet of a burst, so that faults allocate nothing.
	single roce.Packet
	frame  Frame
}

const (
	// longestHold is how long a reordered packet waits for another to overtake it.
	longestHold = 500 * time.Microsecond

	// MaxQueued bounds the bytes that wait on a link, beyond which its senders wait too.
	// Acknowledgements do not wait, and are lost at twice that.
	MaxQueued = 256 << 20

	// A path with a rate takes bursts of up to rateSlice of its time, until rateBacklog
	// of them wait. That keeps it busy across late timers, and leaves its senders' timeouts
	// to measure the peer and not the queue.
	rateSlice   = time.Millisecond
	rateBacklog = 4 * time.Millisecond

	// packetOverhead is the Ethernet, IPv4, UDP and base transport headers, and the ICRC.
	packetOverhead = 58
)

// SetFaults replaces the faults of all that the port sends, and restarts their random
// sequence.
func (p *Port) SetFaults(f Faults) {
	p.uplink.setFaults(f)
	p.last = lookup{}
}

// SetLatency replaces the delay of all that the port sends. Frames that are under way
// arrive within the new latency, and in order.
func (p *Port) SetLatency(latency time.Duration) {
	p.uplink.Latency = latency
	p.uplink.hasten(p.nic.Now())
	p.last = lookup{}
}

// hasten makes the frames that are under way arrive within the link's latency.
func (l *link) hasten(now time.Duration) {
	for i := range l.delayed {
		l.delayed[i].due = min(l.delayed[i].due, now+l.Latency)
	}
}

// isPerfect reports whether a frame can skip an uplink, and overtake none by that.
func (l *link) isPerfect() bool { return l.dice == nil && l.Latency == 0 && len(l.delayed) == 0 }

func (l *link) setFaults(f Faults) {
	l.Faults = f
	l.dice = nil
	if f != (Faults{Seed: f.Seed}) {
		l.dice = rand.New(rand.NewPCG(f.Seed, 0))
	}
}

// SetPath describes the way from p to another port, whose lock is not needed. Frames that
// are under way arrive within the new latency, and in order.
func (p *Port) SetPath(to *Port, path Path) {
	if p.paths == nil {
		p.paths = make(map[*Port]*link)
	}
	l := p.paths[to]
	if l == nil {
		p.forgetClosedPorts()
		l = &link{to: to}
		p.paths[to] = l
	}
	p.last = lookup{}
	l.Path = path
	l.setFaults(path.Faults)
	l.freeAt = 0
	l.hasten(p.nic.Now())
	p.forgetIfPerfect(l)
}

// forgetIfPerfect gives the direct route back to a pair whose link does nothing and holds nothing.
func (p *Port) forgetIfPerfect(l *link) {
	if l.Path == (Path{}) && l.nextDue() == 0 && p.paths[l.to] == l {
		delete(p.paths, l.to)
		p.last = lookup{}
	}
}

// forgetClosedPorts keeps the paths from holding on to NICs that are gone. It looks at only a
// few of them, which the map picks at random, so that each new path costs the same.
func (p *Port) forgetClosedPorts() {
	looks := 4
	for to := range p.paths {
		if to.closed.Load() {
			delete(p.paths, to)
		}
		looks--
		if looks == 0 {
			return
		}
	}
}

func (p *Port) firstLink(to *Port) *link {
	if len(p.paths) > 0 && p.paths[to] != nil {
		return p.paths[to]
	}
	return &p.uplink
}

// Room returns how many packets of mtu bytes the port can send by r at once. If that is
// none, wait says when to ask again; it is zero if NIC.TryLockPeer failed. On a perfect
// path, a sender that asks first and stays locked is never blocked, so its payload is not copied.
func (p *Port) Room(r *roce.Route, mtu int) (packets int, wait time.Duration) {
	found := p.find(r)
	switch {
	case found.direct != nil && p.nic.TryLockPeer(found.direct.nic):
		return math.MaxInt, 0
	case found.direct != nil:
		return 0, 0
	case p.uplink.bytes >= MaxQueued:
		return 0, p.untilDue(&p.uplink)
	case len(found.receivers) != 1:
		return math.MaxInt, 0
	}
	l := p.firstLink(found.receivers[0])
	switch {
	case l.bytes >= MaxQueued:
		return 0, p.untilDue(l)
	case l.Rate != 0:
		if backlog := l.freeAt - p.nic.Now(); backlog >= rateBacklog {
			return 0, backlog - rateBacklog/2
		}
		return int(min(max(rateSlice/l.timeFor(mtu+packetOverhead), 1), math.MaxInt32)), 0
	}
	return math.MaxInt, 0
}

func (p *Port) untilDue(l *link) time.Duration { return max(l.nextDue()-p.nic.Now(), 1) }

// PathDelay returns the most time that the Path which r takes adds to a packet.
func (p *Port) PathDelay(r *roce.Route, mtu int) time.Duration {
	if len(p.paths) == 0 {
		return 0
	}
	var delay time.Duration
	for _, to := range p.find(r).receivers {
		if l := p.paths[to]; l != nil && l.Rate != 0 {
			delay = max(delay, l.Latency+rateBacklog+l.timeFor(mtu+packetOverhead))
		} else if l != nil {
			delay = max(delay, l.Latency)
		}
	}
	return delay
}

// timeFor returns how long n bytes take at the link's rate, which is not zero.
func (l *link) timeFor(n int) time.Duration {
	return max(time.Duration(int64(n)*8*int64(time.Second)/l.Rate), 1)
}

// enter puts a frame on a link. Faults strike each packet of a burst by itself.
func (p *Port) enter(l *link, f *Frame, to *Port) {
	switch {
	case l.spares(f):
		p.carry(l, f, to)
	case l.Down, l.MTU != 0 && f.Packet != nil && f.Packet.Longest() > int(l.MTU):
		p.lose(f)
	case l.dice == nil:
		p.carry(l, f, to)
	default:
		for i := range f.Count() {
			l.frame = *f
			if f.Packet != nil {
				l.single.SetPart(f.Packet, i, i+1)
				l.frame.Packet = &l.single
			}
			p.applyFaults(l, &l.frame, to)
		}
	}
}

func (p *Port) applyFaults(l *link, f *Frame, to *Port) {
	happens := func(chance float64) bool { return l.dice.Float64() < chance }
	switch {
	case happens(l.Faults.Loss):
		p.lose(f)
	case happens(l.Faults.Corrupt):
		f.Damage = 1
		if to == nil && p.gateway != nil { // Only there are bits really flipped.
			f.Damage = max(l.dice.Uint32(), 1)
		}
		p.carry(l, f, to)
	case happens(l.Faults.Reorder) && l.held == nil:
		p.markBusy(l)
		l.held = &transit{f.Clone(), to, p.nic.Now() + longestHold}
	default:
		p.carry(l, f, to)
		if happens(l.Faults.Duplicate) {
			p.carry(l, f, to)
		}
		p.releaseHeld(l)
	}
}

func (p *Port) releaseHeld(l *link) {
	if held := l.held; held != nil {
		l.held = nil
		p.carry(l, &held.Frame, held.to)
	}
}

// carry applies a link's rate and latency.
func (p *Port) carry(l *link, f *Frame, to *Port) {
	switch {
	case l.Latency == 0 && l.Rate == 0 && len(l.delayed) == 0:
		p.leave(l, f, to)
	case l.bytes >= 2*MaxQueued:
		p.lose(f)
	default:
		sent := p.nic.Now()
		if l.Rate != 0 {
			sent = max(sent, l.freeAt) + l.timeFor(f.Len()+f.Count()*packetOverhead)
			l.freeAt = sent
		}
		p.markBusy(l)
		l.delayed = append(l.delayed, transit{f.Clone(), to, sent + l.Latency})
		l.bytes += f.Footprint()
	}
}

func (p *Port) leave(l *link, f *Frame, to *Port) {
	switch {
	case l.Down && !l.spares(f):
		p.lose(f)
	case l == &p.uplink:
		p.deliver(f, to)
	default:
		p.enter(&p.uplink, f, to)
	}
}

func (p *Port) markBusy(l *link) {
	if !slices.Contains(p.busy, l) {
		p.busy = append(p.busy, l)
	}
}

// nextDue returns when the link next gives up a frame, or zero if it holds none.
func (l *link) nextDue() time.Duration {
	var due time.Duration
	if l.held != nil {
		due = l.held.due
	}
	if len(l.delayed) > 0 {
		due = Earlier(due, l.delayed[0].due)
	}
	return due
}

// Earlier returns the earlier of two deadlines, where zero stands for none.
func Earlier(a, b time.Duration) time.Duration {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// NextDue returns when Release next has a frame to move on, or zero for never.
func (p *Port) NextDue() time.Duration {
	var due time.Duration
	for _, l := range p.busy {
		due = Earlier(due, l.nextDue())
	}
	return due
}

// Release moves on the frames that are due.
func (p *Port) Release(now time.Duration) {
	for _, l := range p.busy {
		if l.held != nil && l.held.due <= now {
			p.releaseHeld(l)
		}
		for len(l.delayed) > 0 && l.delayed[0].due <= now {
			first := &l.delayed[0]
			l.delayed = l.delayed[1:]
			l.bytes -= first.Footprint()
			p.leave(l, &first.Frame, first.to)
			*first = transit{}
		}
		p.forgetIfPerfect(l)
		if l == &p.uplink && l.isPerfect() {
			p.last = lookup{} // The direct route is open again.
		}
	}
	p.busy = slices.DeleteFunc(p.busy, func(l *link) bool { return l.nextDue() == 0 })
}
