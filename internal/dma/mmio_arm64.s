#include "go_asm.h"
#include "textflag.h"

#define OSHLD $1
#define OSHST $2
#define ST $14

// func ToDevice()
TEXT ·ToDevice(SB), NOSPLIT, $0-0
	DMB OSHST
	RET

// func FromDevice()
TEXT ·FromDevice(SB), NOSPLIT, $0-0
	DMB OSHLD
	RET

// func ring(reg unsafe.Pointer, value uint64)
TEXT ·ring(SB), NOSPLIT, $0-16
	MOVD reg+0(FP), R0
	MOVD value+8(FP), R1
	DSB  ST // the doorbell record before the register
	MOVD R1, (R0)
	DSB  ST // the register before the unlock: flush the write-combining buffer
	RET

// func blueFlame(r *Register, queue *byte, off, size, blocks int)
TEXT ·blueFlame(SB), NOSPLIT, $0-40
	MOVD r+0(FP), R6
	MOVD Register_p(R6), R0
	MOVD queue+8(FP), R1
	MOVD off+16(FP), R2
	MOVD size+24(FP), R3
	MOVD blocks+32(FP), R4
	DSB  ST // the doorbell record before the register

block:
	// One store of 64 bytes, so that the core sends the block in one piece.
	ADD    R1, R2, R5
	VLD4   (R5), [V0.D2, V1.D2, V2.D2, V3.D2]
	VST4.P [V0.D2, V1.D2, V2.D2, V3.D2], 64(R0)
	ADD    $64, R2
	CMP    R3, R2
	CSEL   HS, ZR, R2, R2
	SUBS   $1, R4
	BGT    block
	DSB    ST // the register before the unlock: flush the write-combining buffer
	MOVD   Register_trap(R6), R5
	CBNZ   R5, trapped
	RET

trapped:
	JMP ·trapBlueFlame(SB)
