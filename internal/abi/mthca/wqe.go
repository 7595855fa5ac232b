package mthca

//abi:source drivers/infiniband/hw/mthca/mthca_wqe.h
//abi:source drivers/infiniband/hw/mthca/mthca_dev.h
//abi:source drivers/infiniband/hw/mthca/mthca_av.c

// Opcodes, in the low bits of the link to a WQE.
const (
	MTHCA_OPCODE_NOP            = 0x00
	MTHCA_OPCODE_RDMA_WRITE     = 0x08
	MTHCA_OPCODE_RDMA_WRITE_IMM = 0x09
	MTHCA_OPCODE_SEND           = 0x0a
	MTHCA_OPCODE_SEND_IMM       = 0x0b
	MTHCA_OPCODE_RDMA_READ      = 0x10
	MTHCA_OPCODE_ATOMIC_CS      = 0x11
	MTHCA_OPCODE_ATOMIC_FA      = 0x12
)

// Flags. The first two are in a link, beside the next WQE's size.
const (
	MTHCA_NEXT_DBD       = 1 << 7
	MTHCA_NEXT_FENCE     = 1 << 6
	MTHCA_NEXT_CQ_UPDATE = 1 << 3
	MTHCA_NEXT_SOLICIT   = 1 << 1
)

// The key that ends a short receive.
const (
	MTHCA_INVAL_LKEY = 0x100
)

// NextSeg is struct mthca_next_seg.
type NextSeg struct {
	NDAOp uint32 `c:"nda_op"`
	EENDS uint32 `c:"ee_nds"`
	Flags uint32 `c:"flags"`
	Imm   uint32 `c:"imm"`
}

// TavorUDSeg is struct mthca_tavor_ud_seg.
type TavorUDSeg struct {
	Reserved1 uint32    `c:"reserved1"`
	LKey      uint32    `c:"lkey"`
	AVAddr    uint64    `c:"av_addr"`
	Reserved2 [4]uint32 `c:"reserved2"`
	DQPN      uint32    `c:"dqpn"`
	QKey      uint32    `c:"qkey"`
	Reserved3 [2]uint32 `c:"reserved3"`
}

// ArbelUDSeg is struct mthca_arbel_ud_seg.
type ArbelUDSeg struct {
	AV       [8]uint32 `c:"av"`
	DQPN     uint32    `c:"dqpn"`
	QKey     uint32    `c:"qkey"`
	Reserved [2]uint32 `c:"reserved"`
}

// AV is struct mthca_av.
type AV struct {
	PortPD            uint32    `c:"port_pd"`
	Reserved1         uint8     `c:"reserved1"`
	GSLID             uint8     `c:"g_slid"`
	DLID              uint16    `c:"dlid"`
	Reserved2         uint8     `c:"reserved2"`
	GIDIndex          uint8     `c:"gid_index"`
	MsgSR             uint8     `c:"msg_sr"`
	HopLimit          uint8     `c:"hop_limit"`
	SLTClassFlowLabel uint32    `c:"sl_tclass_flowlabel"`
	DGID              [4]uint32 `c:"dgid"`
}
