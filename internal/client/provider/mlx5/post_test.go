package mlx5

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/abi/route"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

var (
	bufA   = verbs.SGE{Addr: 0x1122334455667788, Len: 0x100, LKey: 0xaabbccdd}
	bufB   = verbs.SGE{Addr: 0xb0, Len: 8, LKey: 0xb1}
	remote = verbs.RemoteBuf{Addr: 0xf1f2f3f4f5f6f7f8, RKey: 0xe1e2e3e4}
)

const (
	hexA      = "00000100 aabbccdd 11223344 55667788 "
	hexB      = "00000008 000000b1 00000000 000000b0 "
	hexRemote = "f1f2f3f4 f5f6f7f8 e1e2e3e4 00000000 "
	hexEnd    = "00000000 00000100 00000000 00000000 "
)

func TestSendBytes(t *testing.T) {
	for name, c := range map[string]struct {
		wr   verbs.SendWR
		want string
	}{
		"send":       {verbs.SendWR{Op: verbs.OpSend, Buf: bufA, Imm: 5}, "0000000a 12345602 00000008 00000000" + hexA},
		"empty send": {verbs.SendWR{Op: verbs.OpSend, Flags: verbs.Unsignaled}, "0000000a 12345601 00000000 00000000"},
		"flags and immediate": {
			verbs.SendWR{Op: verbs.OpSendImm, Buf: bufA, Imm: 0x01020304, Flags: verbs.Solicited | verbs.Fence},
			"0000000b 12345602 0000008a 01020304" + hexA,
		},
		"empty pieces are left out": {
			verbs.SendWR{Op: verbs.OpSend, More: []verbs.SGE{bufA, {Addr: 1}, bufB}}, "0000000a 12345603 00000008 00000000" + hexA + hexB,
		},
		"write":                {verbs.SendWR{Op: verbs.OpWrite, Buf: bufA, Remote: remote}, "00000008 12345603 00000008 00000000" + hexRemote + hexA},
		"write with immediate": {verbs.SendWR{Op: verbs.OpWriteImm, Remote: remote, Imm: 7}, "00000009 12345602 00000008 00000007" + hexRemote},
		"read":                 {verbs.SendWR{Op: verbs.OpRead, Buf: bufA, Remote: remote}, "00000010 12345603 00000008 00000000" + hexRemote + hexA},
		"compare-and-swap": {
			verbs.SendWR{Op: verbs.OpCompareSwap, Buf: bufB, Remote: remote, Compare: 1, Value: 2},
			"00000011 12345604 00000008 00000000" + hexRemote + "00000000 00000002 00000000 00000001" + hexB,
		},
		"fetch-and-add": {
			verbs.SendWR{Op: verbs.OpFetchAdd, Buf: bufB, Remote: remote, Compare: 1, Value: 2},
			"00000012 12345604 00000008 00000000" + hexRemote + "00000000 00000002 ffffffff ffffffff" + hexB, // the second operand is left alone
		},
		"inline that fills a segment": {
			verbs.SendWR{Op: verbs.OpSend, Inline: []byte("abcdefghijkl")}, "0000000a 12345602 00000008 00000000 8000000c 61626364 65666768 696a6b6c",
		},
		"inline of one byte more": {
			verbs.SendWR{Op: verbs.OpSend, Inline: []byte("abcdefghijklm")}, "0000000a 12345603 00000008 00000000 8000000d 61626364 65666768 696a6b6c 6d",
		},
	} {
		r := newRig(t, rigConfig{})
		copy(r.sq.bytes, bytes.Repeat([]byte{0xff}, 2*blockSize)) // what an earlier lap left
		r.send(t, c.wr)
		wantBytes(t, name, r.sq.bytes, c.want)
		wantBytes(t, name+": record", dma.BytesOf(r.record.words), "00000000 00000001")
	}
}

func TestDatagramBytes(t *testing.T) {
	attr := verbs.AHAttr{
		GID: verbs.GIDFromAddr(netip.MustParseAddr("10.0.0.2")), LID: 0x4455, SL: 5, PathBits: 3, TrafficClass: 0x68, HopLimit: 64, FlowLabel: 0x12345,
	}
	const gid = "00000000 00000000 0000ffff 0a000002"
	for name, c := range map[string]struct {
		path uverbs.Path
		want string
	}{
		"RoCEv2": {
			uverbs.Path{AHAttr: attr, Link: verbs.LinkEthernet, Global: true, From: verbs.GIDEntry{Index: 3, Type: verbs.GIDTypeRoCEv2}},
			"0a00e341 00000000 010203040506 6840 00312345" + gid,
		},
		"RoCEv1": {
			uverbs.Path{AHAttr: attr, Link: verbs.LinkEthernet, Global: true, From: verbs.GIDEntry{Index: 2, Type: verbs.GIDTypeRoCEv1}},
			"0a000000 00000000 010203040506 6840 00212345" + gid,
		},
		"InfiniBand, global": {
			uverbs.Path{AHAttr: attr, Link: verbs.LinkInfiniBand, Global: true}, "05034455 00000000 000000000000 6840 40012345" + gid,
		},
		"InfiniBand, local": {uverbs.Path{AHAttr: attr, Link: verbs.LinkInfiniBand}, "05034455" + strings.Repeat("00", 32)},
	} {
		var v route.Vector
		encodeVector(&v, &c.path, [6]byte{1, 2, 3, 4, 5, 6})
		r := newRig(t, rigConfig{kind: verbs.UD})
		r.send(t, verbs.SendWR{Op: verbs.OpSend, Buf: bufA, Dest: provider.NewDest(&v, 0x777, 0x11112222)})
		wantBytes(t, name, r.sq.bytes, "0000000a 12345605 00000008 00000000 11112222 00000000 80000777"+c.want+hexA)
	}
}

// Requests of every size cross the ring's end and the counter's, and BlueFlame
// carries each whole, to alternate halves of the register.
func TestSendsWrap(t *testing.T) {
	r := newRig(t, rigConfig{caps: uverbs.QPCaps{SendDepth: 2, RecvDepth: 1, MaxSGE: 1, MaxInline: 200}})
	rng := rand.NewChaCha8([32]byte{})
	block, wrapped := 0, 0
	for id := 0; block < 1<<16+100; id++ {
		data := make([]byte, 1+id%200)
		_, _ = rng.Read(data)
		r.rung = r.rung[:0]
		r.send(t, verbs.SendWR{ID: uint64(id), Op: verbs.OpSend, Inline: data})

		segments := 1 + (4+len(data)+15)/16
		want := binary.BigEndian.AppendUint32(nil, uint32(block&0xffff)<<8|abi.MLX5_OPCODE_SEND)
		want = append(want, 0x12, 0x34, 0x56, byte(segments), 0, 0, 0, 8, 0, 0, 0, 0, 0x80, 0, 0, byte(len(data)))
		want = append(want, data...)
		start := block * blockSize % len(r.sq.bytes)
		half := abi.MLX5_BF_OFFSET + id%2*testBFSize/2
		if start+len(want) > len(r.sq.bytes) {
			wrapped++
		}
		if ring := slices.Concat(r.sq.bytes[start:], r.sq.bytes); !bytes.HasPrefix(ring, want) {
			t.Fatalf("request %d in the ring:\n got %x\nwant %x", id, ring[:len(want)], want)
		}
		if !bytes.HasPrefix(r.uar.Bytes[half:], want) || !slices.Equal(r.rung, []int{half}) {
			t.Fatalf("request %d was rung at %#x, want %#x:\n got %x\nwant %x", id, r.rung, half, r.uar.Bytes[half:][:len(want)], want)
		}
		r.complete(abi.MLX5_CQE_REQ, testQPN, uint16(block))
		block += (segments + 3) / 4
		if got := r.ids(); !slices.Equal(got, []uint64{uint64(id)}) || mellanox.BE32(*r.sq.record) != uint32(block&0xffff) {
			t.Fatalf("request %d completed as %v, with the record at %d for block %d", id, got, mellanox.BE32(*r.sq.record), block)
		}
	}
	if wrapped == 0 {
		t.Error("no request crossed the ring's end")
	}
}

func TestDoorbellNamesTheLastGoodRequest(t *testing.T) {
	r := newRig(t, rigConfig{})
	good := verbs.SendWR{Op: verbs.OpSend, Buf: bufA}
	n, err := r.PostSend([]verbs.SendWR{good, good, {Op: verbs.OpSend, Inline: make([]byte, 1000)}, good})
	if n != 2 || !errors.Is(err, verbs.ErrInlineTooLong) || len(r.rung) != 1 {
		t.Fatalf("PostSend = %d, %v, with %d doorbells", n, err, len(r.rung))
	}
	wantBytes(t, "doorbell", r.uar.Bytes[abi.MLX5_BF_OFFSET:], "0000010a 12345602 00000000 00000000")
	wantBytes(t, "record", dma.BytesOf(r.record.words), "00000000 00000002")

	if n, err := r.PostSend([]verbs.SendWR{{}}); n != 0 || err == nil || len(r.rung) != 1 {
		t.Errorf("a bad first request gave %d, %v, and %d doorbells in all", n, err, len(r.rung))
	}
	if n, err := r.PostSend([]verbs.SendWR{good, good, good}); n != 2 || !errors.Is(err, verbs.ErrQueueFull) {
		t.Errorf("with room for 2, PostSend = %d, %v", n, err)
	}
}

func TestRecvBytes(t *testing.T) {
	r := newRig(t, rigConfig{})
	r.recv(t, verbs.RecvWR{Buf: bufA}, verbs.RecvWR{Buf: bufB, More: []verbs.SGE{{}, bufA}}, verbs.RecvWR{})
	wantBytes(t, "ring", r.buf.Bytes, hexA+hexEnd+hexB+hexA+hexEnd)
	wantBytes(t, "record", dma.BytesOf(r.record.words), "00000003 00000000")
	if n, err := r.PostRecv([]verbs.RecvWR{{More: []verbs.SGE{bufA, bufA, bufA}}}); n != 0 || !errors.Is(err, verbs.ErrTooManySGEs) {
		t.Errorf("three pieces gave %d, %v", n, err)
	}
	if n, err := r.PostRecv(make([]verbs.RecvWR, 2)); n != 1 || !errors.Is(err, verbs.ErrQueueFull) {
		t.Errorf("with room for 1, PostRecv = %d, %v", n, err)
	}
}

// The test follows the links as a card does, and completes receives in any order.
func TestSRQSlotsAreReusedInAnyOrder(t *testing.T) {
	const depth = 7
	r := newRig(t, rigConfig{srqDepth: depth})
	rng := rand.New(rand.NewPCG(3, 4))
	var slot, fetched uint16
	var posted uint64
	held := make(map[uint64]uint16) // by the card: ID to slot
	for posted < 1<<16+100 {
		for {
			n, err := r.srq.PostRecv([]verbs.RecvWR{{ID: posted, Buf: verbs.SGE{Addr: posted, Len: 1}}})
			posted += uint64(n)
			if errors.Is(err, verbs.ErrQueueFull) {
				break
			}
		}
		for ; fetched != uint16(mellanox.BE32(r.srq.record.words[0])); fetched++ {
			wqe := r.srq.buf.Bytes[32*int(slot):]
			held[binary.BigEndian.Uint64(wqe[24:])] = slot
			slot = binary.BigEndian.Uint16(wqe[2:])
		}
		if len(held) != depth {
			t.Fatalf("the card holds %d receives of a full SRQ of %d", len(held), depth)
		}
		var ids []uint64
		for id := range held {
			ids = append(ids, id)
		}
		slices.Sort(ids)
		rng.Shuffle(depth, func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
		ids = ids[:1+rng.IntN(depth)]
		for _, id := range ids {
			r.complete(abi.MLX5_CQE_RESP_SEND, testQPN, held[id])
			delete(held, id)
		}
		if got := r.ids(); !slices.Equal(got, ids) {
			t.Fatalf("completed %v, want %v", got, ids)
		}
	}
}

func TestShapeHoldsWhatItGrants(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for range 300 {
		asked := uverbs.QPCaps{SendDepth: 1 + rng.IntN(40), RecvDepth: 1 + rng.IntN(40), MaxSGE: 1 + rng.IntN(30), MaxInline: rng.IntN(940)}
		r := newRig(t, rigConfig{kind: []verbs.QPType{verbs.RC, verbs.UD}[rng.IntN(2)], caps: asked})
		got := r.Caps()
		if got.SendDepth < asked.SendDepth || got.RecvDepth < asked.RecvDepth || got.MaxSGE < asked.MaxSGE || got.MaxInline < asked.MaxInline {
			t.Fatalf("asked for %+v, got %+v", asked, got)
		}
		wr := verbs.SendWR{Op: verbs.OpWrite}
		if r.kind == verbs.UD {
			wr = verbs.SendWR{Op: verbs.OpSend, Dest: provider.NewDest(new(route.Vector), 1, 1)}
		}
		if rng.IntN(2) == 0 {
			wr.Inline = make([]byte, got.MaxInline)
		} else {
			wr.More = slices.Repeat([]verbs.SGE{bufA}, got.MaxSGE)
		}
		r.send(t, slices.Repeat([]verbs.SendWR{wr}, got.SendDepth)...)
		r.recv(t, slices.Repeat([]verbs.RecvWR{{More: slices.Repeat([]verbs.SGE{bufA}, got.MaxSGE)}}, got.RecvDepth)...)
		if int(r.sq.nextBlock) > len(r.sq.blocks) || r.sq.bytes[7] > 63 || dma.AddrOf(r.sq.bytes)%blockSize != 0 {
			t.Fatalf("%+v: a full queue takes %d blocks of %d at %#x, in requests of %d segments",
				got, r.sq.nextBlock, len(r.sq.blocks), dma.AddrOf(r.sq.bytes), r.sq.bytes[7])
		}
	}
}

func TestSendRingIsNoSmallerThanLibmlx5s(t *testing.T) {
	shape, err := shapeQP(&provider.QPSpec{QPCaps: uverbs.QPCaps{SendDepth: 1, RecvDepth: 1, MaxSGE: 1}}, &connectX5)
	if err != nil || shape.sendBlocks != 4 || shape.caps.SendDepth != 1 {
		t.Errorf("got %+v and %v, want one request in 4 blocks", shape, err)
	}
}

func TestShapeNamesTheLimit(t *testing.T) {
	for want, caps := range map[string]uverbs.QPCaps{
		"MaxSGE 31 is above the 30":          {SendDepth: 1, RecvDepth: 1, MaxSGE: 31},
		"MaxRecvSGE 31 is above the 30":      {SendDepth: 1, RecvDepth: 1, MaxSGE: 1, MaxRecvSGE: 31},
		"MaxInline 973 is above the 972":     {SendDepth: 1, RecvDepth: 1, MaxSGE: 1, MaxInline: 973},
		"SendDepth 16385 is above the 16384": {SendDepth: 16385, RecvDepth: 1, MaxSGE: 1, MaxInline: 64},
		"RecvDepth 32769 is above":           {SendDepth: 1, RecvDepth: 32769, MaxSGE: 1},
	} {
		_, err := shapeQP(&provider.QPSpec{QPCaps: caps}, &connectX5)
		if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want EINVAL and %q", err, want)
		}
	}
}

func TestRecordsAreDistinctAndTheirPagesAreReleased(t *testing.T) {
	var space dma.Space
	var pool recordPool
	pool.init(&space, 128)
	records := make(map[uint64]record)
	count := 3 * dma.PageSize / 128
	for range count {
		r := pool.alloc()
		records[r.addr()] = r
	}
	if len(records) != count {
		t.Fatalf("%d records have %d addresses", count, len(records))
	}
	for _, r := range records {
		if _, pinned := space.Resolve(r.addr(), 8); !pinned {
			t.Fatalf("the record at %#x lost its page while in use", r.addr())
		}
		pool.free(r)
	}
	for addr := range records {
		if _, pinned := space.Resolve(addr, 8); pinned {
			t.Fatalf("the page of %#x is still pinned", addr)
		}
	}
}

// The smallest requests would take one block each, and a bind takes three.
func TestQueueFullOfBindsFitsAndAllocatesNothing(t *testing.T) {
	r := newRig(t, rigConfig{windows: true, caps: uverbs.QPCaps{SendDepth: 5, RecvDepth: 1, MaxSGE: 1, MaxInline: 1}})
	r.uar.WriteTrap = nil
	r.sq.doorbell = newDoorbell(r.uar, 0, 0, testBFSize)
	depth := r.Caps().SendDepth
	if depth*bindBlocks > len(r.sq.blocks) {
		t.Fatalf("%d binds do not fit in %d blocks", depth, len(r.sq.blocks))
	}
	var wcs [1]verbs.WC
	allocations := testing.AllocsPerRun(10, func() {
		for range depth {
			r.send(t, provider.NewBind(0x100, 0x101, verbs.SGE{Len: 1}, verbs.RemoteRead))
		}
		r.complete(abi.MLX5_CQE_REQ, testQPN, uint16(r.sq.nextBlock-bindBlocks))
		if r.cq.Poll(wcs[:]) != 1 || wcs[0].Op != verbs.OpBind {
			t.Errorf("the last bind completes as %+v", wcs[0])
		}
	})
	if allocations != 0 {
		t.Errorf("got %v allocations", allocations)
	}
}

func TestOnlyLargeQPsSpreadTheirLedgers(t *testing.T) {
	for depth, want := range map[int]int{128: 1, 1024: 64} {
		shape := must.Try(shapeQP(&provider.QPSpec{QPCaps: uverbs.QPCaps{SendDepth: depth, RecvDepth: depth, MaxSGE: 1}}, &connectX5))(t)
		offsets := map[int]bool{}
		for off := 0; off < 64<<10; off += 64 { // These are the records of the largest page.
			at := shape.ledgerOffset(record{off: off})
			if at < shape.ringBytes() || at+shape.ledgerBytes() > shape.memoryBytes() {
				t.Fatalf("at a depth of %d, the ledgers start at %d of %d bytes", depth, at, shape.memoryBytes())
			}
			offsets[at] = true
		}
		if len(offsets) != want {
			t.Errorf("at a depth of %d there are %d offsets, want %d", depth, len(offsets), want)
		}
	}
}
