#include "textflag.h"

// func ring(reg unsafe.Pointer, value uint64)
TEXT ·ring(SB), NOSPLIT, $0-16
	MOVQ reg+0(FP), DI
	MOVQ value+8(FP), AX
	SFENCE // the doorbell record before the register
	MOVQ AX, (DI)
	SFENCE // the register before the unlock: flush the write-combining buffer
	RET

// func blueFlame(reg, queue unsafe.Pointer, off, size, blocks int)
TEXT ·blueFlame(SB), NOSPLIT, $0-40
	MOVQ reg+0(FP), DI
	MOVQ queue+8(FP), SI
	MOVQ off+16(FP), AX
	MOVQ size+24(FP), DX
	MOVQ blocks+32(FP), CX
	SFENCE // the doorbell record before the register

block:
	MOVOU 0(SI)(AX*1), X0
	MOVOU 16(SI)(AX*1), X1
	MOVOU 32(SI)(AX*1), X2
	MOVOU 48(SI)(AX*1), X3
	MOVOU X0, 0(DI)
	MOVOU X1, 16(DI)
	MOVOU X2, 32(DI)
	MOVOU X3, 48(DI)
	DECQ  CX
	JLE   done
	ADDQ  $64, DI
	ADDQ  $64, AX
	CMPQ  AX, DX
	JB    block
	XORL  AX, AX
	JMP   block

done:
	SFENCE // the register before the unlock: flush the write-combining buffer
	RET
