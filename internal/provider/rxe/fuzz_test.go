package rxe

import (
	"slices"
	"testing"

	abi "github.com/adverb-rdma/adverb/internal/abi/rxe"
	core "github.com/adverb-rdma/adverb/internal/abi/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/polltest"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

func FuzzPoll(f *testing.F) {
	const qpn, depth = 17, 3
	entry := func(side provider.Side, n, status uint32) []byte {
		return dma.BytesOf(&core.WC{
			WRID: uint64(provider.NewTicket(side, n)), QPNum: qpn, Status: status, ByteLen: 8, WCFlags: core.IBV_WC_WITH_IMM, Reserved: uint8(n),
		})
	}
	for _, shared := range []bool{false, true} {
		f.Add(shared, slices.Concat(entry(provider.Send, 0, 0), entry(provider.Recv, 0, 0), entry(provider.Send, 1, 0), entry(provider.Recv, 1, 0),
			entry(provider.Send, 3, 4), entry(provider.Recv, 2, 5), entry(provider.Recv, 2, 5), entry(provider.Send, 9, 0)))
	}
	f.Fuzz(func(t *testing.T, shared bool, entries []byte) {
		newRing := func() ring {
			const shift = 8
			return ring{header: new(abi.QueueBuf), entries: make([]byte, (depth+1)<<shift), mask: depth, shift: shift}
		}
		cq, spec := &CQ{ring: newRing()}, provider.QPSpec{QPCaps: uverbs.QPCaps{MaxSGE: 1}}
		qp := &QP{
			sq:  sendQueue{ring: newRing(), ledger: provider.NewLedger(depth, depth+1), rules: provider.NewSendRules(&spec, 0)},
			rq:  recvQueue{ring: newRing(), ledger: provider.NewLedger(depth, depth+1)},
			ctx: polltest.IdleKernel(t), num: qpn, caps: spec.QPCaps,
		}
		if shared {
			qp.srq = &SRQ{ring: newRing(), ids: provider.NewShelf(depth), maxSGE: 1}
			spec.SRQ = qp.srq
		}
		cq.Attach(qp)
		audit, header := polltest.New(t, cq, qp, spec.SRQ), cq.ring.header
		for ; len(entries) >= dma.SizeOf[core.WC](); entries = entries[dma.SizeOf[core.WC]():] {
			e := dma.Decode[core.WC](entries)
			*dma.View[core.WC](cq.ring.entry(header.ProducerIndex)) = e
			header.ProducerIndex = (header.ProducerIndex + 1) & depth
			for _, wc := range audit.Poll(e.Reserved) {
				if (wc.Status == verbs.StatusSuccess) != (e.Status == core.IBV_WC_SUCCESS) {
					t.Fatalf("%+v gave %+v", e, wc)
				}
			}
			if header.ConsumerIndex != header.ProducerIndex {
				t.Fatalf("%+v was not given back", e)
			}
		}
		audit.Finish()
	})
}

// headerFile maps a ring that begins with a header.
type headerFile struct {
	uverbs.File
	header abi.QueueBuf
}

func (f headerFile) Mmap(_ int64, size int, _ bool) (*dma.Mapping, error) {
	b := make([]byte, size)
	copy(b, dma.BytesOf(&f.header))
	return &dma.Mapping{Bytes: b}, nil
}

// A ring that is accepted has a slot of its own for each entry that it must hold.
func FuzzRingHeader(f *testing.F) {
	f.Add(uint32(6), uint32(7), uint16(4096), uint8(7), uint8(48))
	f.Add(uint32(31), uint32(1<<32-1), uint16(4096), uint8(1), uint8(48))
	f.Fuzz(func(t *testing.T, shift, mask uint32, size uint16, depth, entrySize uint8) {
		r, err := mapRing(headerFile{header: abi.QueueBuf{Log2ElemSize: shift, IndexMask: mask}}, abi.MmapInfo{Size: uint32(size)}, int(depth), int(entrySize))
		if err != nil {
			return
		}
		for i := range uint32(depth) + 1 {
			slot := r.entry(i)
			if len(slot) < int(entrySize) || slot[0] != 0 {
				t.Fatalf("slot %d has %d bytes, and was seen %d times before", i, len(slot), slot[0])
			}
			slot[0]++
		}
	})
}
