package wire

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// receiver reads datagrams, each of which may be many packets joined (GRO).
type receiver struct {
	receiveMu sync.Mutex // It guards the rest, and is taken before the device's lock.
	in        []byte
	recv      batch
	checker   roce.Sealer
	packets   []roce.Packet // Each batch uses them again.
	frames    []fabric.Frame
	// expect is how many datagrams to ask for. Asking for more than there are
	// costs a second look at the socket, which delays a lone packet.
	expect  int
	wasRead atomic.Bool // The socket has been read since noteBatch last looked.
	misses  uint        // So many reads in a row found nothing.
}

const (
	slotSize   = 1 << 16
	slots      = 8
	yieldEvery = 64
)

func (l *link) receiveOptions() []option {
	options := []option{{unix.SOL_IP, unix.IP_RECVTOS, 1}, {unix.SOL_IP, unix.IP_RECVTTL, 1}}
	if l.Addr.Is6() {
		// RoCEv2 senders leave the UDP checksum zero, which IPv6 forbids by default.
		options = []option{
			{unix.SOL_UDP, unix.UDP_NO_CHECK6_RX, 1},
			{unix.SOL_IPV6, ipv6FlowInfo, 1},
			{unix.SOL_IPV6, unix.IPV6_RECVHOPLIMIT, 1},
		}
	}
	return append(options, option{unix.SOL_SOCKET, unix.SO_RCVBUF, bufferSize})
}

func (l *link) initReceiver() error {
	if err := setOptions(l.fd, l.receiveOptions()...); err != nil {
		return err
	}
	_ = setOptions(l.fd, option{unix.SOL_UDP, unix.UDP_GRO, 1}) // Without it, datagrams come singly.
	size, err := unix.GetsockoptInt(l.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	l.window = windowOf(size)
	l.in = make([]byte, slots*slotSize)
	l.expect = 1
	return err
}

// windowOf returns how many packets may be under way to a socket whose SO_RCVBUF reads as size.
func windowOf(size int) int {
	// The kernel charges a lone full packet as the allocation that holds it.
	const charge, maxWindow = 8<<10 + 512, 512
	return min(size/charge, maxWindow)
}

func (l *link) Receive(queue bool) []fabric.Frame {
	if queue {
		l.receiveMu.Lock()
	} else if !l.receiveMu.TryLock() {
		return nil
	}
	l.frames = l.frames[:0]
	if len(l.byGID) > 0 {
		l.readWithGroups()
	} else if !l.closed {
		l.readBatch(l.fd, l.gid)
	}
	if len(l.frames) == 0 {
		l.receiveMu.Unlock()
		return nil
	}
	return l.frames
}

func (l *link) Release() { l.receiveMu.Unlock() }

// readBatch reads the socket that is bound to dst, and reports whether it had any datagram.
func (l *link) readBatch(fd int, dst verbs.GID) bool {
	for i := range l.expect {
		l.recv.set(i, l.in[i*slotSize:][:slotSize], len(l.recv.name(i)), len(l.recv.control(i)))
	}
	n, errno := l.recv.call(unix.SYS_RECVMMSG, fd, 0, l.expect)
	if !l.wasRead.Load() {
		l.wasRead.Store(true)
	}
	if errno != 0 {
		l.expect = 1
		l.misses++
		if l.misses%yieldEvery == 0 { // On a busy host, the peer that a poller waits for may need this very CPU.
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
		return false
	}
	sent.Load()
	l.misses = 0
	l.expect = min(2*n, slots)
	l.noteBatch(int(l.recv.headers[0].n))
	for i := range n {
		data := l.in[i*slotSize:][:l.recv.headers[i].n]
		route, size := l.readRoute(i, len(data))
		route.Dst = dst
		if fd != l.fd && route.Src == l.gid { // The NIC's own members had it within the process.
			continue
		}
		for first := true; first || len(data) > 0; first = false { // An empty datagram is counted too.
			datagram := data[:min(size, len(data))]
			l.frames = append(l.frames, l.decode(&route, datagram))
			data = data[len(datagram):]
		}
	}
	return true
}

// readRoute returns the route of message i, which has size bytes, and the size of the
// packets that are joined in it.
func (l *link) readRoute(i, size int) (roce.Route, int) {
	name := l.recv.name(i)
	r := roce.Route{Src: l.gid, Global: true, SrcPort: binary.BigEndian.Uint16(name[2:])}
	if l.Addr.Is4() {
		copy(r.Src[12:], dma.View[unix.RawSockaddrInet4](name).Addr[:])
	} else {
		r.Src = dma.View[unix.RawSockaddrInet6](name).Addr
	}
	control := l.recv.control(i)[:l.recv.headers[i].Controllen]
	for h, value, rest := nextControl(control); h != nil; h, value, rest = nextControl(rest) {
		switch [2]int32{h.Level, h.Type} {
		case [2]int32{unix.SOL_UDP, unix.UDP_GRO}:
			size = max(int(dma.Decode[int32](value)), 1)
		case [2]int32{unix.SOL_IP, unix.IP_TOS}:
			r.TrafficClass = value[0]
		case [2]int32{unix.SOL_IP, unix.IP_TTL}, [2]int32{unix.SOL_IPV6, unix.IPV6_HOPLIMIT}:
			r.HopLimit = uint8(dma.Decode[int32](value))
		case [2]int32{unix.SOL_IPV6, ipv6FlowInfo}:
			info := binary.BigEndian.Uint32(value)
			r.TrafficClass = uint8(info >> 20)
			r.FlowLabel = info & 0xfffff
		}
	}
	return r, size
}

// decode makes the next frame of the batch.
func (l *link) decode(route *roce.Route, datagram []byte) fabric.Frame {
	id, intact := l.checker.Check(route, datagram)
	if l.Capture != nil && (route.Src == l.gid || !l.Capture.HasSender(route.Src)) {
		l.Capture.Datagram(route, id, datagram)
	}
	if len(l.packets) == len(l.frames) { // The batch's earlier frames keep the old array.
		l.packets = make([]roce.Packet, max(2*len(l.packets), slots))
	}
	p := &l.packets[len(l.frames)]
	p.Route = *route
	switch {
	case !intact:
		return fabric.Frame{Damage: 1}
	case p.Parse(datagram) != nil:
		return fabric.Frame{}
	}
	return fabric.Frame{Packet: p}
}
