#include "textflag.h"

// The signal is in R0, and its siginfo at R1.
TEXT ·noteCode(SB), NOSPLIT|NOFRAME, $0-0
	MOVW 8(R1), R9
	MOVD $·signalCodes(SB), R10
	MOVW R9, (R10)(R0<<2)
	MOVD ·runtimeHandler(SB), R9
	JMP  (R9)

TEXT ·addressOfNoteCode(SB), NOSPLIT, $0-8
	MOVD $·noteCode(SB), R0
	MOVD R0, ret+0(FP)
	RET
