// Package siw holds the layouts and constants of Linux's software iWARP driver.
package siw

//abi:include rdma/siw-abi.h

// The ABI's version and limits.
const (
	SIW_ABI_VERSION = 1
	SIW_MAX_SGE     = 6
	SIW_MAX_INLINE  = 0x50
)

// Operations.
const (
	SIW_OP_WRITE = 0
	SIW_OP_READ  = 1
	SIW_OP_SEND  = 3
)

// The flags of a request or a completion.
const (
	SIW_WQE_VALID      = 1
	SIW_WQE_INLINE     = 2
	SIW_WQE_SIGNALLED  = 4
	SIW_WQE_SOLICITED  = 8
	SIW_WQE_READ_FENCE = 16
)

// What a CQ is armed for.
const (
	SIW_NOTIFY_SOLICITED       = 1
	SIW_NOTIFY_NEXT_COMPLETION = 2
)

// Statuses.
const (
	SIW_WC_SUCCESS         = 0
	SIW_WC_LOC_LEN_ERR     = 1
	SIW_WC_LOC_PROT_ERR    = 2
	SIW_WC_LOC_QP_OP_ERR   = 3
	SIW_WC_WR_FLUSH_ERR    = 4
	SIW_WC_BAD_RESP_ERR    = 5
	SIW_WC_LOC_ACCESS_ERR  = 6
	SIW_WC_REM_ACCESS_ERR  = 7
	SIW_WC_REM_INV_REQ_ERR = 8
	SIW_WC_GENERAL_ERR     = 9
)

// AllocCtxResp is struct siw_uresp_alloc_ctx.
type AllocCtxResp struct {
	DevID uint32 `c:"dev_id"`
	Pad   uint32 `c:"pad"`
}

// RegMR is struct siw_ureq_reg_mr.
type RegMR struct {
	STagKey  uint8    `c:"stag_key"`
	Reserved [3]uint8 `c:"reserved"`
	Pad      uint32   `c:"pad"`
}

// RegMRResp is struct siw_uresp_reg_mr.
type RegMRResp struct {
	STag uint32 `c:"stag"`
	Pad  uint32 `c:"pad"`
}

// CreateCQResp is struct siw_uresp_create_cq.
type CreateCQResp struct {
	CQID   uint32 `c:"cq_id"`
	NumCQE uint32 `c:"num_cqe"`
	CQKey  uint64 `c:"cq_key"`
}

// CreateQPResp is struct siw_uresp_create_qp.
type CreateQPResp struct {
	QPID   uint32 `c:"qp_id"`
	NumSQE uint32 `c:"num_sqe"`
	NumRQE uint32 `c:"num_rqe"`
	Pad    uint32 `c:"pad"`
	SQKey  uint64 `c:"sq_key"`
	RQKey  uint64 `c:"rq_key"`
}

// CreateSRQResp is struct siw_uresp_create_srq.
type CreateSRQResp struct {
	NumRQE uint32 `c:"num_rqe"`
	Pad    uint32 `c:"pad"`
	SRQKey uint64 `c:"srq_key"`
}

// SGE is struct siw_sge.
type SGE struct {
	LAddr  uint64 `c:"laddr"`
	Length uint32 `c:"length"`
	LKey   uint32 `c:"lkey"`
}

// SQE is struct siw_sqe.
type SQE struct {
	ID     uint64 `c:"id"`
	Flags  uint16 `c:"flags"`
	NumSGE uint8  `c:"num_sge"`
	Opcode uint8  `c:"opcode"`
	RKey   uint32 `c:"rkey"`
	RAddr  uint64 `c:"raddr"`
	SGE    [6]SGE `c:"sge"`
}

// RQE is struct siw_rqe.
type RQE struct {
	ID     uint64 `c:"id"`
	Flags  uint16 `c:"flags"`
	NumSGE uint8  `c:"num_sge"`
	Opcode uint8  `c:"opcode"`
	Unused uint32 `c:"unused"`
	SGE    [6]SGE `c:"sge"`
}

// CQCtrl is struct siw_cq_ctrl.
type CQCtrl struct {
	Flags uint32 `c:"flags"`
	Pad   uint32 `c:"pad"`
}

// CQE is struct siw_cqe.
type CQE struct {
	ID      uint64 `c:"id"`
	Flags   uint8  `c:"flags"`
	Opcode  uint8  `c:"opcode"`
	Status  uint16 `c:"status"`
	Bytes   uint32 `c:"bytes"`
	ImmData uint64 `c:"imm_data"`
	QPID    uint64 `c:"qp_id"`
}
