package ucma

//abi:include rdma/rdma_user_cm.h

// GlobalRoute is struct ib_uverbs_global_route.
type GlobalRoute struct {
	DGID         [16]uint8 `c:"dgid"`
	FlowLabel    uint32    `c:"flow_label"`
	SGIDIndex    uint8     `c:"sgid_index"`
	HopLimit     uint8     `c:"hop_limit"`
	TrafficClass uint8     `c:"traffic_class"`
	Reserved     uint8     `c:"reserved"`
}

// AHAttr is struct ib_uverbs_ah_attr.
type AHAttr struct {
	GRH         GlobalRoute `c:"grh"`
	DLID        uint16      `c:"dlid"`
	SL          uint8       `c:"sl"`
	SrcPathBits uint8       `c:"src_path_bits"`
	StaticRate  uint8       `c:"static_rate"`
	IsGlobal    uint8       `c:"is_global"`
	PortNum     uint8       `c:"port_num"`
	Reserved    uint8       `c:"reserved"`
}

// QPAttr is struct ib_uverbs_qp_attr.
type QPAttr struct {
	QPAttrMask       uint32   `c:"qp_attr_mask"`
	QPState          uint32   `c:"qp_state"`
	CurQPState       uint32   `c:"cur_qp_state"`
	PathMTU          uint32   `c:"path_mtu"`
	PathMigState     uint32   `c:"path_mig_state"`
	QKey             uint32   `c:"qkey"`
	RQPSN            uint32   `c:"rq_psn"`
	SQPSN            uint32   `c:"sq_psn"`
	DestQPNum        uint32   `c:"dest_qp_num"`
	QPAccessFlags    uint32   `c:"qp_access_flags"`
	AHAttr           AHAttr   `c:"ah_attr"`
	AltAHAttr        AHAttr   `c:"alt_ah_attr"`
	MaxSendWR        uint32   `c:"max_send_wr"`
	MaxRecvWR        uint32   `c:"max_recv_wr"`
	MaxSendSGE       uint32   `c:"max_send_sge"`
	MaxRecvSGE       uint32   `c:"max_recv_sge"`
	MaxInlineData    uint32   `c:"max_inline_data"`
	PKeyIndex        uint16   `c:"pkey_index"`
	AltPKeyIndex     uint16   `c:"alt_pkey_index"`
	EnSQDAsyncNotify uint8    `c:"en_sqd_async_notify"`
	SQDraining       uint8    `c:"sq_draining"`
	MaxRdAtomic      uint8    `c:"max_rd_atomic"`
	MaxDestRdAtomic  uint8    `c:"max_dest_rd_atomic"`
	MinRNRTimer      uint8    `c:"min_rnr_timer"`
	PortNum          uint8    `c:"port_num"`
	Timeout          uint8    `c:"timeout"`
	RetryCnt         uint8    `c:"retry_cnt"`
	RNRRetry         uint8    `c:"rnr_retry"`
	AltPortNum       uint8    `c:"alt_port_num"`
	AltTimeout       uint8    `c:"alt_timeout"`
	Reserved         [5]uint8 `c:"reserved"`
}

// PathRec is struct ib_user_path_rec.
type PathRec struct {
	DGID                   [16]uint8 `c:"dgid"`
	SGID                   [16]uint8 `c:"sgid"`
	DLID                   uint16    `c:"dlid"`
	SLID                   uint16    `c:"slid"`
	RawTraffic             uint32    `c:"raw_traffic"`
	FlowLabel              uint32    `c:"flow_label"`
	Reversible             uint32    `c:"reversible"`
	MTU                    uint32    `c:"mtu"`
	PKey                   uint16    `c:"pkey"`
	HopLimit               uint8     `c:"hop_limit"`
	TrafficClass           uint8     `c:"traffic_class"`
	NumbPath               uint8     `c:"numb_path"`
	SL                     uint8     `c:"sl"`
	MTUSelector            uint8     `c:"mtu_selector"`
	RateSelector           uint8     `c:"rate_selector"`
	Rate                   uint8     `c:"rate"`
	PacketLifeTimeSelector uint8     `c:"packet_life_time_selector"`
	PacketLifeTime         uint8     `c:"packet_life_time"`
	Preference             uint8     `c:"preference"`
}
