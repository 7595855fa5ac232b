package bench

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
)

// A bareSocket does only what RoCEv2 through a UDP socket cannot avoid, and so shows how fast the
// wire could be on this host. For each packet there is a copy and a CRC at each end. There are no
// headers, keys, queues or timers, and both ends spin.
type bareSocket struct {
	fd      int
	peer    unix.Sockaddr
	memory  []byte
	at      int // The next payload lies here in memory.
	packets []byte
	crc     dma.CRC
	head    [dma.CRCBlock]byte
}

const (
	barePayload = 4096
	barePacket  = 12 + barePayload + 4
	bareGroup   = 15 // So many packets fit in one send.
	bareBurst   = 4  // The receiver acknowledges so many groups at once.
	bareWindow  = 4  // The sender has so many bursts under way.
)

func newBareSocket(tb testing.TB, addr netip.Addr) (*bareSocket, netip.AddrPort) {
	fd := must.Try(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))(tb)
	must.Succeed(tb, errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4*mib),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 4*mib),
		unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 1),
		unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, barePacket),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: addr.As4()})))
	bound, _ := must.Try(unix.Getsockname(fd))(tb).(*unix.SockaddrInet4)
	s := &bareSocket{fd: fd, memory: make([]byte, mib), packets: make([]byte, bareGroup*barePacket)}
	for i := range s.memory {
		s.memory[i] = byte(i)
	}
	return s, netip.AddrPortFrom(addr, uint16(bound.Port))
}

func (s *bareSocket) connect(to netip.AddrPort) {
	s.peer = &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
}

func (s *bareSocket) nextPayload() []byte {
	s.at = (s.at + barePayload) % mib
	return s.memory[s.at:][:barePayload]
}

// receive spins for a datagram, and sleeps only between two rounds. It returns 0 after a long silence.
func (s *bareSocket) receive(b []byte, patience time.Duration) int {
	for start := time.Now(); ; {
		if n, err := unix.Read(s.fd, b); err == nil {
			return n
		}
		if time.Since(start) < time.Millisecond {
			continue
		}
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}, int(patience.Milliseconds())); n == 0 && err == nil {
			return 0
		}
	}
}

// write returns a function that sends at least n MiB, and at most one burst more.
func (s *bareSocket) write(b *testing.B) func(n int) {
	var ack [4]byte
	return func(n int) {
		bursts := (n*mib-1)/(bareBurst*bareGroup*barePayload) + 1
		for i := range bursts + bareWindow {
			if i >= bareWindow && s.receive(ack[:], 10*time.Second) == 0 {
				b.Fatal("a bare burst was lost; is net.core.rmem_max at least 4 MiB?")
			}
			for group := 0; group < bareBurst && i < bursts; group++ {
				for p := s.packets; len(p) > 0; p = p[barePacket:] {
					binary.LittleEndian.PutUint32(p[barePacket-4:], s.crc.Sum(s.head[:], s.nextPayload(), p[12:]))
				}
				must.Succeed(b, unix.Sendto(s.fd, s.packets, 0, s.peer))
			}
		}
	}
}

// serve is the other end of write. It runs until the process ends.
func (s *bareSocket) serve() {
	for groups := 1; ; groups++ {
		for p := s.packets[:s.receive(s.packets, -time.Millisecond)]; len(p) > 0; p = p[barePacket:] {
			if s.crc.Sum(s.head[:], p[12:barePacket-4], nil) != binary.LittleEndian.Uint32(p[barePacket-4:]) {
				panic("a bare packet is damaged")
			}
			copy(s.nextPayload(), p[12:])
		}
		if groups%bareBurst == 0 {
			must.OK(unix.Sendto(s.fd, s.packets[:4], 0, s.peer))
		}
	}
}
