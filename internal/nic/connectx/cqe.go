package connectx

import (
	"encoding/binary"

	"github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/nic/engine"
	"github.com/adverb-rdma/adverb/internal/nic/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

func put16(field *uint16, v uint16) { binary.BigEndian.PutUint16(dma.BytesOf(field), v) }
func put32(field *uint32, v uint32) { binary.BigEndian.PutUint32(dma.BytesOf(field), v) }
func put64(field *uint64, v uint64) { binary.BigEndian.PutUint64(dma.BytesOf(field), v) }
func get16(field *uint16) uint16    { return binary.BigEndian.Uint16(dma.BytesOf(field)) }
func get32(field *uint32) uint32    { return binary.BigEndian.Uint32(dma.BytesOf(field)) }
func get64(field *uint64) uint64    { return binary.BigEndian.Uint64(dma.BytesOf(field)) }

var syndromes = map[verbs.Status]uint8{
	verbs.StatusLocalLength:          mlx5.MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
	verbs.StatusLocalQPOp:            mlx5.MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR,
	verbs.StatusLocalProtection:      mlx5.MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
	verbs.StatusFlushed:              mlx5.MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
	verbs.StatusBind:                 mlx5.MLX5_CQE_SYNDROME_MW_BIND_ERR,
	verbs.StatusBadResponse:          mlx5.MLX5_CQE_SYNDROME_BAD_RESP_ERR,
	verbs.StatusLocalAccess:          mlx5.MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR,
	verbs.StatusRemoteInvalidRequest: mlx5.MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
	verbs.StatusRemoteAccess:         mlx5.MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
	verbs.StatusRemoteOp:             mlx5.MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
	verbs.StatusRetryExceeded:        mlx5.MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
	verbs.StatusRNRRetryExceeded:     mlx5.MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
	verbs.StatusRemoteAborted:        mlx5.MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR,
	verbs.StatusGeneral:              0xff, // as is every code without a meaning
}

// CanReport says whether a CQE can carry a status.
func CanReport(s verbs.Status) bool { return syndromes[s] != 0 }

// Complete implements engine.Queues. A send's tag is its opcode<<24 | block index.
func (q *qp) Complete(c *engine.Completion) {
	ring := q.sendCQ
	if c.Recv {
		ring = q.recvCQ
	}
	cqe := ring.begin()
	put32(&cqe.SopDropQPN, c.Tag&0xff000000|q.Engine.Num())
	put16(&cqe.WQECounter, uint16(c.Tag))
	switch {
	case q.ctx.cqeVersion == 1:
		put32(&cqe.SRQNUIDX, q.userIndex)
	case c.Recv && q.srq != nil:
		put32(&cqe.SRQNUIDX, q.srq.Num)
	}
	if c.Status != verbs.StatusSuccess {
		failed := dma.View[mlx5.ErrCQE](dma.BytesOf(cqe))
		failed.Syndrome, failed.OpOwn = syndromes[c.Status], mlx5.MLX5_CQE_REQ_ERR<<4
		if c.Recv {
			failed.OpOwn = mlx5.MLX5_CQE_RESP_ERR << 4
		}
		ring.push(false, true)
		return
	}
	put32(&cqe.ByteCnt, c.Len)
	if q.Config.Stamped {
		put64(&cqe.Timestamp, q.ctx.card.Clock.stamp(c.Time, q.realTime))
		if q.ctx.file.Device.Polled { // lest the counter read earlier than a stamp
			q.ctx.refreshCounter()
		}
	}
	if c.Recv {
		describeArrival(cqe, c.Packet)
	}
	wide := len(c.Inline) > cqeLen/2
	switch {
	case wide:
		cqe.OpOwn |= mlx5.MLX5_INLINE_SCATTER_64
		copy(ring.entry[:cqeLen], c.Inline)
	case len(c.Inline) > 0:
		cqe.OpOwn |= mlx5.MLX5_INLINE_SCATTER_32
		copy(ring.entry[cqeLen:], c.Inline)
	}
	ring.push(wide, c.Recv && c.Packet.Solicited)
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
		put32(&cqe.ImmInvalPKey, p.Imm)
	}
	if p.Service == verbs.UD {
		flags := uint32(p.SL)<<24 | p.SrcQP
		if p.Global {
			flags |= 1 << 28
		}
		put32(&cqe.FlagsRqpn, flags)
		put16(&cqe.SLID, p.SLID)
	}
}
