package ring

import (
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/internal/sys"
)

// Writer is one producer's end of a completion queue. One completion must be
// published before the next is begun; all else is safe at any time.
type Writer struct {
	// Slowdown divides timestamps.
	Slowdown int64

	ring   cqRing
	shared *cqShared
	depth  uint64
	next   uint64
	limit  uint64 // next may run up to here without a look at the reader's cache line
	handle uint32
	timed  bool
	pipes  [Listeners]sys.FD
}

// Writer returns the producer's end of the ring at offset. It wakes listeners through pipes.
func (a Arena) Writer(l CQLayout, offset uint64, pipes [Listeners]sys.FD) Writer {
	ring := a.cqRing(l, offset)
	return Writer{
		Slowdown: 1, ring: ring, shared: at[cqShared](a, l.Offset), depth: uint64(l.Depth),
		next: atomic.LoadUint64(&ring.tail), handle: l.Handle, timed: l.Timestamps, pipes: pipes,
	}
}

// Resume goes on after the completions that Directory.MoveTo has put in the ring.
func (w *Writer) Resume() { w.next = atomic.LoadUint64(&w.ring.tail) }

// HasRoom reports whether this ring alone holds fewer completions than the queue may.
func (w *Writer) HasRoom() bool {
	return atomic.LoadUint64(&w.next) < atomic.LoadUint64(&w.limit) || w.findRoom()
}

func (w *Writer) findRoom() bool {
	next := atomic.LoadUint64(&w.next)
	limit := atomic.LoadUint64(&w.ring.head) + w.depth
	sys.Release64(&w.limit, limit)
	return next < limit
}

// Next returns the next completion, zeroed, to fill in and Publish. There must be room.
func (w *Writer) Next() *Completion {
	c := &w.ring.slot(w.next).Completion
	*c = Completion{}
	return c
}

// Publish makes it completion number *count of its work queue, and advances *count.
func (w *Writer) Publish(count *uint64) {
	next, sequence := w.next+1, *count
	slot := w.ring.slot(w.next)
	if slot.sequence = sequence; w.timed {
		slot.Timestamp = sys.Monotonic() / w.Slowdown
	}
	// Directory.Recover depends on this order.
	sys.Release64(&slot.stamp, next)
	sys.Release64(count, sequence+1)
	sys.Release64(&w.ring.tail, next)
	sys.Release64(&w.next, next)
}

// Push publishes a copy of c. If the ring is full it marks the queue overrun, and reports false.
func (w *Writer) Push(c *Completion, count *uint64) bool {
	if !w.HasRoom() {
		w.Overrun()
		return false
	}
	*w.Next() = *c
	w.Publish(count)
	return true
}

// Address returns where a completion that is ahead places on will lie, for a prefetch.
func (w *Writer) Address(ahead uint64) uintptr {
	index := (atomic.LoadUint64(&w.next) + ahead) & uint64(len(w.ring.slots)-1)
	return uintptr(unsafe.Pointer(unsafe.SliceData(w.ring.slots))) + uintptr(index)*unsafe.Sizeof(cqSlot{})
}

// Overrun marks the queue as unusable, and wakes its listeners.
func (w *Writer) Overrun() {
	atomic.OrUint32(&w.shared.attention, overrun)
	w.wake(armedAny|armedSolicited, true)
}

// WakeAll announces whatever a producer that died may have left unannounced.
func (w *Writer) WakeAll() {
	sys.Fence()
	w.wake(armedAny|armedSolicited, true)
}

// Announce follows one or more completions, and makes sure that the reader notices.
func (w *Writer) Announce(urgent bool) {
	sys.Fence()
	w.Notify(urgent)
}

// Notify is Announce for a caller that has since done an atomic operation, such as an unlock.
func (w *Writer) Notify(urgent bool) {
	if atomic.LoadUint32(&w.ring.watched) == 0 {
		atomic.OrUint32(&w.shared.attention, nudged)
	}
	wanted := uint32(armedAny)
	if urgent {
		wanted |= armedSolicited
	}
	if (atomic.LoadUint32(&w.shared.arms[Waiters])|atomic.LoadUint32(&w.shared.arms[Channel]))&wanted != 0 {
		w.wake(wanted, false)
	}
}

// wake signals first and disarms after. The other way round, a producer that
// stopped in between would keep every other producer from waking the reader. The
// price is that two may signal for one arming, so events carry its generation.
func (w *Writer) wake(wanted uint32, always bool) {
	for listener, pipe := range w.pipes {
		word := &w.shared.arms[listener]
		arm := atomic.LoadUint32(word)
		news := always || Listener(listener) != Channel || atomic.LoadUint64(&w.ring.armedAt) != atomic.LoadUint64(&w.next)
		if arm&wanted != 0 && news && pipe != sys.NoFD {
			disarmed := arm &^ (armedAny | armedSolicited)
			pipe.Signal(uint64(w.handle)<<32 | uint64(disarmed))
			atomic.CompareAndSwapUint32(word, arm, disarmed)
		}
	}
}
