package mlx5

//abi:include rdma/mlx5_user_ioctl_cmds.h
//abi:include rdma/mlx5_user_ioctl_verbs.h

// The UAR object.
const (
	MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE      = 0x1000
	MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE        = 0x1001
	MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET = 0x1002
	MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH = 0x1003
	MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID     = 0x1004
	MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE    = 0x1000
	MLX5_IB_METHOD_UAR_OBJ_ALLOC           = 0x1000
	MLX5_IB_METHOD_UAR_OBJ_DESTROY         = 0x1001
	MLX5_IB_OBJECT_UAR                     = 0x1008
	MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF         = 0
	MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC         = 1
)

//abi:kernel linux/mlx5/device.h
//abi:kernel linux/mlx5/doorbell.h

// The shape of a UAR page.
const (
	MLX5_ADAPTER_PAGE_SHIFT    = 12
	MLX5_BF_OFFSET             = 0x800
	MLX5_BFREGS_PER_UAR        = 4
	MLX5_NON_FP_BFREGS_PER_UAR = 2
)
