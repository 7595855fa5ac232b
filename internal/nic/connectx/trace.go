package connectx

import (
	"fmt"

	"github.com/adverb-rdma/adverb/internal/abi/mlx5"
)

var opcodeNames = map[uint32]string{
	mlx5.MLX5_OPCODE_NOP: "NOP", mlx5.MLX5_OPCODE_UMR: "UMR",
	mlx5.MLX5_OPCODE_SEND: "SEND", mlx5.MLX5_OPCODE_SEND_IMM: "SEND_IMM", mlx5.MLX5_OPCODE_SEND_INVAL: "SEND_INVAL",
	mlx5.MLX5_OPCODE_RDMA_WRITE: "RDMA_WRITE", mlx5.MLX5_OPCODE_RDMA_WRITE_IMM: "RDMA_WRITE_IMM",
	mlx5.MLX5_OPCODE_RDMA_READ: "RDMA_READ", mlx5.MLX5_OPCODE_ATOMIC_CS: "ATOMIC_CS", mlx5.MLX5_OPCODE_ATOMIC_FA: "ATOMIC_FA",
}

// DescribeTag implements driver.QPRings.
func (*qp) DescribeTag(tag uint32, recv bool) string {
	name, ok := opcodeNames[tag>>24]
	switch {
	case recv:
		name = "RECV"
	case !ok:
		name = fmt.Sprintf("opcode=%#x", tag>>24)
	}
	return fmt.Sprintf("index=%d %s", uint16(tag), name)
}
