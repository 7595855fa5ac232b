package mlx5

import (
	"errors"
	"math/bits"
	"sync"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// WQ is a work queue. Its ring and its completions are those of a raw QP's receive queue.
type WQ struct{ QP }

// NewWQ implements provider.RSSDevice.
func (d *Device) NewWQ(spec provider.QPSpec) (provider.QP, error) {
	var shape qpShape
	if err := shape.sizeRecv(&spec, &d.caps, int(d.caps.MaxRQDescSz)/segmentSize); err != nil {
		return nil, err
	}
	wq := &WQ{QP{
		dev: d, kind: verbs.Raw, recvCQ: spec.RecvCQ.(*CQ), index: d.indexes.take(),
		record: d.records.alloc(), buf: d.ctx.Space.Alloc(shape.recvBytes()),
	}}
	wq.Ctx = d.ctx
	wq.Granted = shape.caps
	ledger := provider.NewLedger(shape.caps.RecvDepth, shape.caps.RecvDepth)
	wq.rq.init(wq.buf.Bytes, ledger, &shape, &wq.record.words[abi.MLX5_RCV_DBR])
	req := abi.CreateWQ{
		BufAddr: wq.buf.Addr(), DBAddr: wq.record.addr(), UserIndex: wq.index,
		RQWQECount: uint32(shape.caps.RecvDepth), RQWQEShift: uint32(bits.TrailingZeros(uint(shape.recvStride))),
	}
	var resp abi.CreateWQResp
	var err error
	wq.ID, wq.QPN, err = d.ctx.CreateWQ(spec.Init(), uverbs.Data{In: dma.BytesOf(&req), Out: dma.BytesOf(&resp)})
	if err != nil {
		wq.release()
		return nil, uverbs.ExplainPin(err, shape.recvBytes())
	}
	if err := wq.setReady(true); err != nil {
		return nil, errors.Join(err, wq.Destroy())
	}
	return wq, nil
}

func (wq *WQ) setReady(ready bool) error {
	return wq.Ctx.SetWQReady(wq.ID, ready, uverbs.Data{In: dma.BytesOf(new(abi.ModifyWQ))})
}

// Modify implements provider.QP.
func (wq *WQ) Modify(*verbs.QPAttr, verbs.QPAttrMask, *uverbs.Path) error { return wq.setReady(false) }

// Destroy implements provider.Object.
func (wq *WQ) Destroy() error {
	if err := wq.Ctx.DestroyWQ(wq.ID); err != nil {
		return err
	}
	wq.release()
	return nil
}

var hashFields = map[verbs.HashFields]uint64{
	verbs.HashIPv4: abi.MLX5_RX_HASH_SRC_IPV4 | abi.MLX5_RX_HASH_DST_IPV4,
	verbs.HashIPv6: abi.MLX5_RX_HASH_SRC_IPV6 | abi.MLX5_RX_HASH_DST_IPV6,
	verbs.HashTCP:  abi.MLX5_RX_HASH_SRC_PORT_TCP | abi.MLX5_RX_HASH_DST_PORT_TCP,
	verbs.HashUDP:  abi.MLX5_RX_HASH_SRC_PORT_UDP | abi.MLX5_RX_HASH_DST_PORT_UDP,
}

// NewRSS implements provider.RSSDevice.
func (d *Device) NewRSS(pd provider.PD, table uint32, hash verbs.HashFields, key *[40]byte) (uint32, error) {
	req := abi.CreateQPRSS{RxHashFunction: abi.MLX5_RX_HASH_FUNC_TOEPLITZ, RxKeyLen: uint8(len(key))}
	copy(req.RxHashKey[:], key[:])
	for field, mask := range hashFields {
		if hash&field != 0 {
			req.RxHashFieldsMask |= mask
		}
	}
	var resp abi.CreateQPResp
	return d.ctx.CreateRSSQP(pd.Handle, table, uverbs.Data{In: dma.BytesOf(&req), Out: dma.BytesOf(&resp)})
}

// An indexPool hands out the user indexes of raw QPs and WQs. They start at 1, since every
// other QP has 0.
type indexPool struct {
	mu      sync.Mutex
	highest uint32
	unused  []uint32
}

func (p *indexPool) take() uint32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.unused) - 1; last >= 0 {
		index := p.unused[last]
		p.unused = p.unused[:last]
		return index
	}
	p.highest++
	return p.highest
}

// release takes back an index, unless it is 0.
func (p *indexPool) release(index uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if index != 0 {
		p.unused = append(p.unused, index)
	}
}
