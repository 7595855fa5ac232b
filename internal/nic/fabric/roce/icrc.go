package roce

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"
	"sync"

	"github.com/adverb-rdma/adverb/internal/dma"
)

// A Sealer computes ICRCs: a CRC-32 of a packet and its IP and UDP headers, with
// the fields that routers change set to ones. The zero Sealer is ready, and serves
// one goroutine.
type Sealer struct {
	// head has leadLen zeros, and then the headers. It is kept here, since it would escape from a stack.
	head     [leadLen + 8 + ipv6Len + udpLen + bthLen + dma.CRCBlock]byte
	crc      dma.CRC
	likelyID uint16 // Check tries this IPv4 ID first.
}

const (
	ones    = 0xff
	leadLen = dma.CRCBlock
)

// begin returns the eight bytes of ones that stand for InfiniBand's local header. The first four
// are inverted, in place of the register's first value.
func (s *Sealer) begin() []byte {
	return binary.BigEndian.AppendUint64(s.head[leadLen:leadLen], 1<<32-1)
}

// sum returns the ICRC of a datagram whose headers follow from its route.
func (s *Sealer) sum(r *Route, id uint16, datagram []byte) uint32 {
	return s.finish(s.beginRoute(r, id, len(datagram)), datagram)
}

// beginRoute is begin, and then the masked IP and UDP headers of a datagram of n bytes.
func (s *Sealer) beginRoute(r *Route, id uint16, n int) []byte {
	b := s.begin()
	size := udpLen + n
	if r.IsIPv4() {
		b = append(b, 0x45, ones, byte((ipv4Len+size)>>8), byte(ipv4Len+size))
		b = append(b, byte(id>>8), byte(id), 0x40, 0, ones, protoUDP, ones, ones)
		b = append(append(b, r.Src[12:]...), r.Dst[12:]...)
	} else {
		b = append(b, 0x6f, ones, ones, ones, byte(size>>8), byte(size), protoUDP, ones)
		b = append(append(b, r.Src[:]...), r.Dst[:]...)
	}
	return append(b, byte(r.SrcPort>>8), byte(r.SrcPort), Port>>8, Port&0xff, byte(size>>8), byte(size), ones, ones)
}

// sumOfFrame returns the ICRC of a datagram that came with its IP and UDP headers.
func (s *Sealer) sumOfFrame(headers, datagram []byte) uint32 {
	b := append(s.begin(), headers...)
	if ip := b[len(b)-len(headers):]; len(ip) == ipv4Len+udpLen {
		ip[1] = ones
		ip[8] = ones
		ip[10] = ones
		ip[11] = ones // The traffic class, the TTL and the checksum.
	} else {
		ip[0] = 0x6f
		ip[1] = ones
		ip[2] = ones
		ip[3] = ones
		ip[7] = ones // The class, the label and the hop limit.
	}
	return s.finish(append(b[:len(b)-2], ones, ones), datagram) // The UDP checksum is last.
}

// finish adds a datagram to b, which holds its masked headers.
func (s *Sealer) finish(b, datagram []byte) uint32 {
	body := datagram[:len(datagram)-icrcLen]
	n := bthLen + (len(body)-bthLen)%dma.CRCBlock // That leaves whole blocks.
	return s.sumParts(b, body[:n], body[n:], nil)
}

// sumParts returns the CRC of b, which came from begin, and of the two parts of a datagram. It copies the
// second, unless copyTo is nil.
func (s *Sealer) sumParts(b, start, rest, copyTo []byte) uint32 {
	bth := len(b)
	b = append(b, start...)
	b[bth+4] = ones // Switches change the congestion bits.
	// Package crc32 is fast only on multiples of 16 bytes, from 64 on. Zeros leave a register of zeros as it is.
	shortest := 64
	if len(rest) > 0 {
		shortest = dma.CRCBlock
	}
	zeros := max(-len(b)&15, shortest-len(b))
	return s.crc.Sum(s.head[leadLen-zeros:leadLen+len(b)], rest, copyTo)
}

// Append is p.Append and then Seal, but reads a long payload only once.
func (s *Sealer) Append(b []byte, p *Packet, r *Route, id uint16) []byte {
	start := len(b)
	if len(p.Payload) < 4*dma.CRCBlock || p.pad() != 0 {
		b = p.Append(b)
		s.Seal(r, id, b[start:])
		return b
	}
	size := p.Size()
	b = p.appendTransportHeaders(slices.Grow(b, size))
	payload := len(b)
	b = b[:payload+len(p.Payload)]
	sum := s.sumParts(s.beginRoute(r, id, size), b[start:payload], p.Payload, b[payload:])
	return binary.LittleEndian.AppendUint32(b, sum)
}

// Seal writes the ICRC of a datagram that Append made. id is the one that its
// IPv4 header will have, along with the flag Don't Fragment.
func (s *Sealer) Seal(r *Route, id uint16, datagram []byte) {
	binary.LittleEndian.PutUint32(datagram[len(datagram)-icrcLen:], s.sum(r, id, datagram))
}

// Check verifies a datagram's ICRC. A UDP socket does not show the IPv4 ID, so
// Check finds the ID that would explain the ICRC, and returns it. That leaves 16
// of the 32 bits to catch damage, beside the UDP checksum. IPv6 keeps all 32.
func (s *Sealer) Check(r *Route, datagram []byte) (id uint16, ok bool) {
	if len(datagram) < bthLen+icrcLen || len(datagram) > MaxDatagram {
		return 0, false
	}
	if r.IsIPv4() {
		id = s.likelyID
	}
	diff := s.sum(r, id, datagram) ^ binary.LittleEndian.Uint32(datagram[len(datagram)-icrcLen:])
	if diff != 0 && r.IsIPv4() {
		// A CRC is linear: the ID added itself, times x^8 for each byte from there on.
		const idOffset = 4
		cause := multiply(diff, inversePowers()[ipv4Len-idOffset+udpLen+len(datagram)-icrcLen])
		id ^= bits.ReverseBytes16(uint16(cause))
		diff = cause >> 16
	}
	s.likelyID = 0
	if len(datagram) > 4*dma.CRCBlock { // Long packets mostly come in groups, whose IDs count up.
		s.likelyID = id + 1
	}
	return id, diff == 0
}

// The polynomials below are reflected, as in package crc32: the top bit is x^0.
const one = 1 << 31

// inversePowers holds x^(-8n) at n.
var inversePowers = sync.OnceValue(func() []uint32 {
	powers := make([]uint32, ipv4Len+udpLen+MaxDatagram)
	v := uint32(one)
	for n := range powers {
		powers[n] = v
		for range 8 {
			v = (v^crc32.IEEE*(v>>31))<<1 | v>>31
		}
	}
	return powers
})

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.IEEE*(b&1)
	}
	return product
}
