package roce

import (
	"encoding/binary"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/ether"
	"github.com/adverb-rdma/adverb/verbs"
)

// Sizes of the headers.
const (
	ipv4Len    = 20
	ipv6Len    = 40
	udpLen     = 8
	bthLen     = 12
	dethLen    = 8
	xrcethLen  = 4
	sessionLen = 24
	rethLen    = 16
	aethLen    = 4
	atomicLen  = 28
	immLen     = 4
	icrcLen    = 4
)

// What follows a network header.
const (
	protoUDP = 17
	protoBTH = 0x1b
)

// IsIPv4 reports whether the route is RoCEv2 over IPv4.
func (r *Route) IsIPv4() bool { return r.DLID == 0 && [12]byte(r.Dst[:12]) == [12]byte{10: 0xff, 0xff} }

// PutGRH writes what a card puts at the start of a datagram's receive buffer,
// and returns the part of b that it wrote: an IPv4 header takes only the last
// half, and a local InfiniBand packet has no header.
func (p *Packet) PutGRH(b *[verbs.GRHLen]byte) []byte {
	n := p.Size()
	switch {
	case !p.Global:
		return nil
	case p.DLID != 0:
		return p.putIPv6(b[:], protoBTH, n)
	case p.IsIPv4():
		return p.putIPv4(b[verbs.GRHLen-ipv4Len:], 0, udpLen+n)
	}
	return p.putIPv6(b[:], protoUDP, udpLen+n)
}

func (r *Route) putIPv4(b []byte, id uint16, payload int) []byte {
	const dontFragment = 0x4000
	b = b[:ipv4Len]
	clear(b)
	b[0] = 0x45 // The version is 4, and the header has five words.
	b[1] = r.TrafficClass
	b[8] = r.HopLimit
	b[9] = protoUDP
	binary.BigEndian.PutUint16(b[2:], uint16(ipv4Len+payload))
	binary.BigEndian.PutUint16(b[4:], id)
	binary.BigEndian.PutUint16(b[6:], dontFragment)
	copy(b[12:], r.Src[12:])
	copy(b[16:], r.Dst[12:])
	binary.BigEndian.PutUint16(b[10:], ^ether.Sum(0, b))
	return b
}

func (r *Route) putIPv6(b []byte, next uint8, payload int) []byte {
	b = b[:ipv6Len]
	binary.BigEndian.PutUint32(b, 6<<28|uint32(r.TrafficClass)<<20|r.FlowLabel&0xfffff)
	binary.BigEndian.PutUint16(b[4:], uint16(payload))
	b[6] = next
	b[7] = r.HopLimit
	copy(b[8:], r.Src[:])
	copy(b[24:], r.Dst[:])
	return b
}

// SourcePort returns the UDP source port of a connection. As in Linux's rdma_get_udp_sport,
// one with no flow label gets a label from the two QP numbers, the same at both ends.
func SourcePort(label, qpn, peerQPN uint32) uint16 {
	if label == 0 {
		v := uint64(qpn) * uint64(peerQPN)
		v ^= v >> 20
		label = uint32(v^v>>40) & 0xfffff
	}
	return verbs.FlowLabelPort(label)
}

// IsGroup reports whether a GID is a multicast address, as rdma_is_multicast_addr does.
func IsGroup(g verbs.GID) bool { return g[0] == 0xff || g[12]>>4 == 0xe && g.Addr().Is4() }

// MAC returns the Ethernet address that the NIC gives the owner of a GID. That of a group is
// the one of RFC 1112 or RFC 2464.
func MAC(g verbs.GID) [6]byte {
	switch {
	case !IsGroup(g):
		return [6]byte{0x02, g[11], g[12], g[13], g[14], g[15]}
	case g[0] == 0xff:
		return [6]byte{0x33, 0x33, g[12], g[13], g[14], g[15]}
	}
	return [6]byte{0x01, 0x00, 0x5e, g[13] & 0x7f, g[14], g[15]}
}
