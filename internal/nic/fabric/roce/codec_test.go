package roce

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
	"github.com/adverb-rdma/adverb/verbs"
)

// captured is a packet that Linux sent.
type captured struct {
	route    Route
	id       uint16
	datagram []byte
	frame    []byte
}

func readCaptures(tb testing.TB, pattern string) []captured {
	tb.Helper()
	paths, _ := filepath.Glob("testdata/" + pattern + ".pcap")
	var all []captured
	for _, path := range paths {
		for _, frame := range testenv.Frames(tb, path) {
			all = append(all, decodeFrame(frame))
		}
	}
	return all
}

const ethernetLen = 14

func decodeFrame(frame []byte) captured {
	gid := func(b []byte) verbs.GID {
		addr, _ := netip.AddrFromSlice(b)
		return verbs.GIDFromAddr(addr)
	}
	c, ip := captured{frame: frame}, frame[ethernetLen:]
	var udp []byte
	if ip[0]>>4 == 4 {
		c.route = Route{Src: gid(ip[12:16]), Dst: gid(ip[16:20]), TrafficClass: ip[1], HopLimit: ip[8]}
		c.id, udp = binary.BigEndian.Uint16(ip[4:]), ip[ipv4Len:]
	} else {
		first := binary.BigEndian.Uint32(ip)
		c.route = Route{Src: gid(ip[8:24]), Dst: gid(ip[24:40]), TrafficClass: uint8(first >> 20), FlowLabel: first & 0xfffff, HopLimit: ip[7]}
		udp = ip[ipv6Len:]
	}
	c.route.SrcPort, c.route.Global = binary.BigEndian.Uint16(udp), true
	c.datagram = udp[udpLen:binary.BigEndian.Uint16(udp[4:])]
	return c
}

// Linux leaves the UDP checksum out, so tshark judges that, in package wiretest.
func TestFramesHaveTheHeadersThatLinuxSends(t *testing.T) {
	const macsLen = 12
	for i, c := range readCaptures(t, "*") {
		got := c.route.AppendFrame(nil, c.id, c.datagram)
		clear(got[len(got)-len(c.datagram)-2:][:2])
		if !bytes.Equal(got[macsLen:], c.frame[macsLen:]) {
			t.Errorf("packet %d:\n got %x\nwant %x", i, got, c.frame)
		}
	}
}

func TestLinuxPacketsAreWrittenBackByteForByte(t *testing.T) {
	all := readCaptures(t, "*")
	if len(all) != 108 {
		t.Fatalf("read %d packets, want 108", len(all))
	}
	var s Sealer
	for i, c := range all {
		if id, ok := s.Check(&c.route, c.datagram); !ok || id != c.id {
			t.Errorf("packet %d: Check gives ID %#x, %v; its header has %#x", i, id, ok, c.id)
		}
		var p Packet
		if err := p.Parse(c.datagram); err != nil {
			t.Fatalf("packet %d: %v", i, err)
		}
		got := p.Append(nil)
		got[1] ^= migReqBit // Cards set it, and rxe does not.
		s.Seal(&c.route, c.id, got)
		if !bytes.Equal(got, c.datagram) || p.Size() != len(got) {
			t.Errorf("packet %d of size %d:\n got %x\nwant %x", i, p.Size(), got, c.datagram)
		}
	}
}

// A codec could swap two fields both ways and still write back what it read.
func TestFieldsAreThoseThatWereSent(t *testing.T) {
	parse := func(name string, i int) (p Packet) {
		if err := p.Parse(readCaptures(t, name)[i].datagram); err != nil {
			t.Fatal(err)
		}
		return p
	}
	const old = 0x1122334455667788
	for what, ok := range map[string]func() bool{
		"first of a send": func() bool {
			p := parse("rc-send", 0)
			return p.Kind == Send && p.First && !p.Last && p.PSN == 0x100 && len(p.Payload) == 1024 && p.Payload[252] == 1
		},
		"padded last": func() bool { p := parse("rc-send", 2); return p.Last && p.AckReq && len(p.Payload) == 3001-2048 },
		"write":       func() bool { p := parse("rc-write-imm", 0); return p.Kind == Write && p.Length == 3001 },
		"immediate":   func() bool { p := parse("rc-write-imm", 2); return p.HasImm && p.Imm == 0x01020304 },
		"add":         func() bool { p := parse("rc-atomic", 0); return p.Kind == FetchAdd && p.Value == 1 },
		"old value":   func() bool { p := parse("rc-atomic", 1); return p.Kind == AtomicAck && p.Value == old },
		"swap":        func() bool { p := parse("rc-atomic", 2); return p.Compare == old+1 && p.Value == 42 },
		"datagram":    func() bool { p := parse("ud-send", 0); return p.Service == verbs.UD && p.QKey == verbs.DefaultQKey },
		"unreliable":  func() bool { return parse("uc", 0).Service == verbs.UC },
		"RNR":         func() bool { return parse("rc-rnr-nak", 1).Syndrome == SyndromeRNR|28 },
		"access":      func() bool { return parse("rc-access-nak", 1).Syndrome == NakAccess },
	} {
		if !ok() {
			t.Errorf("%s is misread", what)
		}
	}
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	var s Sealer
	for _, c := range slices.Concat(readCaptures(t, "rc-read"), readCaptures(t, "rc-ipv6")[2:5]) {
		for bit := range 8 * len(c.datagram) {
			c.datagram[bit/8] ^= 1 << (bit % 8)
			const congestionByte = 4 // which routers may change
			if _, ok := s.Check(&c.route, c.datagram); ok != (bit/8 == congestionByte) {
				t.Fatalf("with bit %d of %d bytes flipped, Check says %v", bit, len(c.datagram), ok)
			}
			c.datagram[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestBurstSplitsIntoPackets(t *testing.T) {
	burst := Packet{Kind: Write, First: true, Last: true, HasImm: true, AckReq: true, PSN: PSNMask, Payload: make([]byte, 600), MTU: 256}
	var opcodes []uint8
	var psns []uint32
	var sizes []int
	for i := range burst.Count() {
		var p Packet
		p.SetPart(&burst, i, i+1)
		opcodes, psns, sizes = append(opcodes, p.opcode()), append(psns, p.PSN), append(sizes, len(p.Payload))
	}
	if !slices.Equal(opcodes, []uint8{6, 7, 9}) || !slices.Equal(psns, []uint32{PSNMask, 0, 1}) || !slices.Equal(sizes, []int{256, 256, 88}) {
		t.Errorf("opcodes %v, PSNs %v, sizes %v", opcodes, psns, sizes)
	}
}

func TestPacketsOfAnUnknownTypePassForNoOther(t *testing.T) {
	for service := range 256 {
		sent := Packet{Service: verbs.QPType(service), Kind: Send, First: true, Last: true}
		var got Packet
		err := got.Parse(sent.Append(nil))
		known := slices.Contains([]verbs.QPType{verbs.RC, verbs.UC, verbs.UD, XRC, DC}, sent.Service)
		if known != (err == nil) || known && got.Service != sent.Service {
			t.Errorf("a send of %v came back as one of %v, with error %v", sent.Service, got.Service, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range readCaptures(f, "*") {
		f.Add(c.datagram[:min(len(c.datagram), 64)])
	}
	f.Fuzz(func(t *testing.T, datagram []byte) {
		var s Sealer
		route := Route{Dst: verbs.GIDFromAddr(netip.MustParseAddr("192.0.2.1"))}
		s.Check(&route, datagram)
		var p, again Packet
		if p.Parse(datagram) != nil {
			return
		}
		b := p.Append(nil)
		s.Seal(&route, 7, b)
		if id, ok := s.Check(&route, b); !ok || id != 7 {
			t.Fatalf("Check gives ID %d, %v for a sealed packet", id, ok)
		}
		if err := again.Parse(b); err != nil || !bytes.Equal(again.Append(nil), p.Append(nil)) || len(b) > len(datagram) {
			t.Fatalf("%x is read as %+v, written as %x and read as %+v, %v", datagram, p, b, again, err)
		}
	})
}
