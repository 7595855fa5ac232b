package siw

import (
	"slices"
	"testing"

	abi "github.com/adverb-rdma/adverb/internal/abi/siw"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/polltest"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

func FuzzPoll(f *testing.F) {
	const qpn, depth = 17, 4
	entry := func(side provider.Side, n uint32, status uint16) []byte {
		return dma.BytesOf(&abi.CQE{ID: uint64(provider.NewTicket(side, n)), QPID: qpn, Status: status, Bytes: 8, ImmData: uint64(n)})
	}
	for _, shared := range []bool{false, true} {
		f.Add(shared, slices.Concat(entry(provider.Send, 0, 0), entry(provider.Recv, 0, 0), entry(provider.Send, 3, 0), entry(provider.Send, 1, 0),
			entry(provider.Recv, 1, 0), entry(provider.Send, 4, abi.SIW_WC_REM_ACCESS_ERR), entry(provider.Recv, 3, 99), entry(provider.Send, 99, 0)))
	}
	f.Fuzz(func(t *testing.T, shared bool, entries []byte) {
		cq, spec := &CQ{ring: ring[abi.CQE]{entries: make([]abi.CQE, depth)}}, provider.QPSpec{QPCaps: uverbs.QPCaps{MaxSGE: 1}}
		qp := &QP{sendCQ: cq, recvCQ: cq, ctx: polltest.IdleKernel(t), num: qpn, caps: spec.QPCaps}
		qp.sq.ring.entries, qp.sq.ledger = make([]abi.SQE, depth), provider.NewLedger(depth, depth)
		qp.sq.outcomes, qp.sq.rules = make([]outcome, depth), provider.NewSendRules(&spec, 0)
		qp.rq.ring.entries, qp.rq.ledger = make([]abi.RQE, depth), provider.NewLedger(depth, depth)
		if shared {
			qp.srq = &SRQ{ring: ring[abi.RQE]{entries: make([]abi.RQE, depth)}, ids: provider.NewShelf(depth), maxSGE: 1}
			spec.SRQ = qp.srq
		}
		cq.Attach(qp)
		audit, failed := polltest.New(t, cq, qp, spec.SRQ), false
		for ; len(entries) >= dma.SizeOf[abi.CQE](); entries = entries[dma.SizeOf[abi.CQE]():] {
			e, slot := dma.Decode[abi.CQE](entries), cq.ring.at(cq.next)
			e.Flags |= abi.SIW_WQE_VALID
			*slot, failed = e, failed || e.Status != abi.SIW_WC_SUCCESS
			for _, wc := range audit.Poll(uint8(e.ImmData)) {
				if wc.Status != verbs.StatusSuccess && !failed {
					t.Fatalf("%+v gave %+v", e, wc)
				}
			}
			if slot.Flags != 0 {
				t.Fatalf("%+v was not given back", e)
			}
		}
		audit.Finish()
	})
}
