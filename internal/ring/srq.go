package ring

import (
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
)

// SRQLayout says where a shared receive queue lies in its arena, and how large it is.
type SRQLayout struct {
	Offset     uint64 // 0 for no queue
	Depth, SGE uint32
}

type srqShared struct {
	limit  uint32 // 0 when it is not armed
	_      [line - 4]byte
	posted uint32
	_      [line - 4]byte
	head   uint64 // a hint: nothing before it is waiting
	_      [line - 8]byte
}

// srqSlot is followed by its scatter/gather entries.
//
// One compare-and-swap on word claims the slot, and names the claimant. The slot
// then stays as it is until its completion has been polled, so the daemon can
// finish the work of a claimant that died. When the owner comes round to a slot
// that is still claimed, it renews the stamp and moves on.
type srqSlot struct {
	word    uint64 // the stamp, above the claimant's QueueID
	wrid    uint64
	ordinal uint32 // how many were posted before it
	sges    uint32
	_       uint64
}

func srqWord(position uint64, claimant QueueID) uint64 { return (position+1)<<32 | uint64(claimant) }

// srqSlots is twice the depth, so that the owner never laps a receive that is waiting:
// after that one come at most Depth newer receives and Depth skipped slots.
func (l SRQLayout) srqSlots() uint32 { return 2 * l.Depth }

func (l SRQLayout) stride() uint64 {
	return uint64(unsafe.Sizeof(srqSlot{})) + uint64(max(l.SGE, 2))*sgeSize
}

// Size returns the bytes that the queue needs.
func (l SRQLayout) Size() uint64 {
	return uint64(unsafe.Sizeof(srqShared{})) + slotsFor(l.srqSlots())*l.stride()
}

// SharedQueue is a view of a shared receive queue, for any of those who take from it.
type SharedQueue struct {
	slots
	shared *srqShared
}

// SRQ returns a view of the queue with layout l.
func (a Arena) SRQ(l SRQLayout) SharedQueue {
	first := l.Offset + uint64(unsafe.Sizeof(srqShared{}))
	return SharedQueue{newSlots(a, first, l.srqSlots(), l.stride(), l.SGE), at[srqShared](a, l.Offset)}
}

func (q *SharedQueue) slot(position uint64) *srqSlot { return (*srqSlot)(q.at(position)) }

// Peek copies out the oldest receive that is waiting. The copy is good only if Claim then succeeds.
func (q *SharedQueue) Peek(r *Receive) bool {
	position := atomic.LoadUint64(&q.shared.head)
	for range 2 * (q.mask + 1) {
		word := atomic.LoadUint64(&q.slot(position).word)
		switch ahead := int32(uint32(word>>32) - uint32(position+1)); {
		case ahead < 0:
			return false
		case ahead > 0: // the hint is more than a lap old
			position += max(uint64(ahead), q.mask+1) - q.mask
		case QueueID(word) != 0:
			position++
		default:
			q.get(position, r)
			return true
		}
	}
	return false
}

// First is the short form of Peek, for when the hint is right and no limit is armed.
// It returns the receive's first entry, or else zero.
func (q *SharedQueue) First(r *Receive) (sge ib.SGE) {
	r.Position = atomic.LoadUint64(&q.shared.head)
	slot := (*struct {
		srqSlot
		first ib.SGE
	})(q.at(r.Position))
	if atomic.LoadUint64(&slot.word) != srqWord(r.Position, 0) || slot.sges == 0 || atomic.LoadUint32(&q.shared.limit) != 0 {
		return sge
	}
	r.WRID = slot.wrid
	return slot.first
}

func (q *SharedQueue) get(position uint64, r *Receive) {
	slot := q.slot(position)
	r.WRID, r.Position, r.ordinal = slot.wrid, position, slot.ordinal
	r.SGList = resize(r.SGList, int(min(atomic.LoadUint32(&slot.sges), q.maxSGE)))
	copySGEs(r.SGList, after[ib.SGE](slot, len(r.SGList)))
}

// At says whether position has been published, and whether a receive waits there, which it copies out.
func (q *SharedQueue) At(position uint64, r *Receive) (published, waiting bool) {
	word := atomic.LoadUint64(&q.slot(position).word)
	if waiting = word == srqWord(position, 0); waiting {
		q.get(position, r)
	}
	return int32(uint32(word>>32)-uint32(position+1)) >= 0, waiting
}

// Claim takes the receive that Peek found, unless someone else has.
func (q *SharedQueue) Claim(r *Receive, claimant QueueID) bool {
	if !atomic.CompareAndSwapUint64(&q.slot(r.Position).word, srqWord(r.Position, 0), srqWord(r.Position, claimant)) {
		return false
	}
	sys.Release64(&q.shared.head, r.Position+1)
	return true
}

// Claimed copies out the receive at position, if claimant holds it.
func (q *SharedQueue) Claimed(position uint64, claimant QueueID, r *Receive) bool {
	if QueueID(atomic.LoadUint64(&q.slot(position).word)) != claimant {
		return false
	}
	q.get(position, r)
	return true
}

// Behind returns how many receives wait behind r.
func (q *SharedQueue) Behind(r *Receive) uint32 {
	return atomic.LoadUint32(&q.shared.posted) - r.ordinal - 1
}

// SetLimit publishes the armed limit, or 0.
func (q *SharedQueue) SetLimit(limit uint32) { sys.Store32(&q.shared.limit, limit) }

// CrossesLimit reports whether taking r must raise the limit event.
func (q *SharedQueue) CrossesLimit(r *Receive) bool {
	limit := atomic.LoadUint32(&q.shared.limit)
	return limit != 0 && q.Behind(r) < limit
}

// Address returns where the receive at position lies, for a prefetch.
func (q *SharedQueue) Address(position uint64) uintptr { return uintptr(q.at(position)) }

// nobody replaces a slot's last claimant while the slot is filled again.
const nobody = ^QueueID(0)

// Supplier is the owner's end of a shared receive queue. Calls to Put must not overlap.
type Supplier struct {
	queue  SharedQueue
	depth  uint32
	next   uint64
	posted uint32

	// Pollers of any completion queue free slots.
	used  []uint32
	freed atomic.Uint32
}

// Supplier returns the owner's end of a new queue.
func (a Arena) Supplier(l SRQLayout) *Supplier {
	queue := a.SRQ(l)
	return &Supplier{queue: queue, depth: l.Depth, used: make([]uint32, queue.mask+1)}
}

// Put publishes a receive, whose list must fit the layout. It reports false if the queue is full.
func (s *Supplier) Put(wrid uint64, list []ib.SGE) bool {
	if s.posted-s.freed.Load() >= s.depth {
		return false
	}
	q := &s.queue
	for ; atomic.LoadUint32(&s.used[s.next&q.mask]) != 0; s.next++ {
		word := &q.slot(s.next).word
		sys.Store64(word, srqWord(s.next, QueueID(atomic.LoadUint64(word))))
	}
	slot := q.slot(s.next)
	sys.Release64(&slot.word, atomic.LoadUint64(&slot.word)|uint64(nobody))
	sys.Release32(&s.used[s.next&q.mask], 1)
	slot.wrid, slot.ordinal, slot.sges = wrid, s.posted, uint32(len(list))
	copySGEs(after[ib.SGE](slot, len(list)), list)
	s.posted++
	sys.Release32(&q.shared.posted, s.posted)
	sys.Release64(&slot.word, srqWord(s.next, 0))
	s.next++
	return true
}

// free makes room, now that the completion of the receive at position has left its queue.
func (s *Supplier) free(position uint64) {
	if used := &s.used[position&s.queue.mask]; atomic.LoadUint32(used) != 0 {
		sys.Release32(used, 0)
		s.freed.Add(1)
	}
}

// freeClaimsOf frees every slot that a queue pair, which takes no more, has claimed.
func (s *Supplier) freeClaimsOf(claimant QueueID) {
	for i := range uint64(len(s.used)) {
		if atomic.LoadUint32(&s.used[i]) != 0 && QueueID(atomic.LoadUint64(&s.queue.slot(i).word)) == claimant {
			s.free(i)
		}
	}
}
