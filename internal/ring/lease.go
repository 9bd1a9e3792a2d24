package ring

import (
	"unsafe"

	"github.com/softhca/softhca/internal/sys"
)

// The words of the leases that posters have on an arena lie between its doorbell and its key table.
const (
	leasesOffset = 1 << 15
	// MaxLeases bounds the processes that post to one client. Further ones go through the daemon.
	MaxLeases = (KeyTableOffset - leasesOffset) / 8
)

var _ [leasesOffset - unsafe.Sizeof(Doorbell{})]byte

// LeaseWord returns the word of the sys.Lease in a slot.
func (a Arena) LeaseWord(slot uint32) *uint64 {
	return &view[uint64](a, leasesOffset, MaxLeases)[slot]
}

// Queues returns the part of the arena that posters store to.
func (a Arena) Queues() []byte { return a[QueuesOffset:] }

// Deliver is Publish for a poster in its peer's queue, where c is what Next returned.
// It reports false, and has published nothing, if the lease has ended.
func (w *Writer) Deliver(c *Completion, lease *sys.Lease, count *uint64) bool {
	slot := (*cqSlot)(unsafe.Add(unsafe.Pointer(c), -int(unsafe.Offsetof(cqSlot{}.Completion))))
	if w.timed {
		slot.Timestamp = sys.Monotonic() / w.Slowdown
	}
	slot.sequence = *count
	if !lease.Store64(&slot.stamp, w.next+1) {
		return false
	}
	// Directory.Recover depends on this order.
	next := w.next + 1
	sys.Release64(count, *count+1)
	sys.Release64(&w.ring.tail, next)
	sys.Release64(&w.next, next)
	return true
}
