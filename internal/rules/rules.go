// Package rules holds what the daemon's transport and the direct lane must agree
// on: what each operation needs, when it is valid, and how it completes.
package rules

import (
	"fmt"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/memreg"
)

const (
	// MaxMessage is the length of the longest message.
	MaxMessage = 1 << 31
	// AtomicSize is the size and alignment of an atomic's word.
	AtomicSize = 8
)

// Op holds the facts of an operation.
type Op struct {
	Kind wire.Kind // Reserved for an opcode that does not exist
	Imm  bool
	WC   ib.WCOpcode
}

var ops = [256]Op{
	ib.OpRDMAWrite:        {Kind: wire.Write, WC: ib.WCRDMAWrite},
	ib.OpRDMAWriteWithImm: {Kind: wire.Write, WC: ib.WCRDMAWrite, Imm: true},
	ib.OpSend:             {Kind: wire.Send, WC: ib.WCSend},
	ib.OpSendWithImm:      {Kind: wire.Send, WC: ib.WCSend, Imm: true},
	ib.OpRDMARead:         {Kind: wire.ReadRequest, WC: ib.WCRDMARead},
	ib.OpCompareSwap:      {Kind: wire.CompareSwap, WC: ib.WCCompareSwap},
	ib.OpFetchAdd:         {Kind: wire.FetchAdd, WC: ib.WCFetchAdd},
}

// Of returns the facts of an opcode.
func Of(opcode ib.Opcode) Op { return ops[opcode] }

// remoteRights is what a request needs of the responder's queue pair and region.
var remoteRights = [256]ib.Access{
	wire.Write:       ib.AccessRemoteWrite,
	wire.ReadRequest: ib.AccessRemoteRead,
	wire.CompareSwap: ib.AccessRemoteAtomic,
	wire.FetchAdd:    ib.AccessRemoteAtomic,
}

// RemoteRight returns the right that a kind of request needs at the responder.
func RemoteRight(k wire.Kind) ib.Access { return remoteRights[k] }

// IsAtomic reports whether k is a compare-swap or a fetch-add.
func IsAtomic(k wire.Kind) bool { return k == wire.CompareSwap || k == wire.FetchAdd }

// Fetches reports whether k brings data back, as reads and atomics do.
func Fetches(k wire.Kind) bool { return k == wire.ReadRequest || IsAtomic(k) }

// LocalRight returns the right that a kind of request needs on its own list.
func LocalRight(k wire.Kind) ib.Access {
	if Fetches(k) {
		return ib.AccessLocalWrite
	}
	return 0
}

// UsesReceive reports whether a message consumes one of the responder's receives.
func UsesReceive(k wire.Kind, imm bool) bool { return k == wire.Send || imm }

// Packets returns the number of packets, and so of PSNs, that length bytes take.
func Packets(length uint64, mtu ib.MTU) uint64 {
	return (max(length, 1)-1)>>(7+mtu) + 1
}

// Length returns the total length of a scatter/gather list.
func Length(list []ib.SGE) (total uint64) {
	for i := range list {
		total += uint64(list[i].Length)
	}
	return total
}

// Measure returns the length of a request's message, or an error that matches the
// status with which it fails before anything is sent.
func Measure(r *ring.Request, maxRdAtomic int) (uint64, error) {
	length := Length(r.SGList) + uint64(len(r.Inline))
	switch kind := ops[r.Opcode].Kind; {
	case kind == wire.Reserved:
		return 0, errs.New(ib.StatusLocQPOpErr, "the queue pair has no such operation")
	case length > MaxMessage:
		return 0, errs.New(ib.StatusLocLenErr, "%d B is over the limit of 2 GiB for a message", length)
	case !Fetches(kind):
	case len(r.Inline) > 0:
		return 0, errs.New(ib.StatusLocQPOpErr, "only sends and writes can carry inline data")
	case IsAtomic(kind) && length != AtomicSize:
		return 0, errs.New(ib.StatusLocLenErr, "its list holds %d B, and an atomic needs exactly 8 for the result", length)
	case maxRdAtomic == 0:
		return 0, errs.New(ib.StatusLocQPOpErr, "the queue pair's MaxRdAtomic is 0, so it can never start a read or atomic")
	}
	return length, nil
}

// Admit returns an error if a responder with these attributes must refuse a
// request as invalid, whatever its key.
func Admit(k wire.Kind, addr uint64, granted ib.Access, maxDestRdAtomic int) error {
	switch right := remoteRights[k]; {
	case granted&right != right:
		return fmt.Errorf("the responding queue pair's AccessFlags lack %v", right)
	case Fetches(k) && maxDestRdAtomic == 0:
		return fmt.Errorf("the responding queue pair's MaxDestRdAtomic is 0, so it serves no %v", k)
	case IsAtomic(k) && addr%AtomicSize != 0:
		return fmt.Errorf("address %#x is not aligned to 8 bytes", addr)
	}
	return nil
}

// Atomic performs an atomic on a checked word, and returns the word's old value.
func Atomic(k wire.Kind, word *memreg.Span, compare, operand uint64) (uint64, error) {
	if k == wire.CompareSwap {
		return word.CompareSwap(compare, operand)
	}
	return word.FetchAdd(operand)
}

// Sent returns the completion of a request that succeeded. Like mlx5, it gives no
// length for a send or a write.
func Sent(r *ring.Request, length uint64) ring.Completion {
	op := ops[r.Opcode]
	c := ring.Completion{WRID: r.WRID, Position: r.Position, Opcode: op.WC}
	if Fetches(op.Kind) {
		c.ByteLen = uint32(length)
	}
	return c
}

// Arrival is what a receive learns of the message that consumed it.
type Arrival struct {
	Length    uint64
	Imm       uint32
	Kind      wire.Kind
	HasImm    bool
	Solicited bool
}

// Received returns the completion of a receive that succeeded.
func Received(r *ring.Receive, a Arrival) ring.Completion {
	c := ring.Completion{
		WRID: r.WRID, Position: r.Position, Opcode: ib.WCRecv, ByteLen: uint32(a.Length), Solicited: a.Solicited,
	}
	if a.Kind == wire.Write {
		c.Opcode = ib.WCRecvRDMAWithImm
	}
	if a.HasImm {
		c.Flags, c.Imm = ib.WCWithImm, a.Imm
	}
	return c
}

// Sent fills in the zeroed completion of a request that succeeded. Like mlx5, it
// gives no length for a send or a write.
func FillSent(c *ring.Completion, r *ring.Request, length uint64) {
	op := ops[r.Opcode]
	c.WRID, c.Position, c.Opcode = r.WRID, r.Position, op.WC
	if Fetches(op.Kind) {
		c.ByteLen = uint32(length)
	}
}

// Received does the same for a receive, which a message of this kind consumed.
func FillReceived(c *ring.Completion, r *ring.Receive, k wire.Kind, length uint64, hasImm bool, imm uint32, solicited bool) {
	c.WRID, c.Position, c.Opcode, c.ByteLen, c.Solicited = r.WRID, r.Position, ib.WCRecv, uint32(length), solicited
	if k == wire.Write {
		c.Opcode = ib.WCRecvRDMAWithImm
	}
	if hasImm {
		c.Flags, c.Imm = ib.WCWithImm, imm
	}
}
