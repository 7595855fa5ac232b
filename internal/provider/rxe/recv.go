package rxe

import (
	"errors"
	"fmt"

	abi "github.com/adverb-rdma/adverb/internal/abi/rxe"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

type recvQueue struct {
	ring   ring
	ledger provider.Ledger
}

func recvSize(maxSGE int) int { return dma.SizeOf[abi.RecvWQE]() + maxSGE*sgeSize }

// PostRecv is PostSend for the receive queue.
func (qp *QP) PostRecv(wrs []verbs.RecvWR) (n int, err error) {
	rq := &qp.rq
	head, room := rq.ledger.Room()
	if len(wrs) > room {
		wrs, err = wrs[:room], verbs.ErrQueueFull
	}
	for ; n < len(wrs); n++ {
		if bad := provider.CheckRecv(&wrs[n], qp.caps.MaxSGE); bad != nil {
			err = bad
			break
		}
		writeRecv(rq.ring.entry(head), head, &wrs[n])
		rq.ledger.At(head).ID = wrs[n].ID
		head++
	}
	if n == 0 {
		return 0, err
	}
	rq.ledger.Commit(head)
	rq.ring.produce(head)
	// The kernel flushes the ring as a QP fails, and not again. While two older
	// receives remain, any such flush has yet to reach ours. (Its last step may not be
	// visible yet, so one is not enough.)
	if rq.ring.unread(head) < uint32(n)+2 {
		if err := qp.flushIfFailed(); err != nil {
			return n, fmt.Errorf("the receives are queued, but the kernel would not say whether the QP has failed: %w", err)
		}
	}
	return n, err
}

func (qp *QP) flushIfFailed() error {
	state, err := qp.ctx.QPState(qp.handle)
	if err != nil || state != verbs.StateError {
		return err
	}
	return qp.ctx.SetQPState(qp.handle, verbs.StateError)
}

func writeRecv(slot []byte, n uint32, wr *verbs.RecvWR) {
	*dma.View[abi.RecvWQE](slot) = abi.RecvWQE{
		WRID: uint64(provider.NewTicket(provider.Recv, n)),
		DMA:  writePieces(slot[dma.SizeOf[abi.RecvWQE]():], wr.Buf, wr.More),
	}
}

// writePieces writes a checked request's SGEs, and returns what describes them.
func writePieces(to []byte, first verbs.SGE, more []verbs.SGE) abi.DMAInfo {
	sges, n := dma.ViewSlice[abi.SGE](to), uint32(0)
	for s := range provider.Pieces(first, more) {
		sges[n] = abi.SGE{Addr: s.Addr, Length: s.Len, LKey: s.LKey}
		n++
	}
	length := uint32(min(provider.Length(first, more), provider.MaxMessage)) // a receive may offer more
	return abi.DMAInfo{Length: length, Resid: length, NumSGE: n}
}

// SRQ is a shared receive queue. The kernel takes receives from its ring in order,
// and before they complete, so the ring has room whenever ids has.
type SRQ struct {
	ring ring
	head uint32 // the producer index
	ids  *provider.Shelf

	ctx           *uverbs.Context
	handle        uint32
	depth, maxSGE int
}

// NewSRQ implements provider.Device.
func (d *Device) NewSRQ(pd provider.PD, cookie uint64, depth, maxSGE int) (provider.SRQ, error) {
	var resp abi.CreateSRQResp
	handle, err := d.ctx.CreateSRQ(uverbs.SRQInit{Cookie: cookie, PD: pd.Handle, Depth: depth, MaxSGE: maxSGE}, uverbs.Data{Out: dma.BytesOf(&resp)})
	if err != nil {
		return nil, err
	}
	r, err := mapRing(d.ctx.File, resp.Ring, depth, recvSize(maxSGE))
	if err != nil {
		return nil, errors.Join(err, d.ctx.DestroySRQ(handle))
	}
	return &SRQ{ring: r, ids: provider.NewShelf(depth), ctx: d.ctx, handle: handle, depth: depth, maxSGE: maxSGE}, nil
}

// PostRecv posts wrs[:n]. If that is not all of them, err says why.
func (srq *SRQ) PostRecv(wrs []verbs.RecvWR) (n int, err error) {
	if room := srq.ids.Room(); len(wrs) > room {
		wrs, err = wrs[:room], verbs.ErrQueueFull
	}
	for ; n < len(wrs); n++ {
		if bad := provider.CheckRecv(&wrs[n], srq.maxSGE); bad != nil {
			err = bad
			break
		}
		writeRecv(srq.ring.entry(srq.head), srq.ids.Put(wrs[n].ID), &wrs[n])
		srq.head++
	}
	srq.ring.produce(srq.head)
	return n, err
}

// Handle implements provider.SRQ.
func (srq *SRQ) Handle() uint32 { return srq.handle }

// Caps implements provider.SRQ.
func (srq *SRQ) Caps() (depth, maxSGE int) { return srq.depth, srq.maxSGE }

// Destroy implements provider.Object.
func (srq *SRQ) Destroy() error {
	if err := srq.ctx.DestroySRQ(srq.handle); err != nil {
		return err
	}
	srq.ring.mapping.Close()
	return nil
}
