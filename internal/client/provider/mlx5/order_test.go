package mlx5

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// Where a goroutine plays the card, it shares nothing with the provider but the
// protocol's own words. So the race detector sees a wrong order however the two run.

func TestRecordFollowsTheRequest(t *testing.T) {
	for _, more := range [][]verbs.SGE{nil, {bufB}} { // These take the fast path and the general one.
		caps := uverbs.QPCaps{SendDepth: 4, RecvDepth: 4, MaxSGE: 1 + len(more)}
		r, shared := newRig(t, rigConfig{caps: caps}), newRig(t, rigConfig{srqDepth: 1})
		var card sync.WaitGroup
		watch := func(queue string, record *uint32, ring []mellanox.Segment) {
			card.Go(func() {
				for atomic.LoadUint32(record) == 0 {
					runtime.Gosched()
				}
				if !slices.Contains(ring, mellanox.DataSegment(bufA)) {
					t.Errorf("the %s is counted before it is written", queue)
				}
			})
		}
		watch("send", r.sq.record, dma.ViewSlice[mellanox.Segment](r.sq.bytes))
		watch("receive", r.rq.record, r.rq.segments)
		watch("shared receive", &shared.srq.record.words[0], shared.srq.segments)
		r.send(t, verbs.SendWR{Op: verbs.OpSend, Buf: bufA, More: more})
		r.recv(t, verbs.RecvWR{Buf: bufA, More: more})
		shared.recv(t, verbs.RecvWR{Buf: bufA})
		card.Wait()
	}
}

func TestCQEIsReadBetweenItsOwnerByteAndTheRecord(t *testing.T) {
	for _, kind := range []uint32{abi.MLX5_CQE_RESP_SEND, abi.MLX5_CQE_RESP_SEND_IMM} { // These take the fast path and the general one.
		r := newRig(t, rigConfig{})
		r.recv(t, verbs.RecvWR{ID: 1})
		e := r.cq.entry(0)
		record := &r.cq.record.words[recordConsumed]
		var card sync.WaitGroup
		card.Go(func() {
			e.SopDropQPN, e.ByteCnt = mellanox.BE32(testQPN), mellanox.BE32(8)
			atomic.StoreUint32(lastWord(e), mellanox.BE32(kind<<4))
			for atomic.LoadUint32(record) == 0 {
				runtime.Gosched()
			}
			e.SopDropQPN, e.ByteCnt = 0, 0
		})
		wcs := make([]verbs.WC, 1)
		for r.cq.next == 0 {
			r.cq.Poll(wcs)
			runtime.Gosched()
		}
		card.Wait()
		if wcs[0].ID != 1 || wcs[0].Len != 8 {
			t.Errorf("got %+v", wcs[0])
		}
	}
}

func TestDoorbellFollowsTheRecord(t *testing.T) {
	for _, wr := range []verbs.SendWR{{Buf: bufA}, {Buf: bufA, More: []verbs.SGE{bufB}}, {Inline: make([]byte, 16)}} {
		wr.Op = verbs.OpSend
		r := newRig(t, rigConfig{})
		var counted uint32
		r.uar.WriteTrap = func(int, uint64) { counted = mellanox.BE32(*r.sq.record) }
		r.sq.doorbell = newDoorbell(r.uar, 0, 0, testBFSize)
		r.send(t, wr)
		if counted != 1 {
			t.Errorf("the record was at %d when the doorbell rang", counted)
		}
	}
}

func TestCQEOfTheLastLapIsNotReady(t *testing.T) {
	r := newRig(t, rigConfig{})
	for range 3 * r.cq.size {
		if r.cq.Ready() {
			t.Fatalf("entry %d is ready before it is written", r.cq.next)
		}
		r.complete(abi.MLX5_CQE_REQ, testQPN, 0)
		r.cq.next++
	}
}
