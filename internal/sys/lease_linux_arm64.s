#include "go_asm.h"
#include "textflag.h"

// Each leased function checks and then stores, and can start again from its first instruction
// until it has stored. These are the offsets of the stores; a test steps through them all.
#define STORE_AT 32
#define ADD_AT 40
#define COMPARE_SWAP_AT 48

#define CHECK \
	MOVD Lease_word(R0), R4; \
	MOVD (R4), R4; \
	MOVD Lease_number(R0), R5; \
	CMP  R4, R5; \
	BNE  ended

// func leasedStore64(l *Lease, p *uint64, v uint64) (done bool)
TEXT ·leasedStore64(SB), NOSPLIT|NOFRAME, $0-25
	MOVD l+0(FP), R0
	MOVD p+8(FP), R1
	MOVD v+16(FP), R2
	CHECK
	STLR R2, (R1)
ended:
	CSET EQ, R0
	MOVB R0, done+24(FP)
	RET

// func leasedStore32(l *Lease, p *uint32, v uint64) (done bool)
TEXT ·leasedStore32(SB), NOSPLIT|NOFRAME, $0-25
	MOVD l+0(FP), R0
	MOVD p+8(FP), R1
	MOVD v+16(FP), R2
	CHECK
	STLRW R2, (R1)
ended:
	CSET EQ, R0
	MOVB R0, done+24(FP)
	RET

// func leasedStore8(l *Lease, p *byte, v uint64) (done bool)
TEXT ·leasedStore8(SB), NOSPLIT|NOFRAME, $0-25
	MOVD l+0(FP), R0
	MOVD p+8(FP), R1
	MOVD v+16(FP), R2
	CHECK
	STLRB R2, (R1)
ended:
	CSET EQ, R0
	MOVB R0, done+24(FP)
	RET

// func leasedAdd(l *Lease, p *uint64, v uint64) (old uint64, done bool)
TEXT ·leasedAdd(SB), NOSPLIT|NOFRAME, $0-33
	MOVD l+0(FP), R0
	MOVD p+8(FP), R1
	MOVD v+16(FP), R2
again:
	CHECK
	LDAXR (R1), R6
	ADD   R2, R6, R4
	STLXR R4, (R1), R5
	CBNZ  R5, again
	MOVD  R6, old+24(FP)
	MOVD  $1, R0
	MOVB  R0, done+32(FP)
	RET
ended:
	MOVD ZR, old+24(FP)
	MOVB ZR, done+32(FP)
	RET

// func leasedCompareSwap(l *Lease, p *uint64, v, compare uint64) (old uint64, done bool)
TEXT ·leasedCompareSwap(SB), NOSPLIT|NOFRAME, $0-41
	MOVD l+0(FP), R0
	MOVD p+8(FP), R1
	MOVD v+16(FP), R2
	MOVD compare+24(FP), R3
again:
	CHECK
	LDAXR (R1), R6
	CMP   R3, R6
	BNE   compared
	STLXR R2, (R1), R5
	CBNZ  R5, again
compared:
	MOVD R6, old+32(FP)
	MOVD $1, R0
	MOVB R0, done+40(FP)
	RET
ended:
	MOVD ZR, old+32(FP)
	MOVB ZR, done+40(FP)
	RET

// The interrupted instruction, in a ucontext_t.
#define CONTEXT_PC 440

#define RESTART(function, storeAt) \
	MOVD $function(SB), R4; \
	SUB  R4, R3, R5; \
	CMP  $storeAt, R5; \
	CSEL LS, R4, R3, R3

// leaseHandler is called as a C function. It keeps its arguments in R9 to R11 for the next handler.
TEXT leaseHandler<>(SB), NOSPLIT|NOFRAME, $0
	MOVD CONTEXT_PC(R2), R3
	RESTART(·leasedStore64, STORE_AT)
	RESTART(·leasedStore32, STORE_AT)
	RESTART(·leasedStore8, STORE_AT)
	RESTART(·leasedAdd, ADD_AT)
	RESTART(·leasedCompareSwap, COMPARE_SWAP_AT)
	MOVD R3, CONTEXT_PC(R2)

	MOVD R0, R9
	MOVD R1, R10
	MOVD R2, R11
	MOVD $·coverReaders(SB), R12
enter:
	LDAXRW (R12), R3
	ADDW   $1, R3
	STLXRW R3, (R12), R4
	CBNZ   R4, enter
	MOVD   $·firstCover(SB), R13
cover:
	LDAR  (R13), R14
	CBZ   R14, done
	ADD   $Cover_next, R14, R13
	ADD   $Cover_replaced, R14, R15
	LDARW (R15), R3
	CBNZ  R3, cover
	MOVD  (Cover_lease+Lease_word)(R14), R3
	LDAR  (R3), R3
	AND   $~const_LeaseClosing, R3
	MOVD  (Cover_lease+Lease_number)(R14), R4
	CMP   R3, R4
	BEQ   cover
	MOVD  $const_scratchProtection, R2
replace:
	MOVD Cover_addr(R14), R0
	MOVD Cover_length(R14), R1
	MOVD $const_scratchFlags, R3
	MOVD $-1, R4
	MOVD $0, R5
	MOVD $const_sysMmap, R8
	SVC
	MOVD Cover_addr(R14), R3
	CMP  R0, R3
	BEQ  replaced

	// With no memory to spare, a fault here is better than a late store there.
	CBZ  R2, cover
	MOVD $0, R2
	B    replace
replaced:
	MOVD  $1, R3
	STLRW R3, (R15)
	B     cover
done:
	LDAXRW (R12), R3
	SUBW   $1, R3
	STLXRW R3, (R12), R4
	CBNZ   R4, done
	MOVD   R9, R0
	MOVD   R10, R1
	MOVD   R11, R2
	MOVD   $·nextHandler(SB), R3
	MOVD   (R3), R3
	B      (R3)

// func leaseHandlerAddress() uintptr
TEXT ·leaseHandlerAddress(SB), NOSPLIT, $0-8
	MOVD $leaseHandler<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
