// Package rings holds the formats that InfiniHost and ConnectX cards share: WQE segments,
// opcodes, syndromes and doorbell records.
package rings

import (
	"encoding/binary"
	"fmt"

	"github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/nic/engine"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// Segment is the unit of a WQE, in bytes.
const Segment = 16

// Put16 stores a field in the card's byte order.
func Put16(field *uint16, v uint16) { binary.BigEndian.PutUint16(dma.Cast[[2]byte](field)[:], v) }

// Put32 is Put16 for 32 bits.
func Put32(field *uint32, v uint32) { binary.BigEndian.PutUint32(dma.Cast[[4]byte](field)[:], v) }

// Put64 is Put16 for 64 bits.
func Put64(field *uint64, v uint64) { binary.BigEndian.PutUint64(dma.Cast[[8]byte](field)[:], v) }

// Get16 loads a field that is in the card's byte order.
func Get16(field *uint16) uint16 { return binary.BigEndian.Uint16(dma.Cast[[2]byte](field)[:]) }

// Get32 is Get16 for 32 bits.
func Get32(field *uint32) uint32 { return binary.BigEndian.Uint32(dma.Cast[[4]byte](field)[:]) }

// Get64 is Get16 for 64 bits.
func Get64(field *uint64) uint64 { return binary.BigEndian.Uint64(dma.Cast[[8]byte](field)[:]) }

var operations = [32]struct {
	name   string
	kind   roce.Kind
	hasImm bool
}{
	mlx5.MLX5_OPCODE_NOP:            {name: "NOP"},
	mlx5.MLX5_OPCODE_SEND:           {"SEND", roce.Send, false},
	mlx5.MLX5_OPCODE_SEND_IMM:       {"SEND_IMM", roce.Send, true},
	mlx5.MLX5_OPCODE_RDMA_WRITE:     {"RDMA_WRITE", roce.Write, false},
	mlx5.MLX5_OPCODE_RDMA_WRITE_IMM: {"RDMA_WRITE_IMM", roce.Write, true},
	mlx5.MLX5_OPCODE_RDMA_READ:      {"RDMA_READ", roce.ReadRequest, false},
	mlx5.MLX5_OPCODE_ATOMIC_CS:      {"ATOMIC_CS", roce.CompareSwap, false},
	mlx5.MLX5_OPCODE_ATOMIC_FA:      {"ATOMIC_FA", roce.FetchAdd, false},
}

// OpcodeName names an opcode for a trace.
func OpcodeName(opcode uint8) string {
	if int(opcode) < len(operations) && operations[opcode].name != "" {
		return operations[opcode].name
	}
	return fmt.Sprintf("opcode=%#x", opcode)
}

// DecodeOpcode sets the operation of r, and reports whether it sends anything.
func DecodeOpcode(r *engine.Request, opcode uint8) bool {
	if int(opcode) < len(operations) {
		r.Kind = operations[opcode].kind
		r.HasImm = operations[opcode].hasImm
	}
	return r.Kind != 0
}

// DecodeConnected reads what follows the first segment of an RC or UC request.
func DecodeConnected(r *engine.Request, b []byte) bool {
	if r.Kind != roce.Send {
		if len(b) < Segment {
			return false
		}
		remote := dma.View[mlx5.WQERaddrSeg](b)
		r.Addr = Get64(&remote.Raddr)
		r.RKey = Get32(&remote.RKey)
		b = b[Segment:]
	}
	if r.Kind == roce.CompareSwap || r.Kind == roce.FetchAdd {
		if len(b) < Segment {
			return false
		}
		operands := dma.View[mlx5.WQEAtomicSeg](b)
		r.Value = Get64(&operands.SwapAdd)
		r.Compare = Get64(&operands.Compare)
		b = b[Segment:]
	}
	return DecodeData(r, b)
}

// InlineLen returns the bytes of the inline segment that b begins with, padding
// included, or 0 if it is not one.
func InlineLen(b []byte) int {
	if len(b) == 0 || binary.BigEndian.Uint32(b)&mlx5.MLX5_INLINE_SEG == 0 {
		return 0
	}
	return (inlineEnd(b) + Segment - 1) &^ (Segment - 1)
}

func inlineEnd(b []byte) int { return 4 + int(binary.BigEndian.Uint32(b)&0x3ff) }

// DecodeData reads at most one inline segment, and then any number of pointers. libmlx5 writes
// only one kind, but UCX puts its header inline before a pointer to the payload.
func DecodeData(r *engine.Request, b []byte) bool {
	if n := InlineLen(b); n != 0 {
		if n > len(b) {
			return false
		}
		r.Inline = append(r.Inline, b[4:inlineEnd(b)]...)
		b = b[n:]
	}
	segments := dma.ViewSlice[mlx5.WQEDataSeg](b)
	for i := range segments {
		if Get32(&segments[i].ByteCount)&mlx5.MLX5_INLINE_SEG != 0 {
			return false
		}
		r.SGEs = append(r.SGEs, pieceOf(&segments[i]))
	}
	return true
}

// AppendScatter decodes data segments up to the key that ends a short list.
func AppendScatter(sges []verbs.SGE, b []byte) []verbs.SGE {
	segments := dma.ViewSlice[mlx5.WQEDataSeg](b)
	for i := range segments {
		sge := pieceOf(&segments[i])
		if sge.LKey == mlx5.MLX5_INVALID_LKEY {
			break
		}
		sges = append(sges, sge)
	}
	return sges
}

// DataSegment decodes the pointer that b begins with.
func DataSegment(b []byte) verbs.SGE { return pieceOf(dma.View[mlx5.WQEDataSeg](b)) }

func pieceOf(seg *mlx5.WQEDataSeg) verbs.SGE {
	sge := verbs.SGE{Addr: Get64(&seg.Addr), Len: Get32(&seg.ByteCount) &^ mlx5.MLX5_INLINE_SEG, LKey: Get32(&seg.LKey)}
	if sge.Len == 0 {
		sge.Len = 1 << 31 // Zero stands for 2 GiB, so a provider must leave out empty SGEs.
	}
	return sge
}
