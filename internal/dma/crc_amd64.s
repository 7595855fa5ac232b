#include "textflag.h"

#define FOLD(next, Y) \
	VPCLMULQDQ $0x00, Y4, Y, Y5 \
	VPCLMULQDQ $0x11, Y4, Y, Y  \
	VPXOR      next, Y5, Y5     \
	VPXOR      Y5, Y, Y

#define COPY(off, Y) \
	VMOVDQU off(SI), Y \
	VMOVDQU Y, off(BX)

// func fold(to *[128]byte, b []byte, state uint32, factors *[2]uint64, copyTo *byte)
TEXT ·fold(SB), NOSPLIT, $0-56
	MOVQ           to+0(FP), DI
	MOVQ           b_base+8(FP), SI
	MOVQ           b_len+16(FP), CX
	MOVL           state+32(FP), AX
	MOVQ           factors+40(FP), DX
	VBROADCASTI128 (DX), Y4
	VMOVD          AX, X6
	SUBQ           $128, CX
	MOVQ           copyTo+48(FP), BX
	TESTQ          BX, BX
	JNZ            copy
	VPXOR          0(SI), Y6, Y0
	VMOVDQU        32(SI), Y1
	VMOVDQU        64(SI), Y2
	VMOVDQU        96(SI), Y3

block:
	ADDQ $128, SI
	FOLD(0(SI), Y0)
	FOLD(32(SI), Y1)
	FOLD(64(SI), Y2)
	FOLD(96(SI), Y3)
	SUBQ $128, CX
	JG   block
	JMP  done

copy:
	// Each byte is loaded once, so the CRC is that of the copy even if the source is changing.
	COPY(0, Y0)
	COPY(32, Y1)
	COPY(64, Y2)
	COPY(96, Y3)
	VPXOR Y6, Y0, Y0

copyBlock:
	ADDQ $128, SI
	ADDQ $128, BX
	COPY(0, Y6)
	COPY(32, Y7)
	COPY(64, Y8)
	COPY(96, Y9)
	FOLD(Y6, Y0)
	FOLD(Y7, Y1)
	FOLD(Y8, Y2)
	FOLD(Y9, Y3)
	SUBQ $128, CX
	JG   copyBlock

done:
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
