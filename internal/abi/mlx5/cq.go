package mlx5

//abi:uapi rdma/ib_user_ioctl_cmds.h
//abi:uapi rdma/mlx5_user_ioctl_cmds.h

// The driver's part in the method that makes a CQ.
const (
	MLX5_IB_ATTR_CREATE_CQ_UAR_INDEX = 0x1002
)
