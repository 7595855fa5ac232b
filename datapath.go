package adverb

import (
	"errors"
	"fmt"

	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider/mthca"
	"github.com/adverb-rdma/adverb/internal/client/provider/rxe"
	"github.com/adverb-rdma/adverb/internal/client/provider/siw"
	"github.com/adverb-rdma/adverb/internal/client/repost"
	"github.com/adverb-rdma/adverb/verbs"
)

// This file holds every call of a provider's data path. The calls are on concrete types,
// because one through an interface would move the caller's slices to the heap. Where a
// card is tested for before a switch, that is faster than the switch's search by hash.
// The shortest calls, here and in package mlx5, are marked nosplit: a stack check is 5% of their time.

var errUnknownRing = fmt.Errorf("the data path does not know this provider's queue: %w", errors.ErrUnsupported)

// checkDispatch refuses and destroys a new queue that the functions below could not reach.
func checkDispatch(ring provider.Object) error {
	switch ring.(type) {
	case *mlx5.CQ, *mlx5.QP, *mlx5.SRQ, *mlx5.WQ,
		*mthca.CQ, *mthca.QP, *mthca.SRQ,
		*rxe.CQ, *rxe.QP, *rxe.SRQ,
		*siw.CQ, *siw.QP, *siw.SRQ:
		return nil
	}
	return errors.Join(fmt.Errorf("%T: %w", ring, errUnknownRing), ring.Destroy())
}

// PostSend posts requests to the send queue, with one doorbell (ibv_post_send).
// It does not block, and any number of goroutines may call it. wrs[:n] are posted;
// if that is not all, wrs[n] is the one that err is about, and the QP still works.
// The requests and their Inline bytes are copied. The NIC owns every other buffer
// until the completion.
//
// Errors worth testing for are verbs.ErrQueueFull and, before the QP is connected,
// verbs.ErrNotReady. A QP that has failed accepts requests and flushes them.
func (qp *QP) PostSend(wrs ...verbs.SendWR) (n int, err error) {
	q := &qp.send
	if obstacles := q.enter(); obstacles != 0 {
		if err := q.admit(obstacles); err != nil {
			return 0, err
		}
	}
	if qp.isMLX5 {
		n, err = qp.mlx5.PostSend(wrs)
	} else if p, ok := qp.qp.(*mthca.QP); ok {
		n, err = p.PostSend(wrs)
	} else {
		n, err = qp.postSendToKernel(wrs)
	}
	q.leave()
	return n, err
}

func (qp *QP) postSendToKernel(wrs []verbs.SendWR) (int, error) {
	switch p := qp.qp.(type) {
	case *rxe.QP:
		return p.PostSend(wrs)
	case *siw.QP:
		return p.PostSend(wrs)
	}
	return 0, errUnknownRing
}

// PostRecv posts requests to the receive queue (ibv_post_recv), on the terms of
// PostSend. It works in every state but RESET, so post receives before Connect.
func (qp *QP) PostRecv(wrs ...verbs.RecvWR) (n int, err error) {
	q := &qp.recv
	if obstacles := q.enter(); obstacles != 0 {
		if err := q.admit(obstacles); err != nil {
			return 0, err
		}
	}
	if qp.isMLX5 {
		n, err = qp.mlx5.PostRecv(wrs)
	} else if p, ok := qp.qp.(*mthca.QP); ok {
		n, err = p.PostRecv(wrs)
	} else {
		n, err = qp.postRecvToKernel(wrs)
	}
	q.leave()
	return n, err
}

func (qp *QP) postRecvToKernel(wrs []verbs.RecvWR) (int, error) {
	switch p := qp.qp.(type) {
	case *rxe.QP:
		return p.PostRecv(wrs)
	case *siw.QP:
		return p.PostRecv(wrs)
	}
	return 0, errUnknownRing
}

// PostRecv posts buffers for frames (ibv_post_wq_recv), on the terms of QP.PostSend.
func (wq *WQ) PostRecv(wrs ...verbs.RecvWR) (n int, err error) {
	q := &wq.qp.recv
	if obstacles := q.enter(); obstacles != 0 {
		if err := q.admit(obstacles); err != nil {
			return 0, err
		}
	}
	if p, ok := wq.qp.qp.(*mlx5.WQ); ok {
		n, err = p.PostRecv(wrs)
	} else {
		err = errUnknownRing
	}
	q.leave()
	return n, err
}

func init() { repost.Receives = repostReceives }

func repostReceives(queue any, n int) (err error) {
	qp, isQP := queue.(*QP)
	if !isQP {
		qp = &queue.(*WQ).qp
	}
	q := &qp.recv
	if obstacles := q.enter(); obstacles != 0 {
		if err := q.admit(obstacles); err != nil {
			return err
		}
	}
	switch p := qp.qp.(type) {
	case *mlx5.QP:
		err = p.Repost(n)
	case *mlx5.WQ:
		err = p.Repost(n)
	default:
		err = errUnknownRing
	}
	q.leave()
	return err
}

// PostRecv posts receives (ibv_post_srq_recv), on the terms of QP.PostSend.
func (srq *SRQ) PostRecv(wrs ...verbs.RecvWR) (n int, err error) {
	if obstacles := srq.enter(); obstacles != 0 {
		if err := srq.admit(obstacles); err != nil {
			return 0, err
		}
	}
	switch p := srq.srq.(type) {
	case *mlx5.SRQ:
		n, err = p.PostRecv(wrs)
	case *mthca.SRQ:
		n, err = p.PostRecv(wrs)
	case *rxe.SRQ:
		n, err = p.PostRecv(wrs)
	case *siw.SRQ:
		n, err = p.PostRecv(wrs)
	default:
		err = errUnknownRing
	}
	srq.leave()
	return n, err
}

// pollRing consumes up to len(wcs) completions from the ring, and may leave their stamps
// raw. The caller must hold the CQ's guard.
func (cq *CQ) pollRing(wcs []verbs.WC) int {
	switch p := cq.ring.(type) {
	case *mlx5.CQ:
		return p.Poll(wcs)
	case *mthca.CQ:
		return p.Poll(wcs)
	case *rxe.CQ:
		return p.Poll(wcs)
	case *siw.CQ:
		return p.Poll(wcs)
	}
	panic(errUnknownRing) // checkDispatch lists a CQ that this switch lacks.
}

// poll is the fast path that Poll and Wait share. It falls back to pollSlow if a flag is
// set, the clock page has changed, or earlier completions wait in the backlog.
func (cq *CQ) poll(wcs []verbs.WC, mode pollMode) (int, error) {
	card := cq.mlx5 // A CPU would hold this load back behind enter's atomic instruction.
	if obstacles := cq.enter(); obstacles != 0 {
		cq.retreat(obstacles)
		return cq.pollSlow(wcs, mode)
	}
	if cq.stale() || cq.given != len(cq.backlog) {
		cq.leave()
		return cq.pollSlow(wcs, mode)
	}
	var n int
	if card != nil {
		n = card.Poll(wcs)
	} else if ring, ok := cq.ring.(*mthca.CQ); ok {
		n = ring.Poll(wcs)
	} else {
		n = cq.pollRing(wcs)
	}
	cq.convertMissed(wcs[:n])
	cq.leave()
	if n == 0 && cq.progress != nil {
		return cq.retry(wcs, mode)
	}
	return n, nil
}
