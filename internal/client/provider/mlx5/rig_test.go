package mlx5

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"sync/atomic"
	"testing"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

const (
	testQPN    = 0x123456
	testBFSize = 512
)

// connectX5 is the limits that such a card reports.
var connectX5 = abi.AllocUcontextResp{MaxSQDescSz: 1024, MaxRQDescSz: 512, MaxSendWqebb: 1 << 15, MaxRecvWR: 1 << 15}

// A rig is a QP and a CQ on plain memory, with the test in the card's place.
type rig struct {
	*QP
	cq       *CQ
	space    dma.Space
	records  recordPool
	uar      *dma.Mapping
	rung     []int  // the offsets of the doorbell writes
	produced uint32 // CQEs
}

type rigConfig struct {
	link     verbs.LinkLayer
	kind     verbs.QPType
	caps     uverbs.QPCaps // by default 4 and 4 deep, with 2 SGEs and 64 inline bytes
	cqDepth  int           // by default 7
	wideCQEs bool
	stamps   provider.Stamps
	srqDepth int
	windows  bool
}

func newRig(tb testing.TB, c rigConfig) *rig {
	tb.Helper()
	r := new(rig)
	tb.Cleanup(r.space.ReleaseAll)
	r.records.init(&r.space, 64)
	r.uar = &dma.Mapping{Bytes: dma.AllocPages(uarSize), WriteTrap: func(off int, _ uint64) { r.rung = append(r.rung, off) }}
	entrySize := 64
	if c.wideCQEs {
		entrySize = 128
	}
	r.cq = newCQ(newCQRing(&r.space, max(c.cqDepth, 7), entrySize), r.records.alloc(), &provider.CQSpec{Stamps: c.stamps, Near: new(clockpage.Near)})
	r.cq.num = 0xabcd
	r.cq.arm = r.uar.Register(abi.MLX5_CQ_DOORBELL, 8)

	if c.caps == (uverbs.QPCaps{}) {
		c.caps = uverbs.QPCaps{SendDepth: 4, RecvDepth: 4, MaxSGE: 2, MaxInline: 64}
	}
	spec := provider.QPSpec{Type: c.kind, Link: c.link, SendCQ: r.cq, RecvCQ: r.cq, QPCaps: c.caps, Windows: c.windows}
	if c.srqDepth != 0 {
		spec.SRQ = newSRQ(&r.space, new(atomic.Bool), r.records.alloc(), c.srqDepth, 1)
	}
	shape, err := shapeQP(&spec, &connectX5)
	must.Succeed(tb, err)
	features := provider.BasicFeatures | verbs.FeatureAtomics | verbs.FeatureImm | verbs.FeatureWindows
	r.QP = newQP(&spec, &shape, features, &r.space, dma.AllocPages(shape.memoryBytes()), r.records.alloc())
	r.QPN, r.sq.qpnField = testQPN, mellanox.Pair(0, testQPN<<8)
	r.sq.doorbell = newDoorbell(r.uar, 0, 0, testBFSize)
	r.cq.Attach(r.QP)
	return r
}

// produce writes the next CQE, with the owner bit of this lap.
func (r *rig) produce(cqe []byte) {
	size := int(r.cq.entrySize)
	at := int(r.produced%r.cq.size)*size + size - 64
	copy(r.cq.buf.Bytes[at:at+64], cqe)
	r.cq.buf.Bytes[at+63] = cqe[63]&^1 | byte(r.produced/r.cq.size%2)
	r.produced++
}

// complete produces a CQE that has no more than a kind, a QP and a counter.
func (r *rig) complete(kind byte, qpn uint32, counter uint16) {
	var cqe [64]byte
	binary.BigEndian.PutUint32(cqe[56:], qpn)
	binary.BigEndian.PutUint16(cqe[60:], counter)
	cqe[63] = kind << 4
	r.produce(cqe[:])
}

// ids polls the CQ empty, and returns the IDs.
func (r *rig) ids() []uint64 {
	var ids []uint64
	for _, wc := range r.cq.Drain(nil) {
		ids = append(ids, wc.ID)
	}
	return ids
}

func (r *rig) send(tb testing.TB, wrs ...verbs.SendWR) {
	tb.Helper()
	if n, err := r.PostSend(wrs); n != len(wrs) || err != nil {
		tb.Fatalf("PostSend = %d, %v", n, err)
	}
}

func (r *rig) recv(tb testing.TB, wrs ...verbs.RecvWR) {
	tb.Helper()
	post := r.PostRecv
	if r.srq != nil {
		post = r.srq.PostRecv
	}
	if n, err := post(wrs); n != len(wrs) || err != nil {
		tb.Fatalf("PostRecv = %d, %v", n, err)
	}
}

func unhex(tb testing.TB, text string) []byte {
	tb.Helper()
	return must.Try(hex.DecodeString(strings.Join(strings.Fields(text), "")))(tb)
}

// wantBytes checks that got begins with the bytes in hexadecimal.
func wantBytes(tb testing.TB, what string, got []byte, want string) {
	tb.Helper()
	if w := unhex(tb, want); string(got[:len(w)]) != string(w) {
		tb.Errorf("%s:\n got %x\nwant %x", what, got[:len(w)], w)
	}
}
