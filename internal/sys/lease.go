package sys

import (
	"sync"
	"sync/atomic"
	"unsafe"
)

// Lease is this process's permission to store to memory that it shares with another. Whoever
// granted it can end it while this process is stopped at any instruction:
//
//  1. The grantor sets LeaseClosing in the lease's word, and interrupts every thread.
//     From then on the Store, Add and CompareSwap methods change nothing, and say so.
//  2. The grantor clears the word, and interrupts every thread again. From then on
//     the mappings that the lease covers are private scratch memory.
//
// A thread that is stopped takes a pending signal before its next instruction, so the
// grantor need not wait for it. The signals are SIGURG and SIGPROF, which Go takes at any
// time and debuggers pass on in silence. A handler in assembly runs ahead of the runtime's.
// It sends a thread that is between a method's check and its store back to the check,
// and replaces the mappings of leases that have ended.
//
// Step 1 comes first so that no method can report a store that went to scratch memory.
type Lease struct {
	word   *uint64
	number uint64
}

// LeaseClosing is the bit that a lease's number leaves clear.
const LeaseClosing = 1

// NewLease returns the lease that stands while *word holds number.
func NewLease(word *uint64, number uint64) (*Lease, error) {
	return &Lease{word, number}, installLeaseHandler()
}

// Stands reports whether the lease has not begun to end. A nil Lease always stands.
func (l *Lease) Stands() bool { return l == nil || atomic.LoadUint64(l.word) == l.number }

// Store64 is Release64, if the lease stands.
func (l *Lease) Store64(p *uint64, v uint64) (stored bool) { return leasedStore64(l, p, v) }

// Store32 is Release32, if the lease stands.
func (l *Lease) Store32(p *uint32, v uint32) (stored bool) { return leasedStore32(l, p, uint64(v)) }

// Store8 is Release8, if the lease stands.
func (l *Lease) Store8(p *byte, v byte) (stored bool) { return leasedStore8(l, p, uint64(v)) }

// Add atomically adds to *p, if the lease stands.
func (l *Lease) Add(p *uint64, add uint64) (old uint64, done bool) { return leasedAdd(l, p, add) }

// CompareSwap atomically stores swap if *p equals compare, and if the lease stands.
func (l *Lease) CompareSwap(p *uint64, compare, swap uint64) (old uint64, done bool) {
	return leasedCompareSwap(l, p, swap, compare)
}

// Cover is a mapping that is replaced when its lease ends.
type Cover struct {
	next         unsafe.Pointer // a *Cover
	lease        Lease
	addr, length uintptr
	replaced     uint32
}

// The signal handler reads the list of covers without a lock.
var (
	firstCover   unsafe.Pointer
	coverReaders uint32
	coverWriter  sync.Mutex
)

// Cover puts whole pages of a mapping under the lease. If the lease stands after that, no store
// to them can outlast it. Remove must come before they are unmapped. A nil Lease gives a nil Cover.
func (l *Lease) Cover(mapped []byte) *Cover {
	if l == nil {
		return nil
	}
	coverWriter.Lock()
	defer coverWriter.Unlock()
	c := &Cover{next: firstCover, lease: *l, addr: uintptr(unsafe.Pointer(&mapped[0])), length: uintptr(len(mapped))}
	atomic.StorePointer(&firstCover, unsafe.Pointer(c))
	return c
}

// Remove undoes Cover.
func (c *Cover) Remove() {
	if c == nil {
		return
	}
	coverWriter.Lock()
	defer coverWriter.Unlock()
	link := &firstCover
	for (*Cover)(*link) != c {
		link = &(*Cover)(*link).next
	}
	atomic.StorePointer(link, c.next)
	for atomic.LoadUint32(&coverReaders) != 0 {
		Yield()
	}
	c.next = nil // this also keeps c from the collector while a handler may be reading it
}
