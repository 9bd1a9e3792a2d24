package ring

import (
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
)

// A completion queue has a ring for each process that produces into it, so that
// producers share no lock and no slot. Each ring can hold the queue's whole depth.
const (
	OwnerRing  = 0 // the owner's direct lanes
	DaemonRing = 1
	// MaxRings bounds the producers. Further peers go through the daemon.
	MaxRings = 960
)

// QueueID names a work queue from its creation or reset until the next. 0 names none.
type QueueID uint32

// Completion is the outcome of a work request.
type Completion struct {
	WRID      uint64
	Position  uint64 // of the request; it and all before it leave the work queue
	Timestamp int64  // set as it is published, if its queue asks for that
	Queue     QueueID
	ByteLen   uint32
	Imm       uint32 // or the key that was invalidated
	SrcQPN    ib.QPN
	SLID      ib.LID
	SL        uint8
	Flags     uint8 // an ib.WCFlags
	Status    ib.Status
	Opcode    ib.WCOpcode
	Solicited bool
}

// Urgent reports whether c wakes those who wait for solicited completions only.
func (c *Completion) Urgent() bool { return c.Solicited || c.Status != ib.StatusSuccess }

type cqSlot struct {
	stamp uint64
	// sequence counts a work queue's completions, which keeps them in order across rings.
	sequence uint64
	Completion
}

// A slot is exactly one cache line.
var _ [64]byte = [unsafe.Sizeof(cqSlot{})]byte{}

// cqRingShared is followed by the ring's slots.
type cqRingShared struct {
	watched uint32 // the reader polls this ring, and needs no nudge
	_       uint32
	armedAt uint64 // completions before it were there when the channel was armed
	_       [line - 16]byte
	head    uint64
	_       [line - 8]byte
	tail    uint64 // may lag behind the stamps
	_       [line - 8]byte
}

// Listener is someone who can ask to hear of the next completion.
type Listener int

// The listeners of a completion queue.
const (
	Waiters Listener = iota // goroutines parked on the queue itself
	Channel                 // its completion channel
	Listeners
)

// The bits of cqShared.attention.
const (
	nudged  = 1 << iota // a ring that is not watched has news
	overrun             // for good
)

// An arm word holds a generation above these bits.
const (
	armedSolicited = 1 << iota
	armedAny
	armBits = iota
)

type cqShared struct {
	attention uint32
	arms      [Listeners]uint32
	ringCount uint32
	_         [line - 16]byte
	held      uint64 // completions that the reader has moved out of the rings, but not delivered
	_         [line - 8]byte
	rings     [MaxRings]uint32 // offsets in the arena
}

// CQSize is the size of a completion queue without its rings.
const CQSize = uint64(unsafe.Sizeof(cqShared{}))

// CQLayout says where a completion queue lies in its arena, and how deep it is.
type CQLayout struct {
	Offset     uint64
	Handle     uint32 // names it in events
	Depth      uint32
	Resizes    uint32
	Timestamps bool
}

// RingSize returns the bytes that each producer's ring needs.
func (l CQLayout) RingSize() uint64 {
	return uint64(unsafe.Sizeof(cqRingShared{})) + slotsFor(l.Depth)*uint64(unsafe.Sizeof(cqSlot{}))
}

// cqRing is a view of one producer's ring.
type cqRing struct {
	*cqRingShared
	slots []cqSlot
}

func (a Arena) cqRing(l CQLayout, offset uint64) cqRing {
	return cqRing{
		at[cqRingShared](a, offset),
		view[cqSlot](a, offset+uint64(unsafe.Sizeof(cqRingShared{})), slotsFor(l.Depth)),
	}
}

func (r *cqRing) slot(position uint64) *cqSlot { return &r.slots[position&uint64(len(r.slots)-1)] }

// published returns the slot at position, or nil if that has not been written yet.
func (r *cqRing) published(position uint64) *cqSlot {
	if slot := r.slot(position); atomic.LoadUint64(&slot.stamp) == position+1 {
		return slot
	}
	return nil
}

// Event is what a producer writes to a listener's pipe.
type Event uint64

// EventSize is the size of an Event in a pipe.
const EventSize = 8

// AsyncEvents on the waiters' pipe says that the daemon has asynchronous events for the client.
const AsyncEvents Event = 0

// Handle returns the completion queue that the event is for.
func (e Event) Handle() uint32 { return uint32(e >> 32) }

// Directory is the daemon's view of all of a completion queue's rings.
type Directory struct {
	arena  Arena
	layout CQLayout
	shared *cqShared
	rings  []cqRing
}

// Directory returns the view of a new completion queue, which has no rings yet.
func (a Arena) Directory(l CQLayout) *Directory {
	return &Directory{arena: a, layout: l, shared: at[cqShared](a, l.Offset)}
}

// AddRing tells the reader of a new ring, in RingSize zeroed bytes at offset.
func (d *Directory) AddRing(offset uint64) {
	d.shared.rings[len(d.rings)] = uint32(offset)
	d.rings = append(d.rings, d.arena.cqRing(d.layout, offset))
	sys.Store32(&d.shared.ringCount, uint32(len(d.rings)))
}

// Full reports whether one more completion would overrun the queue.
func (d *Directory) Full() bool { return d.Unpolled() >= int(d.layout.Depth) }

// Unpolled returns how many completions the queue holds.
func (d *Directory) Unpolled() int {
	// Reading what adds before what subtracts never overstates the total.
	var total uint64
	for i := range d.rings {
		total += atomic.LoadUint64(&d.rings[i].tail)
	}
	total += atomic.LoadUint64(&d.shared.held)
	for i := range d.rings {
		total -= atomic.LoadUint64(&d.rings[i].head)
	}
	return max(int(total), 0)
}

// MoveTo copies the queue's contents to a new one with as many rings, which is
// deep enough for them. Neither the reader nor any producer may be at work.
func (d *Directory) MoveTo(next *Directory) {
	next.shared.arms, next.shared.held, next.shared.attention = d.shared.arms, d.shared.held, d.shared.attention|nudged
	for i := range d.rings {
		from, to := &d.rings[i], &next.rings[i]
		moved, head := uint64(0), atomic.LoadUint64(&from.head)
		for ; moved < uint64(len(to.slots)) && from.published(head+moved) != nil; moved++ {
			to.slots[moved] = *from.slot(head + moved)
			to.slots[moved].stamp = moved + 1
		}
		sys.Store64(&to.tail, moved)
	}
}

// Recover finishes the work of a producer that died between publishing a
// completion and counting it. It returns that completion's queue and sequence.
func (d *Directory) Recover(ring int) (queue QueueID, sequence uint64, found bool) {
	r := &d.rings[ring]
	tail := atomic.LoadUint64(&r.tail)
	slot := r.published(tail)
	if slot != nil {
		queue, sequence = slot.Queue, slot.sequence
		sys.Store64(&r.tail, tail+1)
	}
	atomic.OrUint32(&d.shared.attention, nudged)
	return queue, sequence, slot != nil
}
