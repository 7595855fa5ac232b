#include "textflag.h"

#define FOLD(off, Y) \
	VPCLMULQDQ $0x00, Y4, Y, Y5 \
	VPCLMULQDQ $0x11, Y4, Y, Y  \
	VPXOR      off(SI), Y5, Y5  \
	VPXOR      Y5, Y, Y

// func fold(to *[128]byte, b []byte, state uint32, factors *[2]uint64)
TEXT ·fold(SB), NOSPLIT, $0-48
	MOVQ           to+0(FP), DI
	MOVQ           b_base+8(FP), SI
	MOVQ           b_len+16(FP), CX
	MOVL           state+32(FP), AX
	MOVQ           factors+40(FP), DX
	VBROADCASTI128 (DX), Y4
	VMOVD          AX, X0
	VPXOR          0(SI), Y0, Y0
	VMOVDQU        32(SI), Y1
	VMOVDQU        64(SI), Y2
	VMOVDQU        96(SI), Y3
	SUBQ           $128, CX

block:
	ADDQ $128, SI
	FOLD(0, Y0)
	FOLD(32, Y1)
	FOLD(64, Y2)
	FOLD(96, Y3)
	SUBQ $128, CX
	JG   block

	VMOVDQU Y0, 0(DI)
	VMOVDQU Y1, 32(DI)
	VMOVDQU Y2, 64(DI)
	VMOVDQU Y3, 96(DI)
	VZEROUPPER
	RET

// func hasWideCLMUL() bool
TEXT ·hasWideCLMUL(SB), NOSPLIT, $0-1
	MOVL  $7, AX
	XORL  CX, CX
	CPUID
	BTL   $10, CX
	SETCS ret+0(FP)
	RET
