#include "textflag.h"

#define FETCH_R0 CBZ R0, done; PRFM (R0), PSTL1KEEP

TEXT ·Prefetch(SB), NOSPLIT, $0-24
	MOVD a+0(FP), R0
	FETCH_R0
	MOVD b+8(FP), R0
	FETCH_R0
	MOVD c+16(FP), R0
	FETCH_R0
done:
	RET

TEXT ·PrefetchRead(SB), NOSPLIT, $0-8
	MOVD addr+0(FP), R0
	PRFM (R0), PLDL1KEEP
	RET
