#include "textflag.h"

TEXT ·Prefetch(SB), NOSPLIT, $0-24
	MOVD read+0(FP), R0
	PRFM (R0), PLDL1KEEP
	MOVD write1+8(FP), R0
	PRFM (R0), PSTL1KEEP
	MOVD write2+16(FP), R0
	PRFM (R0), PSTL1KEEP
	RET
