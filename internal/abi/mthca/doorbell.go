package mthca

//abi:source drivers/infiniband/hw/mthca/mthca_doorbell.h
//abi:source drivers/infiniband/hw/mthca/mthca_wqe.h
//abi:source drivers/infiniband/hw/mthca/mthca_qp.c
//abi:source drivers/infiniband/hw/mthca/mthca_cq.c
//abi:source drivers/infiniband/hw/mthca/mthca_memfree.h

// The registers of a UAR.
const (
	MTHCA_SEND_DOORBELL    = 0x10
	MTHCA_RECEIVE_DOORBELL = 0x18
	MTHCA_CQ_DOORBELL      = 0x20
)

// What a work queue's doorbell can say.
const (
	MTHCA_TAVOR_MAX_WQES_PER_RECV_DB = 256
	MTHCA_ARBEL_MAX_WQES_PER_SEND_DB = 255
	MTHCA_SEND_DOORBELL_FENCE        = 1 << 5
)

// The commands of a CQ's doorbell.
const (
	MTHCA_TAVOR_CQ_DB_INC_CI      = 1 << 24
	MTHCA_TAVOR_CQ_DB_REQ_NOT     = 2 << 24
	MTHCA_TAVOR_CQ_DB_REQ_NOT_SOL = 3 << 24
	MTHCA_ARBEL_CQ_DB_REQ_NOT_SOL = 1 << 24
	MTHCA_ARBEL_CQ_DB_REQ_NOT     = 2 << 24
)

// Arbel's doorbell records: the size of their pages, and their types.
const (
	MTHCA_ICM_PAGE_SHIFT    = 12
	MTHCA_DB_TYPE_CQ_SET_CI = 0x1
	MTHCA_DB_TYPE_CQ_ARM    = 0x2
	MTHCA_DB_TYPE_SQ        = 0x3
	MTHCA_DB_TYPE_RQ        = 0x4
	MTHCA_DB_TYPE_SRQ       = 0x5
)
