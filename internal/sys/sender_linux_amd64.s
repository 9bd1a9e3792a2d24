#include "textflag.h"

// The signal is in DI, and its siginfo at SI.
TEXT ·noteCode(SB), NOSPLIT|NOFRAME, $0-0
	MOVL 8(SI), AX
	LEAQ ·signalCodes(SB), R11
	MOVL AX, (R11)(DI*4)
	MOVQ ·runtimeHandler(SB), AX
	JMP  AX

TEXT ·addressOfNoteCode(SB), NOSPLIT, $0-8
	MOVQ $·noteCode(SB), AX
	MOVQ AX, ret+0(FP)
	RET
