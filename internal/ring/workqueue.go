package ring

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
)

// sendSlot is followed by its scatter/gather entries or its inline data. Its stamp
// never wraps, because the direct lane skips slots and leaves old stamps behind.
type sendSlot struct {
	stamp      uint64
	wrid       uint64
	remoteAddr uint64
	operand    uint64
	compare    uint64
	rkey       ib.RKey
	imm        uint32
	inlineLen  uint16
	sges       uint8
	opcode     ib.Opcode
	flags      ib.SendFlags
	_          uint64
}

// recvSlot is followed by its scatter/gather entries.
type recvSlot struct {
	stamp uint32
	sges  uint32
	wrid  uint64
}

const (
	sendSlotSize = uint64(unsafe.Sizeof(sendSlot{}))
	recvSlotSize = uint64(unsafe.Sizeof(recvSlot{}))
	sgeSize      = uint64(unsafe.Sizeof(ib.SGE{}))
)

// slots is a ring of entries of one size.
type slots struct {
	base         unsafe.Pointer
	mask, stride uint64
	maxSGE       uint32
}

func newSlots(a Arena, offset uint64, depth uint32, stride uint64, maxSGE uint32) slots {
	count := slotsFor(depth)
	return slots{unsafe.Pointer(&view[byte](a, offset, count*stride)[0]), count - 1, stride, maxSGE}
}

// Geometry says where a ring's entries lie in their arena, for a client that does not have this package.
type Geometry struct{ Offset, Mask, Stride uint64 }

// Geometry returns that of a ring in a.
func (s *slots) Geometry(a Arena) Geometry {
	return Geometry{uint64(uintptr(s.base) - uintptr(unsafe.Pointer(&a[0]))), s.mask, s.stride}
}

func (s *slots) at(position uint64) unsafe.Pointer {
	return unsafe.Add(s.base, (position&s.mask)*s.stride)
}

// after returns the n items that follow a slot's fixed part.
func after[T, Slot any](slot *Slot, n int) []T {
	return unsafe.Slice((*T)(unsafe.Add(unsafe.Pointer(slot), unsafe.Sizeof(*slot))), n)
}

// copySGEs beats a call to memmove for the usual single entry.
func copySGEs(dst, src []ib.SGE) {
	for i := range dst {
		dst[i] = src[i]
	}
}

// resize returns s with length n, reusing its storage if that is large enough.
func resize[T any](s []T, n int) []T {
	if n <= cap(s) {
		return s[:n]
	}
	return slices.Grow(s[:0], n)[:n]
}

// SendQueue is the ring of a queue pair's send requests.
type SendQueue struct {
	slots
	maxInline uint32
}

// Put publishes r, whose list and inline data must fit the queue's layout.
func (q *SendQueue) Put(r *Request) {
	slot := (*sendSlot)(q.at(r.Position))
	slot.wrid, slot.opcode, slot.flags, slot.imm = r.WRID, r.Opcode, r.Flags, r.Imm
	slot.remoteAddr, slot.rkey = r.Remote.Addr, r.Remote.RKey
	slot.operand, slot.compare = r.Operand, r.Compare
	slot.sges, slot.inlineLen = uint8(len(r.SGList)), uint16(len(r.Inline))
	copySGEs(after[ib.SGE](slot, len(r.SGList)), r.SGList)
	copy(after[byte](slot, len(r.Inline)), r.Inline)
	sys.Release64(&slot.stamp, r.Position+1)
}

// Has reports whether the request at position has been published.
func (q *SendQueue) Has(position uint64) bool {
	return atomic.LoadUint64(&(*sendSlot)(q.at(position)).stamp) == position+1
}

// Get copies out the request at position, if it has been published. It reuses r's slices.
func (q *SendQueue) Get(position uint64, r *Request) bool {
	if !q.Has(position) {
		return false
	}
	shared := (*sendSlot)(q.at(position))
	slot := *shared
	r.WRID, r.Position, r.Opcode, r.Flags, r.Imm = slot.wrid, position, slot.opcode, slot.flags, slot.imm
	r.Remote = ib.RemoteAddr{Addr: slot.remoteAddr, RKey: slot.rkey}
	r.Operand, r.Compare = slot.operand, slot.compare
	r.Inline = resize(r.Inline, int(min(uint32(slot.inlineLen), q.maxInline)))
	copy(r.Inline, after[byte](shared, len(r.Inline)))
	if len(r.Inline) > 0 {
		slot.sges = 0
	}
	r.SGList = resize(r.SGList, int(min(uint32(slot.sges), q.maxSGE)))
	copySGEs(r.SGList, after[ib.SGE](shared, len(r.SGList)))
	return true
}

// RecvQueue is the ring of a queue pair's receive requests.
type RecvQueue struct{ slots }

// Put publishes a receive, whose list must fit the queue's layout.
func (q *RecvQueue) Put(position, wrid uint64, list []ib.SGE) {
	slot := (*recvSlot)(q.at(position))
	slot.wrid, slot.sges = wrid, uint32(len(list))
	copySGEs(after[ib.SGE](slot, len(list)), list)
	sys.Release32(&slot.stamp, uint32(position+1))
}

// Has reports whether the receive at position has been published.
func (q *RecvQueue) Has(position uint64) bool {
	return atomic.LoadUint32(&(*recvSlot)(q.at(position)).stamp) == uint32(position+1)
}

// Get copies out the receive at position, if it has been published. It reuses r's slice.
func (q *RecvQueue) Get(position uint64, r *Receive) bool {
	if !q.Has(position) {
		return false
	}
	slot := (*recvSlot)(q.at(position))
	r.WRID, r.Position = slot.wrid, position
	r.SGList = resize(r.SGList, int(min(atomic.LoadUint32(&slot.sges), q.maxSGE)))
	copySGEs(r.SGList, after[ib.SGE](slot, len(r.SGList)))
	return true
}

// First returns the ID and the first entry of the receive at position. The entry is
// zero if the receive has none, or has not been published.
func (q *RecvQueue) First(position uint64) (wrid uint64, sge ib.SGE) {
	slot := (*struct {
		recvSlot
		first ib.SGE
	})(q.at(position))
	if atomic.LoadUint32(&slot.stamp) != uint32(position+1) || slot.sges == 0 {
		return 0, sge
	}
	return slot.wrid, slot.first
}

// Address returns where the receive at position lies, for a prefetch.
func (q *RecvQueue) Address(position uint64) uintptr { return uintptr(q.at(position)) }
