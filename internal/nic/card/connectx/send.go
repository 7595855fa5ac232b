package connectx

import (
	"encoding/binary"

	"github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/nic/card"
	"github.com/adverb-rdma/adverb/internal/nic/card/rings"
	"github.com/adverb-rdma/adverb/internal/nic/engine"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

// A WQE is made of segments, and takes whole blocks of the send ring.
const (
	segment = rings.Segment
	block   = mlx5.MLX5_SEND_WQE_BB

	addressLen = 3 * segment // This is the size of a WQEAV.
)

// NextSend implements engine.Queues.
func (q *QP) NextSend(r *engine.Request) bool {
	if q.sendTaken == q.sendRung {
		return false
	}
	r.Tag = uint32(q.sendTaken)
	wqe, ok := q.takeWQE()
	if !ok {
		r.Status = verbs.StatusLocalQPOp
		return true
	}
	ctrl := dma.View[mlx5.WQECtrlSeg](wqe)
	opcode := uint8(rings.Get32(&ctrl.OpmodIdxOpcode))
	r.Newest = q.sendTaken == q.sendRung
	r.Tag |= uint32(opcode) << 24
	r.Signaled = ctrl.FmCeSe&mlx5.MLX5_WQE_CTRL_CQ_UPDATE != 0
	r.Solicited = ctrl.FmCeSe&mlx5.MLX5_WQE_CTRL_SOLICITED != 0
	r.Fence = ctrl.FmCeSe > mlx5.MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE|0x1f // Linux has three stronger modes.
	r.Imm = rings.Get32(&ctrl.Imm)
	if !q.decode(r, opcode, wqe[segment:]) {
		r.Status = verbs.StatusLocalQPOp
	}
	return true
}

// takeWQE copies out the next WQE, which may wrap. If its size, index or QP number is
// wrong, takeWQE consumes a single block and returns false.
func (q *QP) takeWQE() ([]byte, bool) {
	wqe := q.uar.wqe[:]
	first := q.sendTaken
	rung := int(q.sendRung - first)
	q.sendTaken++
	if !q.readBlock(first, wqe) {
		return nil, false
	}
	ctrl := dma.View[mlx5.WQECtrlSeg](wqe)
	size := int(rings.Get32(&ctrl.QPNDS)&0x3f) * segment
	blocks := (size + block - 1) / block
	index := uint16(rings.Get32(&ctrl.OpmodIdxOpcode) >> 8)
	if size == 0 || blocks > rung || index != first || rings.Get32(&ctrl.QPNDS)>>8 != q.Num() {
		return nil, false
	}
	q.sendTaken = first + uint16(blocks)
	for i := 1; i < blocks; i++ {
		if !q.readBlock(first+uint16(i), wqe[i*block:]) {
			return nil, false
		}
	}
	return wqe[:size], true
}

func (q *QP) readBlock(index uint16, b []byte) bool {
	if ring := q.sendRing.Bytes(); ring != nil {
		copied := [block]byte(ring[q.blockOffset(index):]) // A direct assignment would call memmove.
		*(*[block]byte)(b) = copied
		return true
	}
	if q.sendRung-index == 1 { // No block follows, so there is nothing to prefetch.
		return q.sendRing.Read(q.blockOffset(index), b[:block]) == mem.OK
	}
	return q.sendRing.Fetch(q.blockOffset(index), b[:block]) == mem.OK
}

func (q *QP) blockOffset(index uint16) uint64 {
	return q.sendOffset + uint64(uint32(index)&(q.sendBlocks-1))*block
}

// decode reads the segments that follow the control segment.
func (q *QP) decode(r *engine.Request, opcode uint8, b []byte) bool {
	switch {
	case opcode == mlx5.MLX5_OPCODE_NOP:
		r.Signaled = r.Signaled || q.signalNOP
		q.signalNOP = false
		return true
	case q.Service == engine.Raw:
		return q.decodeEthernet(r, opcode, b)
	case opcode == mlx5.MLX5_OPCODE_UMR:
		return q.decodeUMR(r, b)
	case opcode == mlx5.MLX5_OPCODE_SEND_INVAL:
		r.Kind = roce.Send
		r.Invalidate = true
	default:
		if !rings.DecodeOpcode(r, opcode) {
			return false
		}
	}
	switch q.Service {
	case verbs.UD:
		return len(b) >= addressLen && q.decodeAddress(r, dma.View[mlx5.WQEAV](b)) && rings.DecodeData(r, b[addressLen:])
	case engine.DCInitiator:
		if len(b) < addressLen || !q.decodeAddress(r, dma.View[mlx5.WQEAV](b)) {
			return false
		}
		r.DCKey = binary.BigEndian.Uint64(b)
		r.Stream = binary.BigEndian.Uint16(dma.View[mlx5.WQECtrlSeg](q.uar.wqe[:]).DCIStreamChannelID[:])
		b = b[addressLen:]
	case engine.XRCInitiator:
		if len(b) < segment {
			return false
		}
		r.SRQ = binary.BigEndian.Uint32(b) & mask24
		b = b[segment:]
	}
	return rings.DecodeConnected(r, b) && (r.Kind != roce.ReadRequest || len(r.SGEs) <= mlx5.MLX5_MAX_SGE_RD)
}

func (q *QP) decodeAddress(r *engine.Request, seg *mlx5.WQEAV) bool {
	word := rings.Get32(&seg.GRHGIDFl)
	av := card.AddressVector{
		DLID: rings.Get16(&seg.RLID), SL: seg.StatRateSL, Global: word>>30&1 != 0,
		DGID: seg.RGID, SGIDIndex: uint8(word >> 20), FlowLabel: word, HopLimit: seg.HopLimit, TrafficClass: seg.Tclass,
		DMAC: seg.RMAC, Priority: seg.StatRateSL >> 1,
	}
	isRoCE := !q.card.InfiniBand()
	if isRoCE {
		av.Global = true
		av.SL = 0 // On RoCE the field holds a VLAN priority.
	}
	route, err := q.card.Resolve(av)
	if err != nil || rings.Get32(&seg.DqpDct)&mlx5.MLX5_EXTENDED_UD_AV == 0 {
		return false
	}
	r.Route = route
	r.DestQP = rings.Get32(&seg.DqpDct) & mask24
	r.QKey = rings.Get32(&seg.QKey)
	if isRoCE {
		r.Route.SrcPort = av.DLID // On RoCE the LID's field holds the UDP source port.
		if q.card.GIDTable == nil && seg.RMAC != roce.MAC(route.Dst) {
			r.Route.Dst = verbs.GID{} // A frame for the wrong MAC reaches no one.
		}
	}
	return true
}
