package wire

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
)

// sender passes the queued packets to the kernel.
type sender struct {
	sendMu   sync.Mutex // It keeps packets in order, and guards the rest.
	sending  backlog
	resealer roce.Sealer
	send     batch
}

// sent orders every send before every later receive, for the race detector: it
// cannot see that through the kernel when both NICs are in one process.
var sent atomic.Uint32

func (l *link) Flush() bool {
	if !l.pending.Load() {
		return false
	}
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	l.flushLocked()
	return true
}

func (l *link) flushLocked() {
	l.sending = l.swap(l.sending)
	if l.closed {
		return
	}
	sent.Add(1)
	l.noteBatch(l.sending.reliable)
	groups := l.sending.groups
	for len(groups) > 0 {
		first, n := &groups[0], 1
		for n < min(len(groups), batchLen) && groups[n].flow == first.flow && groups[n].start-first.start <= batchBytes {
			n++
		}
		l.sendFrom(first.flow, groups[:n])
		groups = groups[n:]
	}
	l.sending = l.giveBack(l.sending)
}

// sendFrom sends a batch from the socket of its flow.
func (l *link) sendFrom(f *flow, groups []group) {
	fd := l.socketOf(f)
	for i := range groups {
		g := &groups[i]
		if f != nil && fd == l.fd {
			g.route.SrcPort = roce.Port
			l.reseal(g)
		}
		if g.damage != 0 { // Such a group has one packet.
			bit := int(g.damage) % (8 * g.size)
			l.sending.bytes[g.start+bit/8] ^= 1 << (bit % 8)
		}
	}
	l.sendBatch(fd, groups)
	if f != nil && !f.kept {
		l.closeFlow(f)
	}
}

// reseal follows a change of the source port or of the IPv4 IDs, which the ICRC covers.
func (l *link) reseal(g *group) {
	for id := range g.count {
		l.resealer.Seal(&g.route, uint16(id), l.sending.packet(g, id))
	}
}

func (l *link) sendBatch(fd int, groups []group) {
	for i := range groups {
		l.describe(i, &groups[i])
	}
	for i := 0; i < len(groups); i++ {
		n, errno := l.send.call(unix.SYS_SENDMMSG, fd, i, len(groups))
		switch g := &groups[i]; {
		case errno == 0:
			l.record(groups[i : i+n])
			i += n - 1
		case g.count > 1 && (errno == unix.EIO || errno == unix.EINVAL):
			// The device or the path cannot segment, unless it takes no packet at all.
			if l.sendSingly(fd, i, g) {
				l.gso.Store(false)
			}
		default: // The buffer is full, or there is no route, or a firewall. On a network that is loss.
			l.lost.Add(uint64(g.count))
		}
	}
}

// sendSingly sends g a packet at a time, as message i of the batch, and reports whether any left.
func (l *link) sendSingly(fd, i int, g *group) (left bool) {
	for start := g.start; start < g.end; start += g.size {
		one := [1]group{{route: g.route, start: start, end: min(start+g.size, g.end), size: g.size, count: 1}}
		l.reseal(&one[0])
		l.describe(i, &one[0])
		if _, errno := l.send.call(unix.SYS_SENDMMSG, fd, i, i+1); errno != 0 {
			l.lost.Add(1)
			continue
		}
		l.record(one[:])
		left = true
	}
	return left
}

// describe makes message i of the batch send g.
func (l *link) describe(i int, g *group) {
	r, name, control := &g.route, l.send.name(i), l.send.control(i)[:0]
	if l.Addr.Is4() {
		*dma.View[unix.RawSockaddrInet4](name) = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: [4]byte(r.Dst[12:])}
		name = name[:unix.SizeofSockaddrInet4]
		control = appendInt(control, unix.SOL_IP, unix.IP_TTL, uint32(r.HopLimit))
		if r.TrafficClass != 0 {
			control = appendInt(control, unix.SOL_IP, unix.IP_TOS, uint32(r.TrafficClass))
		}
	} else {
		to := unix.RawSockaddrInet6{Family: unix.AF_INET6, Addr: r.Dst, Scope_id: uint32(l.iface.Index)}
		*dma.View[unix.RawSockaddrInet6](name) = to
		control = appendInt(control, unix.SOL_IPV6, unix.IPV6_HOPLIMIT, uint32(r.HopLimit))
		control = appendInt(control, unix.SOL_IPV6, unix.IPV6_TCLASS, uint32(r.TrafficClass))
		if r.FlowLabel != 0 {
			var label [4]byte
			binary.BigEndian.PutUint32(label[:], r.FlowLabel)
			control = appendControl(control, unix.SOL_IPV6, ipv6FlowInfo, label[:])
		}
	}
	binary.BigEndian.PutUint16(name[2:], roce.Port)
	if g.count > 1 {
		size := uint16(g.size)
		control = appendControl(control, unix.SOL_UDP, unix.UDP_SEGMENT, dma.BytesOf(&size))
	}
	l.send.set(i, l.sending.bytes[g.start:g.end], len(name), len(control))
}

func (l *link) record(groups []group) {
	if l.Capture == nil {
		return
	}
	for i := range groups {
		for id := range groups[i].count {
			l.Capture.Datagram(&groups[i].route, uint16(id), l.sending.packet(&groups[i], id))
		}
	}
}
