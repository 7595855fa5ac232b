package connectx

import (
	"github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/nic/card/rings"
	"github.com/adverb-rdma/adverb/internal/nic/engine"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

// NextRecv implements engine.Queues.
func (q *QP) NextRecv(r *engine.Receive) bool {
	if q.srq != nil {
		found := q.srq.next(r, q.uar.wqe[:])
		if q.srq.Failed {
			return q.failReceiving()
		}
		return found
	}
	if q.recvTaken == q.recvPosted {
		if q.recvWQEs == 0 {
			return false
		}
		counter, ok := q.record.Load(mlx5.MLX5_RCV_DBR)
		if !ok {
			return q.failReceiving()
		}
		// A record that claims more than the ring holds is garbage.
		if uint16(counter) == q.recvTaken || uint32(uint16(counter)-q.recvTaken) > q.recvWQEs {
			return false
		}
		q.recvPosted = uint16(counter)
	}
	wqe := q.uar.wqe[:1<<q.recvShift]
	off := uint64(uint32(q.recvTaken)&(q.recvWQEs-1)) << q.recvShift
	if ring := q.recvRing.Bytes(); ring != nil {
		wqe = ring[off:][:len(wqe)]
	} else if q.recvRing.Read(off, wqe) != mem.OK {
		return q.failReceiving()
	}
	r.Tag = uint32(q.recvTaken)
	r.SGEs = rings.AppendScatter(r.SGEs, wqe[q.recvSkip:])
	q.recvTaken++
	return true
}

// failReceiving fails a QP whose receives cannot be read. No CQE can name a WQE that was never
// seen, so an event tells of it. It returns false, for NextRecv to pass on.
func (q *QP) failReceiving() bool {
	q.Engine.Abort(verbs.EventQPFatal)
	return false
}
