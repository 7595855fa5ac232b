package mlx5

import (
	"fmt"
	"math"
	"sync/atomic"
	"syscall"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// SRQ is a shared receive queue. Its receives complete in any order, so its slots
// form a list that the card follows. The last is never posted, which lets us
// extend the list from it while the card runs.
//
// The pollers of any number of CQs free slots while one poster fills them.
type SRQ struct {
	segments []segment
	stride   uint32 // segments in a slot: the link, then data
	slots    []srqSlot

	head, tail uint32 // the ends of the list of slots to post
	posted     uint16 // the producer index
	// freed is the top of a stack of retired slots. Pollers push, and the poster
	// takes it whole, so a slot cannot return to it in mid-swap.
	freed atomic.Uint32

	dev    *Device
	handle uint32
	buf    *dma.Buffer
	record record
}

type srqSlot struct {
	id    uint64
	below uint32 // slotPosted, or its successor on the stack of freed slots
}

const (
	noSlot     = math.MaxUint32
	slotPosted = noSlot - 1
)

// NewSRQ implements provider.Device.
func (d *Device) NewSRQ(pd provider.PD, cookie uint64, depth, maxSGE int) (provider.SRQ, error) {
	if deepest := min(int(d.caps.MaxSRQRecvWR), maxRingLen) - 1; depth > deepest {
		return nil, fmt.Errorf("a depth of %d is above the card's %d: %w", depth, deepest, syscall.EINVAL)
	}
	srq := newSRQ(&d.ctx.Space, d.records.alloc(), depth, maxSGE)
	srq.dev = d
	init := uverbs.SRQInit{Cookie: cookie, PD: pd.Handle}
	init.Depth, init.MaxSGE = srq.Caps()
	req := abi.CreateSRQ{BufAddr: srq.buf.Addr(), DBAddr: srq.record.addr()}
	var resp abi.CreateSRQResp
	var err error
	if srq.handle, err = d.ctx.CreateSRQ(init, uverbs.Data{In: dma.BytesOf(&req), Out: dma.BytesOf(&resp)}); err != nil {
		srq.release()
		return nil, uverbs.ExplainPin(err, len(srq.buf.Bytes))
	}
	return srq, nil
}

func newSRQ(space *dma.Space, r record, depth, maxSGE int) *SRQ {
	slots, stride := provider.CeilPow2(depth+1), provider.CeilPow2(1+maxSGE)
	srq := &SRQ{
		stride: uint32(stride), slots: make([]srqSlot, slots), tail: uint32(slots - 1),
		buf: space.Alloc(slots * stride * segmentSize), record: r,
	}
	srq.segments = dma.ViewSlice[segment](srq.buf.Bytes)
	srq.freed.Store(noSlot)
	for i := range srq.tail {
		srq.link(i, i+1)
	}
	return srq
}

// link writes next_wqe_index, which is bytes 2 and 3 of a slot.
func (srq *SRQ) link(slot, next uint32) { srq.segments[slot*srq.stride][0] = pair(next, 0) }

// PostRecv posts wrs[:n]. If that is not all of them, err says why.
func (srq *SRQ) PostRecv(wrs []verbs.RecvWR) (n int, err error) {
	for ; n < len(wrs); n++ {
		if srq.head == srq.tail && !srq.reclaim() {
			err = verbs.ErrQueueFull
			break
		}
		slot := srq.segments[srq.head*srq.stride:][:srq.stride]
		if err = writeRecv(slot[1:], &wrs[n], len(slot)-1); err != nil {
			break
		}
		state := &srq.slots[srq.head]
		state.id = wrs[n].ID
		dma.Publish(&state.below, slotPosted)
		srq.head = uint32(be64(slot[0][0]) >> 32)
	}
	srq.posted += uint16(n)
	// The card may read the record at any time: write the requests before it.
	dma.ToDevice()
	dma.Publish(&srq.record.words[0], be32(uint32(srq.posted)))
	return n, err
}

// reclaim appends the freed slots to the list, oldest first.
func (srq *SRQ) reclaim() bool {
	newest := srq.freed.Swap(noSlot)
	if newest == noSlot {
		return false
	}
	slot := newest
	for older := srq.slots[slot].below; older != noSlot; older = srq.slots[slot].below {
		srq.link(older, slot)
		slot = older
	}
	srq.link(srq.tail, slot)
	srq.tail = newest
	return true
}

// retire frees a slot and sets wc.ID. It reports false if the slot is not posted.
func (srq *SRQ) retire(slot uint32, wc *verbs.WC) bool {
	if int(slot) >= len(srq.slots) {
		return false
	}
	state := &srq.slots[slot]
	if atomic.LoadUint32(&state.below) != slotPosted {
		return false
	}
	wc.ID = state.id
	for {
		top := srq.freed.Load()
		dma.Publish(&state.below, top)
		if srq.freed.CompareAndSwap(top, slot) {
			return true
		}
	}
}

// Handle implements provider.SRQ.
func (srq *SRQ) Handle() uint32 { return srq.handle }

// Caps implements provider.SRQ.
func (srq *SRQ) Caps() (depth, maxSGE int) { return len(srq.slots) - 1, int(srq.stride) - 1 }

// Destroy implements provider.Object.
func (srq *SRQ) Destroy() error {
	if err := srq.dev.ctx.DestroySRQ(srq.handle); err != nil {
		return err
	}
	srq.release()
	return nil
}

func (srq *SRQ) release() {
	srq.buf.Release()
	srq.dev.records.free(srq.record)
}
