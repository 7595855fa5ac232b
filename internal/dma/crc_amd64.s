#include "textflag.h"

#define FOLD(next, Y) \
	VPCLMULQDQ $0x00, Y4, Y, Y5 \
	VPCLMULQDQ $0x11, Y4, Y, Y  \
	VPXOR      next, Y5, Y5     \
	VPXOR      Y5, Y, Y

#define COPY(off, Y) \
	VMOVDQU off(SI), Y \
	VMOVDQU Y, off(BX)

// Function 0x96 of three operands is their exclusive or.
#define FOLD512(next, Z) \
	VPCLMULQDQ $0x00, Z4, Z, Z5 \
	VPCLMULQDQ $0x11, Z4, Z, Z  \
	VPTERNLOGD $0x96, next, Z5, Z

// func fold(to, first *[128]byte, b []byte, factors *[2]uint64, copyTo *byte)
TEXT ·fold(SB), NOSPLIT, $0-56
	MOVQ           to+0(FP), DI
	MOVQ           first+8(FP), AX
	MOVQ           b_base+16(FP), SI
	MOVQ           b_len+24(FP), CX
	MOVQ           factors+40(FP), DX
	MOVQ           copyTo+48(FP), BX
	CMPB           ·foldsWide(SB), $0
	JNE            wide
	VBROADCASTI128 (DX), Y4
	VMOVDQU        0(AX), Y0
	VMOVDQU        32(AX), Y1
	VMOVDQU        64(AX), Y2
	VMOVDQU        96(AX), Y3
	TESTQ          BX, BX
	JNZ            copyBlock

block:
	FOLD(0(SI), Y0)
	FOLD(32(SI), Y1)
	FOLD(64(SI), Y2)
	FOLD(96(SI), Y3)
	ADDQ $128, SI
	SUBQ $128, CX
	JG   block
	JMP  done

copyBlock:
	// Each byte is loaded once, so the CRC is that of the copy even if the source is changing.
	COPY(0, Y6)
	COPY(32, Y7)
	COPY(64, Y8)
	COPY(96, Y9)
	FOLD(Y6, Y0)
	FOLD(Y7, Y1)
	FOLD(Y8, Y2)
	FOLD(Y9, Y3)
	ADDQ $128, SI
	ADDQ $128, BX
	SUBQ $128, CX
	JG   copyBlock

done:
	VMOVDQU Y0, 0(DI)
	VMOVDQU Y1, 32(DI)
	VMOVDQU Y2, 64(DI)
	VMOVDQU Y3, 96(DI)
	VZEROUPPER
	RET

wide:
	VBROADCASTI32X4 (DX), Z4
	VMOVDQU64       0(AX), Z0
	VMOVDQU64       64(AX), Z1

wideBlock:
	VMOVDQU64 0(SI), Z6
	VMOVDQU64 64(SI), Z7
	FOLD512(Z6, Z0)
	FOLD512(Z7, Z1)
	TESTQ     BX, BX
	JZ        wideNext
	VMOVDQU64 Z6, 0(BX)
	VMOVDQU64 Z7, 64(BX)
	ADDQ      $128, BX

wideNext:
	ADDQ      $128, SI
	SUBQ      $128, CX
	JG        wideBlock
	VMOVDQU64 Z0, 0(DI)
	VMOVDQU64 Z1, 64(DI)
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
