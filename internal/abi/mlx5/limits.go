package mlx5

//abi:kernel linux/mlx5/device.h

// The most pieces of a read, whose WQE may not exceed 512 bytes.
const (
	MLX5_MAX_SGE_RD = 30
)
