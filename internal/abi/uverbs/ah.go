package uverbs

//abi:include rdma/ib_user_verbs.h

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

// CreateAH is struct ib_uverbs_create_ah.
type CreateAH struct {
	Response   uint64 `c:"response"`
	UserHandle uint64 `c:"user_handle"`
	PDHandle   uint32 `c:"pd_handle"`
	Reserved   uint32 `c:"reserved"`
	Attr       AHAttr `c:"attr"`
}

// CreateAHResp is struct ib_uverbs_create_ah_resp.
type CreateAHResp struct {
	AHHandle uint32 `c:"ah_handle"`
}

// DestroyAH is struct ib_uverbs_destroy_ah.
type DestroyAH struct {
	AHHandle uint32 `c:"ah_handle"`
}
