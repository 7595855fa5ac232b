//go:build linux

package main

import (
	"fmt"
	"math/bits"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

// This file has the part of a script that only a ConnectX can play: windows, multicast, paging,
// DC and raw Ethernet.

// workQueue stands for a WQ, which a script treats as one more type of QP.
const workQueue = verbs.Raw + 1

// extras is the part of a library that serves those. Each touch makes something and destroys it.
type extras interface {
	number(qp int) uint32
	touchWindow()
	touchGroup(qp int, gid verbs.GID, lid uint16)
	// touchPaged registers b or the whole process on demand, and prefetches b.
	touchPaged(b []byte, a verbs.Access, implicit bool)
	touchFlow(qp int, rule verbs.FlowRule)
	// touchRSS has one WQ so many times in its table.
	touchRSS(wq, entries int, config adverb.RSSConfig, rule verbs.FlowRule)
	// registerFrames keeps its MR until destroy.
	registerFrames(b []byte) (lkey uint32)
}

// frameMemory lies at one address in every process, since libmlx5 reads each frame's header.
var frameMemory = func() []byte {
	const at, size = 0x5a5a << (bits.UintSize / 2), 1 << 16
	p := must.Get(unix.MmapPtr(-1, 0, unsafe.Add(nil, at), size, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_FIXED_NOREPLACE))
	return unsafe.Slice((*byte)(p), size)
}()

// hasExtras reports whether the script is one of the half that has them.
func (s *script) hasExtras() bool { return !s.plain && s.seed%2 == 1 }

// firstTypes returns the QPs that come before those of setUpExtras. A script has only four QPs
// that send, because the libraries share out doorbells differently among more.
func (s *script) firstTypes() []verbs.QPType {
	if s.hasExtras() {
		return []verbs.QPType{[...]verbs.QPType{verbs.RC, verbs.UC}[s.seed/2%2], verbs.UD}
	}
	return []verbs.QPType{verbs.RC, verbs.UC, verbs.UD, verbs.RC}
}

func (s *script) setUpExtras(c *connectX) {
	const ud = 1
	s.lib.touchWindow()
	s.lib.touchGroup(ud, verbs.GID{0xff, 0x12, 15: byte(s.Uint32())}, uint16(0xc000+s.IntN(0x3fff)))
	paged := verbs.OnDemand | [...]verbs.Access{0, verbs.LocalWrite | s.access()}[s.IntN(2)]
	s.lib.touchPaged(frameMemory[s.IntN(4096):][:s.size(1<<15)], paged, s.oneIn(2))
	s.lib.register(dma.AllocPages(4096), verbs.WindowBind)
	s.commands()

	s.addUnconnected(c, verbs.DCI)
	if s.cq.Timestamps != adverb.WallClock || !c.cq.realTime { // adverb refuses a target such stamps.
		s.addUnconnected(c, verbs.DCT)
	}
	if s.infiniBand || c.qps[0].userIndex == noUserIndex {
		return
	}
	for i := range frameMemory {
		frameMemory[i] = byte(s.Uint32())
	}
	s.frameKey = s.lib.registerFrames(frameMemory)
	c.frameKey = s.frameKey
	raw, wq := s.addUnconnected(c, verbs.Raw), s.addUnconnected(c, workQueue)
	for range 8 {
		s.lib.touchFlow(raw, s.flowRule())
	}
	config := adverb.RSSConfig{Hash: [...]verbs.HashFields{verbs.HashIPv4, verbs.HashIPv6}[s.IntN(2)] |
		[...]verbs.HashFields{0, verbs.HashTCP, verbs.HashUDP}[s.IntN(3)]}
	copy(config.Key[:], frameMemory)
	s.lib.touchRSS(wq, 1<<s.IntN(5), config, s.flowRule())
	s.commands()
}

// addUnconnected adds a queue that is ready once it is made, and returns its place.
func (s *script) addUnconnected(c *connectX, kind verbs.QPType) int {
	q := &scriptQP{QPConfig: s.qpConfig(kind), usesSRQ: kind == verbs.DCT}
	if kind == verbs.DCI || kind == verbs.DCT {
		a := s.connection()
		q.DC.Options = adverb.ConnectOptions{
			MTU: a.MTU, Timeout: 4096 * time.Nanosecond << dcTimeoutCode, RNRDelay: rnrDelays[dcRNRCode] * 10 * time.Microsecond,
			Retries: a.Retries, RNRRetries: a.RNRRetries, MaxReads: 1 + a.MaxReads,
			SL: a.Path.SL, TrafficClass: a.Path.TrafficClass, HopLimit: 1 + a.Path.HopLimit%255, FlowLabel: a.Path.FlowLabel,
		}
	}
	switch kind {
	case verbs.DCT:
		q.SendDepth = 0
		q.DC.Key = s.Uint64() | 1
	case verbs.DCI:
		if c.qps[0].userIndex != noUserIndex { // The old kernel has no streams.
			q.DC.Streams = [...]int{0, 2, 16}[s.IntN(3)]
		}
	case workQueue:
		q.SendDepth = 0
	}
	if kind != verbs.DCT {
		q.Access = 0
	}
	s.addQP(q)
	s.commands("sq_psn")
	i := len(s.qps) - 1
	q.num = s.lib.number(i)
	c.qps[i].num = q.num
	c.qps[i].kind = kind
	return i
}

// The timers of every DC QP have these codes.
const dcTimeoutCode, dcRNRCode = 17, 9

func (c chooser) flowRule() verbs.FlowRule {
	if c.oneIn(5) {
		return verbs.FlowRule{Kind: verbs.FlowKind(1 + c.IntN(3))}
	}
	maybe := func(n uint32) uint32 { return uint32(c.IntN(2)) * c.Uint32N(n) }
	r := verbs.FlowRule{Priority: c.IntN(16), Take: c.oneIn(2), VLAN: uint16(maybe(4096)), Tag: maybe(1 << 24)}
	r.Drop = r.Tag == 0 && c.oneIn(2)
	for _, mac := range []*[6]byte{&r.DstMAC, &r.SrcMAC} {
		if c.oneIn(2) {
			*mac = [6]byte(c.bytes(6))
		}
	}
	size := [...]int{4, 16}[c.IntN(2)]
	for _, p := range []*netip.Prefix{&r.Src, &r.Dst} {
		if addr, _ := netip.AddrFromSlice(c.bytes(size)); c.oneIn(2) {
			*p = netip.PrefixFrom(addr, c.IntN(8*size+1))
		}
	}
	if c.oneIn(2) {
		r.EtherType = map[int]uint16{4: 0x0800, 16: 0x86dd}[size]
	}
	switch c.IntN(4) {
	case 0, 1:
		r.Protocol = [...]uint8{6, 17}[c.IntN(2)]
		r.SrcPort = uint16(maybe(1 << 16))
		r.DstPort = uint16(maybe(1 << 16))
	case 2:
		if r.EtherType != 0 {
			r.Protocol = uint8(18 + c.IntN(200))
		}
	}
	return r
}

func (c chooser) bytes(n int) []byte { return repeat(n, func() byte { return byte(c.Uint32()) }) }

// extraWR turns some of the requests that sendWR has made into those of the extras.
func (c chooser) extraWR(q *adverb.QPConfig, wr *sendWR) {
	switch {
	case q.Type == verbs.Raw:
		c.frame(q, wr)
	case q.Type == verbs.DCI:
		wr.dcKey = c.Uint64()
		wr.Stream = uint16(c.IntN(max(q.DC.Streams, 1)))
		if len(wr.More) >= q.MaxSGE { // ibv_wr_complete would drop the whole list.
			wr.More = nil
		}
	case q.Windows && c.oneIn(4):
		key := c.Uint32()
		piece := verbs.SGE{Addr: c.Uint64(), Len: uint32(c.size(1<<31 - 1)), LKey: c.Uint32()}
		bind := provider.NewBind(key, key^(1+c.Uint32N(255)), piece, c.access()|verbs.Access(c.IntN(2))*verbs.ZeroBased)
		bind.ID = wr.ID
		bind.Flags = wr.Flags
		wr.SendWR = bind
	case q.Windows && c.oneIn(3):
		wr.SendWR = verbs.SendWR{ID: wr.ID, Op: verbs.OpLocalInvalidate, Flags: wr.Flags, Imm: wr.Imm}
	case q.Type == verbs.RC && wr.Op == verbs.OpSendImm && c.oneIn(2):
		wr.Op = verbs.OpSendInvalidate
	}
}

// frame has its header in one piece, in several, or inline.
func (c chooser) frame(q *adverb.QPConfig, wr *sendWR) {
	const header = 18
	wr.SendWR = verbs.SendWR{ID: wr.ID, Op: verbs.OpSend, Flags: verbs.SendFlags(c.IntN(16)), Imm: wr.Imm}
	if q.MaxInline >= header && c.oneIn(3) {
		wr.Inline = c.bytes(header - 1 + c.size(q.MaxInline-header+1))
		return
	}
	total := 0
	list := repeat(c.size(q.MaxSGE), func() verbs.SGE {
		n := [...]int{c.IntN(8), header, c.size(2000)}[c.IntN(3)]
		total += n
		return verbs.SGE{Addr: dma.AddrOf(frameMemory[c.IntN(1<<15):]), Len: uint32(n), LKey: c.frameKey}
	})
	list[len(list)-1].Len += uint32(max(header-total, 0))
	wr.Buf = list[0]
	wr.More = list[1:]
}

// describeFrame gives what the two libraries both report of a frame that has arrived. libmlx5 has
// its tag in place of the QP's number, and looks at the checksums only for a QP.
func (s *script) describeFrame(c *completion, q *scriptQP) string {
	tag := c.imm
	if _, ours := s.lib.(*adverbLibrary); !ours {
		tag = c.qpn
		c.qpn = q.num
	}
	return fmt.Sprintf(" tag=%#x checksum=%t", tag, c.checksumOK && q.Type == verbs.Raw)
}
