#include "textflag.h"

// The assembler does not know PREFETCHW (AX).
#define PREFETCHW_AX BYTE $0x0f; BYTE $0x0d; BYTE $0x08

TEXT ·Prefetch(SB), NOSPLIT, $0-24
	MOVQ read+0(FP), AX
	PREFETCHT0 (AX)
	MOVQ write1+8(FP), AX
	PREFETCHW_AX
	MOVQ write2+16(FP), AX
	PREFETCHW_AX
	RET
