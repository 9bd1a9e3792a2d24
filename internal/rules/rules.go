// Package rules holds what the daemon's transport and the direct lane must agree
// on: what each operation needs, when it is valid, and how it completes.
package rules

import (
	"errors"
	"fmt"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/wire"
)

const (
	// MaxMessage is the length of the longest message.
	MaxMessage = 1 << 31
	// AtomicSize is the size and alignment of an atomic's word.
	AtomicSize = 8
)

// Op holds the facts of an operation.
type Op struct {
	Kind     wire.Kind // Reserved if it sends no packet
	Imm, Inv bool
	WC       ib.WCOpcode
	types    uint8 // a bit for each ib.QPType that has it
}

const (
	onRC        = 1 << ib.RC
	onConnected = onRC | 1<<ib.UC
	onAll       = onConnected | 1<<ib.UD
)

var ops = [256]Op{
	ib.OpRDMAWrite:        {Kind: wire.Write, WC: ib.WCRDMAWrite, types: onConnected},
	ib.OpRDMAWriteWithImm: {Kind: wire.Write, WC: ib.WCRDMAWrite, types: onConnected, Imm: true},
	ib.OpSend:             {Kind: wire.Send, WC: ib.WCSend, types: onAll},
	ib.OpSendWithImm:      {Kind: wire.Send, WC: ib.WCSend, types: onAll, Imm: true},
	ib.OpSendWithInv:      {Kind: wire.Send, WC: ib.WCSend, types: onRC, Inv: true},
	ib.OpRDMARead:         {Kind: wire.ReadRequest, WC: ib.WCRDMARead, types: onRC},
	ib.OpCompareSwap:      {Kind: wire.CompareSwap, WC: ib.WCCompareSwap, types: onRC},
	ib.OpFetchAdd:         {Kind: wire.FetchAdd, WC: ib.WCFetchAdd, types: onRC},
	ib.OpLocalInv:         {WC: ib.WCLocalInv, types: onConnected},
	ib.OpBindMW:           {WC: ib.WCBindMW, types: onConnected},
}

// Exists reports whether any type of queue pair has the operation.
func (o Op) Exists() bool { return o.types != 0 }

// Carries reports whether the operation sends the bytes of its list.
func (o Op) Carries() bool { return o.Kind == wire.Send || o.Kind == wire.Write }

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
	return (max(length, 1)-1)>>((7+mtu)%64) + 1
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
func Measure(r *ring.Request, t ib.QPType, mtu ib.MTU, maxRdAtomic int) (uint64, error) {
	length := Length(r.SGList) + uint64(len(r.Inline))
	switch kind := ops[r.Opcode].Kind; {
	case ops[r.Opcode].types>>t&1 == 0:
		return 0, errs.New(ib.StatusLocQPOpErr, "%v queue pairs have no such operation", t)
	case kind == wire.Reserved:
		return 0, nil
	case t == ib.UD && length > uint64(mtu.Bytes()):
		return 0, errs.New(ib.StatusLocLenErr, "a datagram of %d B is over the port's MTU of %v", length, mtu)
	case length > MaxMessage:
		return 0, errs.New(ib.StatusLocLenErr, "%d B is over the limit of 2 GiB for a message", length)
	case !Fetches(kind):
	case len(r.Inline) > 0:
		return 0, errs.New(ib.StatusLocQPOpErr, "only sends and writes can carry inline data")
	case IsAtomic(kind) && length != AtomicSize:
		return 0, errs.New(ib.StatusLocLenErr, "its list holds %d B, and an atomic needs exactly 8 for the result", length)
	case maxRdAtomic == 0:
		return 0, errs.New(ib.StatusLocQPOpErr, "the queue pair's MaxRdAtomic is 0, so it can never start a read or atomic; "+
			"rdmacm takes it from InitiatorDepth and the peer's ResponderResources, so start both ends from DefaultConnParam")
	}
	return length, nil
}

// ErrNotGranted is matched by the error of Admit when the queue pair does not allow the operation at all.
var ErrNotGranted = errors.New("the responding queue pair's AccessFlags lack")

// Admit returns an error if a responder with these attributes must refuse a
// request as invalid, whatever its key.
func Admit(k wire.Kind, addr uint64, granted ib.Access, maxDestRdAtomic int) error {
	switch right := remoteRights[k]; {
	case granted&right != right:
		return fmt.Errorf("%w %v", ErrNotGranted, right)
	case Fetches(k) && maxDestRdAtomic == 0:
		return fmt.Errorf("the responding queue pair's MaxDestRdAtomic is 0, so it serves no %v", k)
	case IsAtomic(k) && addr%AtomicSize != 0:
		return fmt.Errorf("address %#x is not aligned to 8 bytes", addr)
	}
	return nil
}

// Atomic performs an atomic on a checked word, and returns the word's old value.
func Atomic(k wire.Kind, word *memreg.Span, compare, operand uint64) (uint64, error) {
	if !word.Aligned() {
		return 0, errors.New("the word is not aligned to 8 bytes in its owner's memory")
	}
	if k == wire.CompareSwap {
		return word.CompareSwap(compare, operand)
	}
	return word.FetchAdd(operand)
}

// Sent fills in the zeroed completion of a request that succeeded. Like mlx5, it
// gives no length for a send or a write.
func Sent(c *ring.Completion, wrid, position uint64, opcode ib.Opcode, length uint64) {
	op := &ops[opcode]
	c.WRID, c.Position, c.Opcode = wrid, position, op.WC
	if Fetches(op.Kind) {
		c.ByteLen = uint32(length)
	}
}

// Received does the same for a receive that a message of this kind consumed.
// With hasImm the message carried imm.
func Received(c *ring.Completion, r *ring.Receive, k wire.Kind, length uint64, hasImm bool, imm uint32, solicited bool) {
	c.WRID, c.Position, c.Opcode, c.ByteLen, c.Solicited = r.WRID, r.Position, ib.WCRecv, uint32(length), solicited
	if k == wire.Write {
		c.Opcode = ib.WCRecvRDMAWithImm
	}
	if hasImm {
		c.Flags, c.Imm = uint8(ib.WCWithImm), imm
	}
}
