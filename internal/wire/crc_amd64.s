#include "textflag.h"

#define FOLD(lanes, offset) \
	VPCLMULQDQ $0x00, Y4, lanes, Y5;    \
	VPCLMULQDQ $0x11, Y4, lanes, lanes; \
	VPXOR      offset(SI), Y5, Y5;      \
	VPXOR      Y5, lanes, lanes

TEXT ·fold(SB), NOSPLIT, $0-48
	MOVQ           folded+0(FP), DI
	MOVL           register+8(FP), AX
	MOVQ           data_base+16(FP), SI
	MOVQ           data_len+24(FP), CX
	MOVQ           factors+40(FP), DX
	VBROADCASTI128 (DX), Y4
	VMOVD          AX, X0
	VPXOR          (SI), Y0, Y0
	VMOVDQU        32(SI), Y1
	VMOVDQU        64(SI), Y2
	VMOVDQU        96(SI), Y3

next:
	ADDQ $128, SI
	SUBQ $128, CX
	JEQ  done
	FOLD(Y0, 0)
	FOLD(Y1, 32)
	FOLD(Y2, 64)
	FOLD(Y3, 96)
	JMP  next

done:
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
