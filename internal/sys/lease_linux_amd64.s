#include "go_asm.h"
#include "textflag.h"

// Each leased function checks and then stores, and can start again from its first instruction
// until it has stored. These are the offsets of the stores; a test steps through them all.
#define STORE_AT 27
#define COMPARE_SWAP_AT 32

#define CHECK \
	MOVQ Lease_word(DX), CX; \
	MOVQ (CX), CX; \
	CMPQ CX, Lease_number(DX); \
	JNE  ended

// func leasedStore64(l *Lease, p *uint64, v uint64) (done bool)
TEXT ·leasedStore64(SB), NOSPLIT|NOFRAME, $0-25
	MOVQ l+0(FP), DX
	MOVQ p+8(FP), DI
	MOVQ v+16(FP), SI
	CHECK
	MOVQ SI, (DI)
ended:
	SETEQ done+24(FP)
	RET

// func leasedStore32(l *Lease, p *uint32, v uint64) (done bool)
TEXT ·leasedStore32(SB), NOSPLIT|NOFRAME, $0-25
	MOVQ l+0(FP), DX
	MOVQ p+8(FP), DI
	MOVQ v+16(FP), SI
	CHECK
	MOVL SI, (DI)
ended:
	SETEQ done+24(FP)
	RET

// func leasedStore8(l *Lease, p *byte, v uint64) (done bool)
TEXT ·leasedStore8(SB), NOSPLIT|NOFRAME, $0-25
	MOVQ l+0(FP), DX
	MOVQ p+8(FP), DI
	MOVQ v+16(FP), SI
	CHECK
	MOVB SI, (DI)
ended:
	SETEQ done+24(FP)
	RET

// func leasedAdd(l *Lease, p *uint64, v uint64) (old uint64, done bool)
TEXT ·leasedAdd(SB), NOSPLIT|NOFRAME, $0-33
	MOVQ l+0(FP), DX
	MOVQ p+8(FP), DI
	MOVQ v+16(FP), SI
	CHECK
	LOCK
	XADDQ SI, (DI)
	MOVQ  SI, old+24(FP)
	MOVB  $1, done+32(FP)
	RET
ended:
	MOVQ $0, old+24(FP)
	MOVB $0, done+32(FP)
	RET

// func leasedCompareSwap(l *Lease, p *uint64, v, compare uint64) (old uint64, done bool)
TEXT ·leasedCompareSwap(SB), NOSPLIT|NOFRAME, $0-41
	MOVQ l+0(FP), DX
	MOVQ p+8(FP), DI
	MOVQ v+16(FP), SI
	MOVQ compare+24(FP), AX
	CHECK
	LOCK
	CMPXCHGQ SI, (DI)
	MOVQ     AX, old+32(FP)
	MOVB     $1, done+40(FP)
	RET
ended:
	MOVQ $0, old+32(FP)
	MOVB $0, done+40(FP)
	RET

// The interrupted instruction, in a ucontext_t.
#define CONTEXT_PC 168

#define RESTART(function, storeAt) \
	LEAQ    function(SB), R8; \
	MOVQ    AX, CX; \
	SUBQ    R8, CX; \
	CMPQ    CX, $storeAt; \
	CMOVQLS R8, AX

// leaseHandler is called as a C function. It keeps its arguments in X0 to X2 for the next handler.
TEXT leaseHandler<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ CONTEXT_PC(DX), AX
	RESTART(·leasedStore64, STORE_AT)
	RESTART(·leasedStore32, STORE_AT)
	RESTART(·leasedStore8, STORE_AT)
	RESTART(·leasedAdd, STORE_AT)
	RESTART(·leasedCompareSwap, COMPARE_SWAP_AT)
	MOVQ AX, CONTEXT_PC(DX)

	MOVQ DI, X0
	MOVQ SI, X1
	MOVQ DX, X2
	LOCK
	INCL ·coverReaders(SB)
	MOVQ ·firstCover(SB), CX
cover:
	TESTQ CX, CX
	JEQ   done
	MOVQ  CX, X3
	CMPL  Cover_replaced(CX), $0
	JNE   next
	MOVQ  (Cover_lease+Lease_word)(CX), AX
	MOVQ  (AX), AX
	ANDQ  $~const_LeaseClosing, AX
	CMPQ  AX, (Cover_lease+Lease_number)(CX)
	JEQ   next
	MOVQ  $const_scratchProtection, DX
replace:
	MOVQ Cover_addr(CX), DI
	MOVQ Cover_length(CX), SI
	MOVQ $const_scratchFlags, R10
	MOVQ $-1, R8
	MOVQ $0, R9
	MOVQ $const_sysMmap, AX
	SYSCALL
	MOVQ X3, CX
	CMPQ AX, DI
	JEQ  replaced

	// With no memory to spare, a fault here is better than a late store there.
	TESTQ DX, DX
	JEQ   next
	MOVQ  $0, DX
	JMP   replace
replaced:
	MOVL $1, Cover_replaced(CX)
next:
	MOVQ Cover_next(CX), CX
	JMP  cover
done:
	LOCK
	DECL ·coverReaders(SB)
	MOVQ X0, DI
	MOVQ X1, SI
	MOVQ X2, DX
	MOVQ ·nextHandler(SB), AX
	JMP  AX

// func leaseHandlerAddress() uintptr
TEXT ·leaseHandlerAddress(SB), NOSPLIT, $0-8
	LEAQ leaseHandler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
