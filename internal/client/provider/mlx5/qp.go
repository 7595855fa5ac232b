package mlx5

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"syscall"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

const (
	blockSize    = abi.MLX5_SEND_WQE_BB
	segmentSize  = mellanox.SegmentSize
	inlineHeader = mellanox.InlineHeader

	cacheWay = 4 << 10 // Addresses that lie so far apart share a set of the CPU's first cache.

	maxRingLen    = 1 << 15 // The WQE counters have 16 bits.
	minSendBlocks = 4       // libmlx5 gives no connected QP fewer, so firmware may never have seen fewer.
)

// QP is a queue pair.
type QP struct {
	// A poll finds this and the receives' ledger in one cache line.
	plainRecvCQ *CQ // plainRecvCQ is recvCQ if the QP is connected and has no SRQ, and else nil.
	rq          recvQueue

	datagramCQ     *CQ  // datagramCQ is plainRecvCQ for a UD QP.
	sendCQ, recvCQ *CQ  // Each is nil if nothing of the QP completes there.
	srq            *SRQ // srq is nil if the QP has its own receive queue.
	sq             sendQueue

	kind   verbs.QPType
	slMask uint8  // slMask is 0 on RoCE, where a CQE has the packet's type in place of a service level.
	index  uint32 // index is the user index of a raw QP, and 0 for any other.

	provider.KernelQP
	dev    *Device
	buf    *dma.Buffer // buf holds the receive ring, and then the send ring.
	record record
}

// qpShape is how a QP's rings are laid out.
type qpShape struct {
	caps       uverbs.QPCaps // caps has the sizes that were granted.
	sendBlocks int
	recvStride int
	sendOffset int // The send ring begins so many bytes into the buffer.
}

func (s *qpShape) recvBytes() int { return s.caps.RecvDepth * s.recvStride }
func (s *qpShape) ringBytes() int { return s.sendOffset + s.sendBlocks*blockSize }
func (s *qpShape) sendSlots() int { return provider.CeilPow2(s.caps.SendDepth) }

// ledgerBytes is the size of the two ledgers, which follow the rings. Small ones often fit in the rings' last page.
func (s *qpShape) ledgerBytes() int {
	return (s.caps.RecvDepth + s.sendSlots()) * dma.SizeOf[provider.Request]()
}

// ledgerSlack is the room in which the ledgers' start varies from QP to QP. With one offset for all, they
// would compete for a few sets of the CPU's cache. A QP gets it only if it adds at most an eighth.
func (s *qpShape) ledgerSlack() int {
	if s.ringBytes()+s.ledgerBytes() < 8*cacheWay {
		return 0
	}
	return cacheWay
}

// ledgerOffset takes the variation from the QP's record, since each in a page has a cache line of its own.
func (s *qpShape) ledgerOffset(r record) int {
	if s.ledgerSlack() == 0 {
		return s.ringBytes()
	}
	return s.ringBytes() + r.off%cacheWay
}

func (s *qpShape) memoryBytes() int { return s.ringBytes() + s.ledgerSlack() + s.ledgerBytes() }

// sendHeader returns the most bytes that lie before a request's data. An atomic always fits
// the blocks that those and one more segment take.
func sendHeader(kind verbs.QPType) int {
	switch kind {
	case verbs.UD:
		return segmentSize + dma.SizeOf[abi.WQEAV]()
	case verbs.DCI:
		return 2*segmentSize + dma.SizeOf[abi.WQEAV]()
	case verbs.Raw:
		return segmentSize + dma.SizeOf[abi.WQEEthSeg]()
	}
	return 2 * segmentSize // These are the control and remote address segments.
}

// shapeQP sizes the rings so that a full queue of the largest requests fits.
func shapeQP(spec *provider.QPSpec, card *abi.AllocUcontextResp) (qpShape, error) {
	header := sendHeader(spec.Type)
	receives := spec.SRQ == nil && spec.Type != verbs.DCI
	longest := min(int(card.MaxSQDescSz), mellanox.MaxWQESize)
	maxSGE := min((longest-header)/segmentSize, abi.MLX5_MAX_SGE_RD)
	maxInline := longest - header - inlineHeader
	if receives {
		maxSGE = min(maxSGE, int(card.MaxRQDescSz)/segmentSize)
	}
	switch {
	case spec.MaxSGE > maxSGE:
		return qpShape{}, spec.TooLarge("MaxSGE", spec.MaxSGE, maxSGE)
	case spec.MaxInline > maxInline:
		return qpShape{}, spec.TooLarge("MaxInline", spec.MaxInline, maxInline)
	}
	blocks := (header + max(spec.MaxSGE*segmentSize, inlineHeader+spec.MaxInline) + blockSize - 1) / blockSize
	if spec.Windows {
		blocks = max(blocks, bindBlocks)
	}
	if deepest := min(int(card.MaxSendWqebb), maxRingLen) / blocks; spec.SendDepth > deepest {
		return qpShape{}, fmt.Errorf("SendDepth %d is above the %d that fit with MaxSGE %d and MaxInline %d; "+
			"lower one of the three: %w",
			spec.SendDepth, deepest, spec.MaxSGE, spec.MaxInline, syscall.EINVAL)
	}
	s := qpShape{sendBlocks: provider.CeilPow2(spec.SendDepth * blocks)}
	if uverbs.QPTypes[spec.Type].Connects() {
		s.sendBlocks = max(s.sendBlocks, minSendBlocks)
	}
	payload := min(blocks*blockSize, longest) - header
	s.caps = uverbs.QPCaps{
		SendDepth: min(provider.CeilPow2(spec.SendDepth), s.sendBlocks/blocks),
		MaxSGE:    min(payload/segmentSize, maxSGE),
		MaxInline: payload - inlineHeader,
	}
	if !receives {
		return s, nil
	}
	err := s.sizeRecv(spec, card, maxSGE)
	s.sendOffset = s.recvBytes()
	if spec.Type == verbs.Raw { // The card has two queues, each with pages of its own.
		s.sendOffset = (s.sendOffset + dma.PageSize - 1) &^ (dma.PageSize - 1)
	}
	return s, err
}

// sizeRecv sizes the receive ring, of a QP that may have so many pieces in a receive.
func (s *qpShape) sizeRecv(spec *provider.QPSpec, card *abi.AllocUcontextResp, maxSGE int) error {
	if spec.MaxRecvSGE > maxSGE {
		return spec.TooLarge("MaxRecvSGE", spec.MaxRecvSGE, maxSGE)
	}
	if deepest := min(int(card.MaxRecvWR), maxRingLen); spec.RecvDepth > deepest {
		return fmt.Errorf("RecvDepth %d is above the card's %d: %w", spec.RecvDepth, deepest, syscall.EINVAL)
	}
	recvSGEs := provider.CeilPow2(spec.RecvSGEs())
	s.recvStride = recvSGEs * segmentSize
	// The receive ring fills whole blocks, because the send ring follows it.
	s.caps.RecvDepth = max(provider.CeilPow2(spec.RecvDepth), blockSize/s.recvStride)
	if spec.MaxRecvSGE != 0 {
		s.caps.MaxRecvSGE = min(recvSGEs, maxSGE)
	} else {
		s.caps.MaxSGE = min(s.caps.MaxSGE, recvSGEs)
	}
	return nil
}

// NewQP implements provider.Device.
func (d *Device) NewQP(spec provider.QPSpec) (provider.QP, error) {
	if spec.Type == verbs.DCT {
		return d.newTarget(&spec)
	}
	shape, err := shapeQP(&spec, &d.caps)
	if err != nil {
		return nil, err
	}
	memory := d.memory.Take(shape.memoryBytes(), dma.AllocPages)
	qp := newQP(&spec, &shape, d.features, &d.ctx.Space, memory, d.records.alloc())
	qp.dev = d
	if spec.Type == verbs.Raw {
		qp.index = d.indexes.take()
		qp.sq.framer = &framer{d.copiedHeader(), spec.Memory, d.ctx.Space.Pin(qp.sq.bytes)}
	}
	if err := qp.create(&spec, &shape); err != nil {
		qp.release()
		return nil, err
	}
	return qp, nil
}

// newQP makes the rings of a QP that has no number and no doorbell yet.
func newQP(spec *provider.QPSpec, shape *qpShape, features verbs.Features, space *dma.Space,
	memory []byte, r record) *QP {
	qp, _ := spec.Home.(*QP)
	if qp == nil {
		qp = new(QP)
	}
	*qp = QP{
		sendCQ: spec.SendCQ.(*CQ), recvCQ: spec.RecvCQ.(*CQ), kind: spec.Type,
		record: r, buf: space.Pin(slices.Clip(memory[:shape.ringBytes()])),
	}
	qp.Granted = shape.caps
	qp.srq, _ = spec.SRQ.(*SRQ)
	switch {
	case qp.srq != nil:
	case spec.Type == verbs.UD:
		qp.datagramCQ = qp.recvCQ
	case uverbs.QPTypes[spec.Type].Connects():
		qp.plainRecvCQ = qp.recvCQ
	}
	if spec.Link != verbs.LinkEthernet {
		qp.slMask = 15
	}
	granted := *spec
	granted.QPCaps = shape.caps
	rules := provider.NewSendRules(&granted, features)
	slots := dma.ViewSlice[provider.Request](memory[shape.ledgerOffset(r):][:shape.ledgerBytes()])
	receives := provider.LedgerIn(slots[:shape.caps.RecvDepth], shape.caps.RecvDepth)
	sends := provider.LedgerIn(slots[shape.caps.RecvDepth:], shape.caps.SendDepth)
	qp.sq.init(qp.buf.Bytes[shape.sendOffset:], sends, rules, &r.words[abi.MLX5_SND_DBR])
	qp.rq.init(qp.buf.Bytes[:shape.recvBytes()], receives, shape, &r.words[abi.MLX5_RCV_DBR])
	if spec.Type == verbs.DCI {
		qp.recvCQ = nil
		qp.sq.streamMask = math.MaxUint16
	}
	return qp
}

func (qp *QP) create(spec *provider.QPSpec, shape *qpShape) (err error) {
	d := qp.dev
	if qp.recvCQ != nil && qp.sendCQ.realTime != qp.recvCQ.realTime {
		return fmt.Errorf("this card gives a QP one stamp format, and only one of its CQs has RawTicks; "+
			"give RawTicks to both or to neither: %w", errors.ErrUnsupported)
	}
	init := spec.Init()
	req := qp.driverData(spec, shape)
	if !d.uars.static {
		if qp.sq.doorbell, err = d.uars.take(); err != nil {
			return err
		}
		req.Flags |= abi.MLX5_QP_FLAG_UAR_PAGE_INDEX
		req.BfregIndex = qp.sq.doorbell.uar
	}

	var resp abi.CreateQPResp
	_, err = qp.Create(d.ctx, init, uverbs.Data{In: dma.BytesOf(&req), Out: dma.BytesOf(&resp)})
	if errors.Is(err, syscall.EOPNOTSUPP) && d.features.Has(verbs.FeatureRealTime) && !qp.sendCQ.realTime {
		return fmt.Errorf("%w (this card may stamp only real time; use WallClock, not RawTicks)", err)
	}
	if err != nil {
		return uverbs.ExplainPin(err, len(qp.buf.Bytes))
	}
	qp.sq.qpnField = mellanox.Pair(0, qp.QPN<<8)
	if d.uars.static {
		if qp.sq.doorbell, err = d.uars.takeStatic(resp.BfregIndex); err != nil {
			return errors.Join(err, d.ctx.DestroyQP(qp.ID))
		}
	}
	return nil
}

// driverData describes the rings and the type of a new QP.
func (qp *QP) driverData(spec *provider.QPSpec, shape *qpShape) abi.CreateQP {
	req := abi.CreateQP{
		BufAddr: qp.buf.Addr(), DBAddr: qp.record.addr(), SQWQECount: uint32(shape.sendBlocks), UIDX: qp.dev.userIndex(),
	}
	if shape.recvStride != 0 {
		req.RQWQECount = uint32(shape.caps.RecvDepth)
		req.RQWQEShift = uint32(bits.TrailingZeros(uint(shape.recvStride)))
	}
	switch spec.Type {
	case verbs.Raw:
		req.UIDX = qp.index
		req.SQBufAddr = qp.sq.framer.ring.Addr()
	case verbs.DCI:
		req.Flags = abi.MLX5_QP_FLAG_TYPE_DCI
	}
	// No stream may fail alone, since only a DEVX command could start it again.
	if spec.Streams > 1 {
		req.Flags |= abi.MLX5_QP_FLAG_DCI_STREAM
		req.DCIStreams.LogNumConcurent = uint8(bits.TrailingZeros(uint(spec.Streams)))
	}
	return req
}

// PostSend posts wrs[:n]. If that is not all of them, err says why.
func (qp *QP) PostSend(wrs []verbs.SendWR) (n int, err error) { return qp.sq.post(wrs) }

// PostRecv posts wrs[:n]. If that is not all of them, err says why.
func (qp *QP) PostRecv(wrs []verbs.RecvWR) (n int, err error) { return qp.rq.post(wrs) }

// Repost serves repost.Receives.
func (qp *QP) Repost(n int) error { return qp.rq.repost(n) }

// Flush implements provider.QP.
func (qp *QP) Flush(side provider.Side, to []verbs.WC) []verbs.WC {
	if side == provider.Send {
		return qp.sq.ledger.Flush(qp.QPN, to)
	}
	return qp.rq.ledger.Flush(qp.QPN, to)
}

// Rewind implements provider.QP.
func (qp *QP) Rewind(side provider.Side) {
	if side == provider.Send {
		qp.sq.ledger.Rewind()
		qp.sq.nextBlock = 0
		dma.Publish(qp.sq.record, 0)
		return
	}
	qp.rq.ledger.Rewind()
	dma.Publish(qp.rq.record, 0)
}

// Destroy implements provider.Object.
func (qp *QP) Destroy() error {
	if err := qp.dev.ctx.DestroyQP(qp.ID); err != nil {
		return err
	}
	qp.release()
	return nil
}

func (qp *QP) release() {
	qp.dev.memory.Reset()
	qp.buf.Release()
	if qp.sq.framer != nil {
		qp.sq.framer.ring.Release()
	}
	if qp.record.page != nil {
		qp.dev.records.free(qp.record)
	}
	qp.dev.indexes.release(qp.index)
	qp.dev.uars.release(qp.sq.doorbell)
}
