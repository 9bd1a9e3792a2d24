#include "textflag.h"

// The assembler does not know PREFETCHW (AX).
#define FETCH_AX TESTQ AX, AX; JEQ done; BYTE $0x0f; BYTE $0x0d; BYTE $0x08

TEXT ·Prefetch(SB), NOSPLIT, $0-24
	MOVQ a+0(FP), AX
	FETCH_AX
	MOVQ b+8(FP), AX
	FETCH_AX
	MOVQ c+16(FP), AX
	FETCH_AX
done:
	RET

TEXT ·PrefetchRead(SB), NOSPLIT, $0-8
	MOVQ addr+0(FP), AX
	PREFETCHT0 (AX)
	RET
