package connectx

import (
	"github.com/adverb-rdma/adverb/internal/abi/ifc"
	"github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/nic/card/rings"
	"github.com/adverb-rdma/adverb/internal/nic/engine"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// Complete implements engine.Queues. A send's tag is its opcode<<24 | block index.
func (q *QP) Complete(c *engine.Completion) {
	cq := q.sendCQ
	if c.Recv {
		cq = q.recvCQ
	}
	cqe := cq.begin()
	rings.Put32(&cqe.SopDropQPN, c.Tag&0xff000000|q.Num())
	rings.Put16(&cqe.WQECounter, uint16(c.Tag))
	switch {
	case q.userIndex != NoUserIndex:
		rings.Put32(&cqe.SRQNUIDX, q.userIndex)
	case c.Recv && q.srq != nil:
		rings.Put32(&cqe.SRQNUIDX, q.srq.Num)
	}
	if c.Status != verbs.StatusSuccess {
		failed := dma.View[mlx5.ErrCQE](dma.BytesOf(cqe))
		failed.Syndrome = rings.Syndrome(c.Status)
		if c.PageFault {
			failed.VendorErrSynd = mlx5.MLX5_CQE_VENDOR_SYNDROME_ODP_PFAULT
		}
		failed.OpOwn = mlx5.MLX5_CQE_REQ_ERR << 4
		if c.Recv {
			failed.OpOwn = mlx5.MLX5_CQE_RESP_ERR << 4
		}
		cq.push(false, true)
		return
	}
	rings.Put32(&cqe.ByteCnt, c.Len)
	if q.stamped {
		rings.Put64(&cqe.Timestamp, q.card.stamp(c.Time, q.realTime))
		if q.uar.polled.Registers != nil {
			q.card.refreshCounterPages() // The counter must never read earlier than a stamp.
		}
	}
	if c.Frame != nil {
		describeFrame(cqe, c.Frame)
		cq.push(false, false)
		return
	}
	if c.Recv {
		describeArrival(cqe, c.Packet)
	}
	if c.More && cq.hold() {
		return
	}
	wide := len(c.Inline) > CQELen/2
	switch {
	case wide:
		cqe.OpOwn |= mlx5.MLX5_INLINE_SCATTER_64
		copy(cq.entry[:CQELen], c.Inline)
	case len(c.Inline) > 0:
		cqe.OpOwn |= mlx5.MLX5_INLINE_SCATTER_32
		copy(cq.entry[CQELen:], c.Inline)
	}
	cq.push(wide, c.Recv && c.Packet.Solicited)
}

func describeArrival(cqe *mlx5.CQE64, p *roce.Packet) {
	switch {
	case p.Kind == roce.Write:
		cqe.OpOwn = mlx5.MLX5_CQE_RESP_WR_IMM << 4
	case p.HasImm:
		cqe.OpOwn = mlx5.MLX5_CQE_RESP_SEND_IMM << 4
	case p.Invalidate:
		cqe.OpOwn = mlx5.MLX5_CQE_RESP_SEND_INV << 4
	default:
		cqe.OpOwn = mlx5.MLX5_CQE_RESP_SEND << 4
	}
	if p.HasImm || p.Invalidate {
		rings.Put32(&cqe.ImmInvalPKey, p.Imm)
	}
	if p.Service == roce.DC {
		rings.Put32(&cqe.FlagsRqpn, levelOrType(p)<<24|p.Session.Initiator)
		rings.Put16(&cqe.SLID, p.SLID)
	}
	if p.Service == verbs.UD {
		flags := levelOrType(p)<<24 | p.SrcQP
		if p.Global {
			flags |= 1 << 28
		}
		if p.DestQP == engine.ManagementQPN { // mlx5_ib's handle_responder wants these of a MAD.
			rings.Put32(&cqe.ImmInvalPKey, uint32(p.PKey))
			if p.VLAN != 0 {
				cqe.L4HdrTypeEtc = 1 // The packet had a tag.
				rings.Put16(&cqe.VlanInfo, uint16(p.SL)<<13|p.VLAN)
			}
		}
		rings.Put32(&cqe.FlagsRqpn, flags)
		rings.Put16(&cqe.SLID, p.SLID)
	}
}

// levelOrType returns a datagram's service level on InfiniBand. On RoCE the CQE's field holds the
// packet's type instead, which mlx5_ib's handle_responder and UCX's uct_ud_iface_check_grh read.
func levelOrType(p *roce.Packet) uint32 {
	const overUDP = 1 << 3
	switch {
	case p.DLID != 0:
		return uint32(p.SL)
	case p.IsIPv4():
		return overUDP | ifc.MLX5_CQE_ROCE_L3_HEADER_TYPE_IPV4
	}
	return overUDP | ifc.MLX5_CQE_ROCE_L3_HEADER_TYPE_IPV6
}
