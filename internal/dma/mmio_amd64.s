#include "go_asm.h"
#include "textflag.h"

// func ring(reg unsafe.Pointer, value uint64)
TEXT ·ring(SB), NOSPLIT, $0-16
	MOVQ reg+0(FP), DI
	MOVQ value+8(FP), AX
	SFENCE // the doorbell record before the register
	MOVQ AX, (DI)
	SFENCE // the register before the unlock: flush the write-combining buffer
	RET

// func blueFlame(r *Register, queue *byte, off, size, blocks int)
TEXT ·blueFlame(SB), NOSPLIT, $0-40
	PCALIGN $64 // Otherwise its cost depends on where the linker puts it.
	MOVQ r+0(FP), BX
	MOVQ Register_p(BX), DI
	MOVQ queue+8(FP), SI
	MOVQ off+16(FP), AX
	MOVQ size+24(FP), DX
	MOVQ blocks+32(FP), CX
	SFENCE // the doorbell record before the register

block:
	// The request has just been written in words. A wider load would wait until those reach the cache.
	MOVQ 0(SI)(AX*1), X0
	MOVHPS 8(SI)(AX*1), X0
	MOVQ 16(SI)(AX*1), X1
	MOVHPS 24(SI)(AX*1), X1
	MOVQ 32(SI)(AX*1), X2
	MOVHPS 40(SI)(AX*1), X2
	MOVQ 48(SI)(AX*1), X3
	MOVHPS 56(SI)(AX*1), X3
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
	// The next request's fence would wait for this block to come from memory. A prefetch cannot fault,
	// so it may pass the ring's end.
	PREFETCHT1 64(SI)(AX*1)
	SFENCE // the register before the unlock: flush the write-combining buffer
	CMPQ Register_trap(BX), $0
	JNE  trapped
	RET

trapped:
	JMP ·trapBlueFlame(SB)
