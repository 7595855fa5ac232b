package ucma

//abi:include rdma/rdma_user_cm.h

// ConnParam is struct rdma_ucm_conn_param.
type ConnParam struct {
	QPNum              uint32     `c:"qp_num"`
	QKey               uint32     `c:"qkey"`
	PrivateData        [256]uint8 `c:"private_data"`
	PrivateDataLen     uint8      `c:"private_data_len"`
	SRQ                uint8      `c:"srq"`
	ResponderResources uint8      `c:"responder_resources"`
	InitiatorDepth     uint8      `c:"initiator_depth"`
	FlowControl        uint8      `c:"flow_control"`
	RetryCount         uint8      `c:"retry_count"`
	RNRRetryCount      uint8      `c:"rnr_retry_count"`
	Valid              uint8      `c:"valid"`
}

// UDParam is struct rdma_ucm_ud_param.
type UDParam struct {
	QPNum          uint32     `c:"qp_num"`
	QKey           uint32     `c:"qkey"`
	AHAttr         AHAttr     `c:"ah_attr"`
	PrivateData    [256]uint8 `c:"private_data"`
	PrivateDataLen uint8      `c:"private_data_len"`
	Reserved       [7]uint8   `c:"reserved"`
}

// ECE is struct rdma_ucm_ece.
type ECE struct {
	VendorID uint32 `c:"vendor_id"`
	AttrMod  uint32 `c:"attr_mod"`
}

// Connect is struct rdma_ucm_connect.
type Connect struct {
	ConnParam ConnParam `c:"conn_param"`
	ID        uint32    `c:"id"`
	Reserved  uint32    `c:"reserved"`
	ECE       ECE       `c:"ece"`
}

// Accept is struct rdma_ucm_accept.
type Accept struct {
	UID       uint64    `c:"uid"`
	ConnParam ConnParam `c:"conn_param"`
	ID        uint32    `c:"id"`
	Reserved  uint32    `c:"reserved"`
	ECE       ECE       `c:"ece"`
}

// Reject is struct rdma_ucm_reject.
type Reject struct {
	ID             uint32     `c:"id"`
	PrivateDataLen uint8      `c:"private_data_len"`
	Reason         uint8      `c:"reason"`
	Reserved       [2]uint8   `c:"reserved"`
	PrivateData    [256]uint8 `c:"private_data"`
}

// Disconnect is struct rdma_ucm_disconnect.
type Disconnect struct {
	ID uint32 `c:"id"`
}

// Notify is struct rdma_ucm_notify.
type Notify struct {
	ID    uint32 `c:"id"`
	Event uint32 `c:"event"`
}

// GetEvent is struct rdma_ucm_get_event.
type GetEvent struct {
	Response uint64 `c:"response"`
}

// EventResp is struct rdma_ucm_event_resp.
type EventResp struct {
	UID      uint64  `c:"uid"`
	ID       uint32  `c:"id"`
	Event    uint32  `c:"event"`
	Status   uint32  `c:"status"`
	Param    UDParam `c:"param.ud"` // or, in its first bytes, a ConnParam
	Reserved uint32  `c:"reserved"`
	ECE      ECE     `c:"ece"`
}
