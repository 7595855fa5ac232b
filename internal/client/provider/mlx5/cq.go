package mlx5

import (
	"math"
	"runtime"
	"slices"
	"sync/atomic"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// Words of a CQ's doorbell record.
const (
	recordConsumed = 0
	recordArm      = 1
)

// CQ is a completion queue.
type CQ struct {
	cqRing
	next   uint32 // next is the consumer index.
	record record

	near       *clockpage.Near
	stampFlags verbs.WCFlags
	stampMask  uint64 // stampMask is all ones if completions carry a stamp.

	qps provider.Table[QP]
	// framers has the raw QPs and the WQs, by their user indexes. They are not in qps.
	framers provider.Table[QP]

	provider.Kernel
	dev      *Device
	num      uint32
	realTime bool // The kernel gives this CQ's QPs real-time stamps; see get_ts_format.
	arm      dma.Register
	fired    atomic.Uint32 // fired counts the events read. It is the sequence number for Arm.
}

// cqRing is the memory of a CQ. It has a power of two of entries, and the card
// uses all but one.
type cqRing struct {
	first     dma.Base // first is the first CQE in buf. A CQE is the last 64 bytes of an entry.
	entrySize uint32
	byteMask  uint32 // byteMask is the ring's size in bytes, less one.
	size      uint32
	buf       *dma.Buffer
}

func newCQRing(space *dma.Space, depth, entrySize int) cqRing {
	size := provider.CeilPow2(depth + 1)
	r := cqRing{
		entrySize: uint32(entrySize), byteMask: uint32(size*entrySize - 1), size: uint32(size),
		buf: space.Alloc(size * entrySize),
	}
	r.first = dma.BaseOf(r.buf.Bytes[entrySize-dma.SizeOf[abi.CQE64]():])
	// create_cq_user does not initialise the ring, and an entry of zeros would look ready.
	for i := range r.size {
		r.entry(i).OpOwn = abi.MLX5_CQE_INVALID << 4
	}
	return r
}

func (r *cqRing) entry(index uint32) *abi.CQE64 {
	return dma.At[abi.CQE64](r.first, index*r.entrySize&r.byteMask)
}

// NewCQ implements provider.Device.
func (d *Device) NewCQ(spec provider.CQSpec) (provider.CQ, error) {
	arm, uar, err := d.uars.forCQ()
	if err != nil {
		return nil, err
	}
	cq := newCQ(newCQRing(&d.ctx.Space, spec.Depth, d.cacheLine()), d.records.alloc(), &spec)
	cq.dev = d
	cq.Ctx = d.ctx
	cq.arm = arm
	// A QP's two CQs must agree on the format. One without stamps sides with the
	// wall-clock CQs, which are real-time wherever the card can do that.
	cq.realTime = d.features.Has(verbs.FeatureRealTime) && spec.Stamps != provider.FreeRunning

	req := abi.CreateCQ{BufAddr: cq.buf.Addr(), DBAddr: cq.record.addr(), CQESize: cq.entrySize}
	if !d.uars.static && uar <= math.MaxUint16 {
		req.Flags = abi.MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX
		req.UARPageIndex = uint16(uar)
	}
	if cq.realTime {
		req.Flags |= abi.MLX5_IB_CREATE_CQ_FLAGS_REAL_TIME_TS
	}
	var resp abi.CreateCQResp
	init := spec.Init(cq.Depth())
	data := uverbs.Data{In: dma.BytesOf(&req), Out: dma.BytesOf(&resp)}
	if uar <= math.MaxUint16 {
		cq.ID, _, err = d.ctx.CreateCQ(init, data)
	} else {
		// Only a card with a very large BAR has such a UAR. The attribute needs Linux 6.11.
		index := uverbs.In(abi.MLX5_IB_ATTR_CREATE_CQ_UAR_INDEX, dma.BytesOf(&uar))
		cq.ID, _, err = d.ctx.CreateCQWith(init, data, index)
	}
	if err != nil {
		cq.release()
		return nil, uverbs.ExplainPin(err, len(cq.buf.Bytes))
	}
	cq.num = resp.CQN
	return cq, nil
}

func newCQ(ring cqRing, r record, spec *provider.CQSpec) *CQ {
	cq := &CQ{cqRing: ring, record: r, near: spec.Near}
	if spec.Stamps != provider.NoStamps {
		cq.stampFlags = verbs.WCTicks
		cq.stampMask = math.MaxUint64
	}
	if spec.Stamps == provider.RealTime {
		cq.stampFlags |= verbs.WCRealTime
	}
	return cq
}

// Depth implements provider.CQ.
func (cq *CQ) Depth() int { return int(cq.size) - 1 }

// Attach implements provider.CQ.
func (cq *CQ) Attach(qp provider.QP) {
	table, key, q := cq.placeOf(qp)
	table.Put(key, q)
}

// Detach implements provider.CQ.
func (cq *CQ) Detach(qp provider.QP) {
	if table, key, q := cq.placeOf(qp); table.Get(key) == q {
		table.Delete(key)
	}
}

// placeOf returns where the poller looks for a QP or a WQ, and what it finds.
func (cq *CQ) placeOf(qp provider.QP) (table *provider.Table[QP], key uint32, q *QP) {
	if wq, ok := qp.(*WQ); ok {
		q = &wq.QP
	} else {
		q = qp.(*QP)
	}
	if q.index != 0 {
		return &cq.framers, q.index, q
	}
	return &cq.qps, q.QPN, q
}

// Ready implements provider.CQ.
func (cq *CQ) Ready() bool { return cq.countReady(1) != 0 }

// Drain implements provider.CQ.
func (cq *CQ) Drain(to []verbs.WC) []verbs.WC {
	n := cq.countReady(int(cq.size))
	to = slices.Grow(to, n)
	n = cq.Poll(to[len(to):][:n])
	return to[:len(to)+n]
}

// Arm implements provider.CQ.
func (cq *CQ) Arm(solicitedOnly bool) error {
	word := (cq.fired.Load()&3)<<28 | cq.next&mask24
	if solicitedOnly {
		word |= abi.MLX5_CQ_DB_REQ_NOT_SOL
	}
	dma.Publish(&cq.record.words[recordArm], mellanox.BE32(word))
	cq.arm.Ring(mellanox.Pair(word, cq.num))
	return nil
}

// Fired implements provider.CQ.
func (cq *CQ) Fired() { cq.fired.Add(1) }

// Resize implements provider.CQ.
func (cq *CQ) Resize(depth int, to []verbs.WC) ([]verbs.WC, error) {
	if provider.CeilPow2(depth+1) == int(cq.size) {
		return to, nil
	}
	// The card refuses to shrink below what it believes outstanding, and needs a
	// free entry to mark the end of the old ring.
	to = cq.Drain(to)
	ctx := cq.Ctx
	ring := newCQRing(&ctx.Space, depth, int(cq.entrySize))
	req := abi.ResizeCQ{BufAddr: ring.buf.Addr(), CQESize: uint16(ring.entrySize)}
	if _, err := ctx.ResizeCQ(cq.ID, int(ring.size)-1, uverbs.Data{In: dma.BytesOf(&req)}); err != nil {
		ring.buf.Release()
		return to, uverbs.ExplainPin(err, len(ring.buf.Bytes))
	}
	return cq.moveTo(ring, to)
}

// markerTries bounds the wait for the entry that ends the old ring. The card
// writes it before it answers the command, so the first look should find it.
const markerTries = 1000

// moveTo consumes the old ring up to the card's marker, and continues in ring.
// The index runs on, so the marker's place in the new ring stays empty.
func (cq *CQ) moveTo(ring cqRing, to []verbs.WC) ([]verbs.WC, error) {
	err := verbs.ErrOverrun // Without the marker, our place in the new ring is unknown.
	for tries := 0; err != nil && tries < markerTries; {
		if !cq.Ready() {
			tries++
			runtime.Gosched()
			continue
		}
		// The card writes the owner byte last: read it before the rest of the CQE.
		dma.FromDevice()
		var wc [1]verbs.WC
		if cq.entry(cq.next).OpOwn>>4 == abi.MLX5_CQE_RESIZE_CQ {
			err = nil
		}
		to = append(to, wc[:cq.consume(wc[:])]...)
	}
	cq.buf.Release()
	cq.cqRing = ring
	cq.publish()
	return to, err
}

// Destroy implements provider.Object.
func (cq *CQ) Destroy() error {
	if err := cq.Ctx.DestroyCQ(cq.ID); err != nil {
		return err
	}
	cq.release()
	return nil
}

func (cq *CQ) release() {
	cq.buf.Release()
	cq.dev.records.free(cq.record)
}
