#include "textflag.h"

#define FOLD(lanes, offset) \
	VPCLMULQDQ $0x00, Y4, lanes, Y5;    \
	VPCLMULQDQ $0x11, Y4, lanes, lanes; \
	VPXOR      offset(SI), Y5, Y5;      \
	VPXOR      Y5, lanes, lanes

TEXT ·fold(SB), NOSPLIT, $0-40
	MOVQ           folded+0(FP), DI
	MOVQ           data_base+8(FP), SI
	MOVQ           data_len+16(FP), CX
	MOVQ           factors+32(FP), DX
	VBROADCASTI128 (DX), Y4
	VMOVDQU        (DI), Y0
	VMOVDQU        32(DI), Y1
	VMOVDQU        64(DI), Y2
	VMOVDQU        96(DI), Y3

next:
	FOLD(Y0, 0)
	FOLD(Y1, 32)
	FOLD(Y2, 64)
	FOLD(Y3, 96)
	ADDQ $128, SI
	SUBQ $128, CX
	JNE  next

	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	VMOVDQU Y2, 64(DI)
	VMOVDQU Y3, 96(DI)
	VZEROUPPER
	RET

TEXT ·hasVPCLMULQDQ(SB), NOSPLIT, $0-1
	MOVL  $7, AX
	XORL  CX, CX
	CPUID
	BTL   $10, CX
	SETCS ret+0(FP)
	RET
