package siw

import (
	"errors"

	abi "github.com/adverb-rdma/adverb/internal/abi/siw"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

type recvQueue struct {
	ring   ring[abi.RQE]
	ledger provider.Ledger
}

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
		rq.ledger.At(head).ID = wrs[n].ID
		rq.ledger.Commit(head + 1)
		if !qp.Failed() {
			writeRecv(&rq.ring, head, head, &wrs[n])
		}
		head++
	}
	if n != 0 && (qp.Failed() || rq.ring.leftBehind(head, n) && qp.closing()) {
		qp.fail()
		qp.recvCQ.failures.Store(true)
	}
	return n, err
}

// writeRecv submits a checked receive at index, which its completion will call n.
func writeRecv(r *ring[abi.RQE], index, n uint32, wr *verbs.RecvWR) {
	e := r.at(index)
	e.ID = uint64(provider.NewTicket(provider.Recv, n))
	r.submit(index, 0, writePieces(&e.SGE, wr.Buf, wr.More), 0)
}

// SRQ is a shared receive queue. The kernel takes receives from its ring in order,
// and before they complete, so the ring has room whenever ids has.
type SRQ struct {
	ring ring[abi.RQE]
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
	r, err := mapRing[abi.RQE](d.ctx.File, resp.SRQKey, resp.NumRQE, 0)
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
			return n, bad
		}
		writeRecv(&srq.ring, srq.head, srq.ids.Put(wrs[n].ID), &wrs[n])
		srq.head++
	}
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
