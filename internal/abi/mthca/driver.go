// Package mthca holds the layouts and constants of InfiniHost cards and their Linux
// driver, under their C names. Driver data is in host order; whatever the card
// reads or writes is big-endian.
package mthca

//abi:include rdma/mthca-abi.h

// The ABI's version, and the mark of a CQ's region.
const (
	MTHCA_UVERBS_ABI_VERSION = 1
	MTHCA_MR_DMASYNC         = 1
)

// AllocUcontextResp is struct mthca_alloc_ucontext_resp.
type AllocUcontextResp struct {
	QPTabSize uint32 `c:"qp_tab_size"`
	UARCSize  uint32 `c:"uarc_size"`
}

// AllocPDResp is struct mthca_alloc_pd_resp.
type AllocPDResp struct {
	PDN      uint32 `c:"pdn"`
	Reserved uint32 `c:"reserved"`
}

// RegMR is struct mthca_reg_mr.
type RegMR struct {
	MRAttrs  uint32 `c:"mr_attrs"`
	Reserved uint32 `c:"reserved"`
}

// CreateCQ is struct mthca_create_cq.
type CreateCQ struct {
	LKey       uint32 `c:"lkey"`
	PDN        uint32 `c:"pdn"`
	ArmDBPage  uint64 `c:"arm_db_page"`
	SetDBPage  uint64 `c:"set_db_page"`
	ArmDBIndex uint32 `c:"arm_db_index"`
	SetDBIndex uint32 `c:"set_db_index"`
}

// CreateCQResp is struct mthca_create_cq_resp.
type CreateCQResp struct {
	CQN      uint32 `c:"cqn"`
	Reserved uint32 `c:"reserved"`
}

// ResizeCQ is struct mthca_resize_cq.
type ResizeCQ struct {
	LKey     uint32 `c:"lkey"`
	Reserved uint32 `c:"reserved"`
}

// CreateSRQ is struct mthca_create_srq.
type CreateSRQ struct {
	LKey    uint32 `c:"lkey"`
	DBIndex uint32 `c:"db_index"`
	DBPage  uint64 `c:"db_page"`
}

// CreateSRQResp is struct mthca_create_srq_resp.
type CreateSRQResp struct {
	SRQN     uint32 `c:"srqn"`
	Reserved uint32 `c:"reserved"`
}

// CreateQP is struct mthca_create_qp.
type CreateQP struct {
	LKey      uint32 `c:"lkey"`
	Reserved  uint32 `c:"reserved"`
	SQDBPage  uint64 `c:"sq_db_page"`
	RQDBPage  uint64 `c:"rq_db_page"`
	SQDBIndex uint32 `c:"sq_db_index"`
	RQDBIndex uint32 `c:"rq_db_index"`
}
