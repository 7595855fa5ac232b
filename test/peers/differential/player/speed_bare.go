//go:build linux && libibverbs

package main

import (
	"sync/atomic"
	"time"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// bareQueues does only what no provider can avoid, and so shows how cheap a call could be on this
// CPU. Each call takes a lock, makes the checks that the API promises, moves the fields between the
// caller's values and the ring, and runs the card's fences. It knows one QP and one operation.
type bareQueues struct {
	lock, closed       uint32
	sendTail, recvTail uint32
	clockSeq           uint32
	sq, rq, cq         dma.Base
	sendRing           []byte
	sendHead, recvHead uint32
	consumed           uint32
	records            [3]uint32
	registers          [2]dma.Register
	clock              abi.ClockInfo
	sendIDs, recvIDs   [depth]uint64
	ahead              [maxBatch]verbs.WC
	given              uint32
}

// The rings have the sizes of the libraries'.
const (
	bareBlocks = 4 * depth
	bareCQEs   = 2 * depth
	bareQPN    = 0x100
)

func inBareLoops(like *connectX, w workload) contender {
	card := &connectX{clock: like.clock, qps: []*connectXQP{{num: bareQPN}}}
	card.cq.ring = dma.AllocPages(64 * bareCQEs)
	card.cq.entrySize = 64
	uar := dma.Mapping{Bytes: dma.AllocPages(dma.PageSize)}
	q := &bareQueues{
		sendRing: dma.AllocPages(64 * bareBlocks), rq: dma.BaseOf(dma.AllocPages(16 * depth)), cq: dma.BaseOf(card.cq.ring),
		registers: [2]dma.Register{uar.Register(0x800, 256), uar.Register(0x900, 256)},
		clock:     *like.clock, clockSeq: like.clock.Sign,
	}
	q.sq = dma.BaseOf(q.sendRing)
	sends, receives := w.requests()
	wcs := make([]verbs.WC, w.batch)
	return contender{
		name: "bare", finishSends: func() { q.sendTail = q.sendHead }, deliver: func() { card.deliver(0, w.items()) },
		send:    func(calls int) (time.Duration, uint64) { return q.timeSends(sends, calls), 0 },
		receive: func(calls int) (time.Duration, uint64) { return q.timeReceives(receives, calls), 0 },
		poll:    func(calls int) (time.Duration, uint64) { return q.timePolls(wcs, calls) },
		steps:   func(calls int) (time.Duration, uint64) { return q.timeSteps(w.items() * min(calls, 1)) },
	}
}

func (q *bareQueues) enter() bool {
	return atomic.SwapUint32(&q.lock, 1)|atomic.LoadUint32(&q.closed) == 0
}

func (q *bareQueues) leave() { dma.Publish(&q.lock, 0) }

//go:noinline
func (q *bareQueues) postSend(wrs []verbs.SendWR) bool {
	if !q.enter() || int(q.sendHead-atomic.LoadUint32(&q.sendTail))+len(wrs) > depth {
		return false
	}
	head := q.sendHead
	for i := range wrs {
		if !provider.IsSimple(&wrs[i], 1<<verbs.OpSend) {
			return false
		}
		wqe := dma.At[[2]mellanox.Segment](q.sq, head%bareBlocks*64)
		wqe[0][0] = mellanox.Pair(uint32(uint16(head))<<8|abi.MLX5_OPCODE_SEND, bareQPN<<8|2)
		wqe[0][1] = mellanox.Pair(abi.MLX5_WQE_CTRL_CQ_UPDATE, 0)
		wqe[1] = mellanox.DataSegment(wrs[i].Buf)
		q.sendIDs[head%depth] = wrs[i].ID
		head++
	}
	q.sendHead = head
	dma.ToDevice()
	dma.Publish(&q.records[0], mellanox.BE32(uint32(uint16(head))))
	last := (head - 1) % bareBlocks * 64
	if len(wrs) == 1 {
		q.registers[head%2].BlueFlame(q.sendRing, int(last), 1)
	} else {
		q.registers[0].Ring(*dma.At[uint64](q.sq, last))
	}
	q.leave()
	return true
}

//go:noinline
func (q *bareQueues) postRecv(wrs []verbs.RecvWR) bool {
	if !q.enter() || int(q.recvHead-atomic.LoadUint32(&q.recvTail))+len(wrs) > depth {
		return false
	}
	head := q.recvHead
	for i := range wrs {
		if !provider.IsSimpleRecv(&wrs[i]) {
			return false
		}
		*dma.At[mellanox.Segment](q.rq, head%depth*16) = mellanox.DataSegment(wrs[i].Buf)
		q.recvIDs[head%depth] = wrs[i].ID
		head++
	}
	q.recvHead = head
	dma.ToDevice()
	dma.Publish(&q.records[1], mellanox.BE32(uint32(uint16(head))))
	q.leave()
	return true
}

//go:noinline
func (q *bareQueues) poll(wcs []verbs.WC) int {
	if !q.enter() || atomic.LoadUint32(&q.clock.Sign) != q.clockSeq {
		return 0
	}
	next, n := q.consumed, 0
	for ; n < len(wcs); n++ {
		e := dma.At[abi.CQE64](q.cq, next%bareCQEs*64)
		last := mellanox.BE32(dma.LoadOwner(dma.Cast[uint32](&e.WQECounter)))
		if (last^next/bareCQEs)&1 != 0 {
			break
		}
		dma.FromDevice()
		wc := &wcs[n]
		*wc = verbs.WC{}
		wc.ID = q.recvIDs[last>>16%depth]
		wc.Len = mellanox.BE32(e.ByteCnt)
		wc.QPN = mellanox.BE32(e.SopDropQPN) & (1<<24 - 1)
		wc.Op = verbs.OpRecv
		wc.Flags = verbs.WCTicks | verbs.WCTime
		ticks := mellanox.BE64(e.Timestamp)
		wc.Stamp.Ticks = ticks
		ahead := (ticks - q.clock.Cycles) & q.clock.Mask
		wc.Stamp.UnixNano = int64(q.clock.Nsec + (ahead*uint64(q.clock.Mult)+q.clock.Frac)>>(q.clock.Shift&63))
		next++
	}
	q.consumed = next
	dma.Publish(&q.recvTail, next)
	dma.Publish(&q.records[2], mellanox.BE32(next&(1<<24-1)))
	q.leave()
	return n
}

//go:noinline
func (q *bareQueues) timeSends(wrs []verbs.SendWR, calls int) time.Duration {
	start := time.Now()
	for range calls {
		if !q.postSend(wrs) {
			panic("a bare send was refused")
		}
	}
	return time.Since(start)
}

//go:noinline
func (q *bareQueues) timeReceives(wrs []verbs.RecvWR, calls int) time.Duration {
	start := time.Now()
	for range calls {
		if !q.postRecv(wrs) {
			panic("a bare receive was refused")
		}
	}
	return time.Since(start)
}

//go:noinline
func (q *bareQueues) timePolls(wcs []verbs.WC, calls int) (_ time.Duration, sum uint64) {
	start := time.Now()
	for range calls {
		for i := range q.poll(wcs) {
			sum += read(&wcs[i])
		}
	}
	return time.Since(start), sum
}

// step takes the lock for each completion, since any goroutine may call NextPoll at any time.
//
//go:noinline
func (q *bareQueues) step(wc *verbs.WC) bool {
	if !q.enter() || atomic.LoadUint32(&q.clock.Sign) != q.clockSeq {
		return false
	}
	*wc = q.ahead[q.given%maxBatch]
	q.given++
	q.leave()
	return true
}

// next returns a completion by value, as StartPoll and NextPoll must.
func (q *bareQueues) next() (wc verbs.WC, ok bool) {
	ok = q.step(&wc)
	return
}

// timeSteps decodes a batch at once, which measures much faster than one by one.
//
//go:noinline
func (q *bareQueues) timeSteps(completions int) (_ time.Duration, sum uint64) {
	start := time.Now()
	for range completions / maxBatch {
		for range q.poll(q.ahead[:]) {
			wc, ok := q.next()
			if !ok {
				panic("a bare step was refused")
			}
			sum += read(&wc)
		}
	}
	return time.Since(start), sum
}
