package mlx5

//abi:include infiniband/mlx5dv.h

// Words of a QP's doorbell record.
const (
	MLX5_RCV_DBR = 0
	MLX5_SND_DBR = 1
)

// Opcodes.
const (
	MLX5_OPCODE_NOP            = 0
	MLX5_OPCODE_SEND_INVAL     = 1
	MLX5_OPCODE_RDMA_WRITE     = 8
	MLX5_OPCODE_RDMA_WRITE_IMM = 9
	MLX5_OPCODE_SEND           = 10
	MLX5_OPCODE_SEND_IMM       = 11
	MLX5_OPCODE_RDMA_READ      = 16
	MLX5_OPCODE_ATOMIC_CS      = 17
	MLX5_OPCODE_ATOMIC_FA      = 18
	MLX5_OPCODE_UMR            = 37
)

// Flags and markers in a WQE.
const (
	MLX5_INVALID_LKEY                   = 0x100
	MLX5_EXTENDED_UD_AV                 = 0x80000000
	MLX5_WQE_CTRL_CQ_UPDATE             = 8
	MLX5_WQE_CTRL_SOLICITED             = 2
	MLX5_WQE_CTRL_FENCE                 = 0x80
	MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE = 32
	MLX5_SEND_WQE_BB                    = 0x40
	MLX5_SEND_WQE_SHIFT                 = 6
	MLX5_INLINE_SEG                     = 0x80000000
)

// WQECtrlSeg is struct mlx5_wqe_ctrl_seg.
type WQECtrlSeg struct {
	OpmodIdxOpcode     uint32   `c:"opmod_idx_opcode"`
	QPNDS              uint32   `c:"qpn_ds"`
	Signature          uint8    `c:"signature"`
	DCIStreamChannelID [2]uint8 `c:"dci_stream_channel_id"`
	FmCeSe             uint8    `c:"fm_ce_se"`
	Imm                uint32   `c:"imm"`
}

// WQEDataSeg is struct mlx5_wqe_data_seg.
type WQEDataSeg struct {
	ByteCount uint32 `c:"byte_count"`
	LKey      uint32 `c:"lkey"`
	Addr      uint64 `c:"addr"`
}

// WQERaddrSeg is struct mlx5_wqe_raddr_seg.
type WQERaddrSeg struct {
	Raddr    uint64 `c:"raddr"`
	RKey     uint32 `c:"rkey"`
	Reserved uint32 `c:"reserved"`
}

// WQEAtomicSeg is struct mlx5_wqe_atomic_seg.
type WQEAtomicSeg struct {
	SwapAdd uint64 `c:"swap_add"`
	Compare uint64 `c:"compare"`
}

// WQEAV is struct mlx5_wqe_av.
type WQEAV struct {
	QKey       uint32    `c:"key.qkey.qkey"`
	Reserved   uint32    `c:"key.qkey.reserved"`
	DqpDct     uint32    `c:"dqp_dct"`
	StatRateSL uint8     `c:"stat_rate_sl"`
	FlMlid     uint8     `c:"fl_mlid"`
	RLID       uint16    `c:"rlid"`
	Reserved0  [4]uint8  `c:"reserved0"`
	RMAC       [6]uint8  `c:"rmac"`
	Tclass     uint8     `c:"tclass"`
	HopLimit   uint8     `c:"hop_limit"`
	GRHGIDFl   uint32    `c:"grh_gid_fl"`
	RGID       [16]uint8 `c:"rgid"`
}

// WQESRQNextSeg is struct mlx5_wqe_srq_next_seg.
type WQESRQNextSeg struct {
	Rsvd0        [2]uint8  `c:"rsvd0"`
	NextWQEIndex uint16    `c:"next_wqe_index"`
	Signature    uint8     `c:"signature"`
	Rsvd1        [11]uint8 `c:"rsvd1"`
}
