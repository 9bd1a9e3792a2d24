package memreg

import (
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/softhca/softhca/internal/sys"
)

// Foreign memory is what Go does not own, such as a mapping or a block of C's. The program can unmap or protect it while it
// is registered, and nothing sees those calls coming. So its owner keeps the pages in reach from the start:
//
//   - Shared pages get a second mapping, which is all that the adapter uses.
//   - Private pages are held in a slot of a pin table, which the daemon uses through a sys.PinRing once its Watch has seen them go.

// maxAliases bounds those second mappings, for the same reason as maxWatchedRuns.
const maxAliases = 8192

var aliases atomic.Int32

// PinSlots hands out the slots of one owner's pin table.
type PinSlots struct {
	mu   sync.Mutex
	ring sys.FD
	free []uint32
	used uint32
}

// NewPinSlots takes over the descriptor of a pin table, which may be NoFD.
func NewPinSlots(ring sys.FD) *PinSlots { return &PinSlots{ring: ring} }

// Close lets all pages go, once the daemon has closed the ring too.
func (s *PinSlots) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ring.Close()
	s.ring = sys.NoFD
}

// hold returns the slot that holds b plus 1, or 0 if the system allows none.
func (s *PinSlots) hold(b []byte) uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.free) == 0 && s.used < sys.PinSlots {
		s.free = append(s.free, s.used)
		s.used++
	}
	if len(s.free) == 0 || s.ring == sys.NoFD {
		return 0
	}
	slot := s.free[len(s.free)-1]
	if s.ring.PinPages(slot, b) != nil {
		return 0
	}
	s.free = s.free[:len(s.free)-1]
	return slot + 1
}

func (s *PinSlots) release(held uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ring != sys.NoFD {
		_ = s.ring.PinPages(held-1, nil) // else the slot's next use lets them go
	}
	s.free = append(s.free, held-1)
}

// foreign is how a Pin keeps foreign pages.
type foreign struct {
	alias []byte
	slots *PinSlots
	held  uint32
}

// Foreign reports whether the program can unmap the pinned memory.
func (p *Pin) Foreign() bool { return p.foreign != nil }

// Keep holds on to the pages of foreign memory. It returns the address at which the program has them,
// and the slot that holds them plus 1, or else 0.
func (p *Pin) Keep(slots *PinSlots) (home uint64, held uint32) {
	f, home := p.foreign, addressOf(p.bytes)
	if aliases.Add(1) <= maxAliases {
		f.alias = sys.MapAgain(p.bytes)
	}
	if f.alias != nil {
		p.region.Backing = addressOf(p.Touchable())
		return home, 0
	}
	aliases.Add(-1)
	f.slots, f.held = slots, slots.hold(p.bytes)
	return home, f.held
}

// Touchable returns the memory as this process's posters should reach it.
func (p *Pin) Touchable() []byte {
	if p.foreign == nil || p.foreign.alias == nil {
		return p.bytes
	}
	return p.foreign.alias[addressOf(p.bytes)%uint64(os.Getpagesize()):][:len(p.bytes)]
}

// Fragile reports whether the program can unmap what Touchable returns.
func (p *Pin) Fragile() bool { return p.foreign != nil && p.foreign.alias == nil }

func (f *foreign) release() {
	if f.alias != nil {
		sys.Unmap(f.alias)
		aliases.Add(-1)
	}
	if f.held != 0 {
		f.slots.release(f.held)
	}
}

// Fragile reports whether the program may have unmapped or protected one of a poster's own spans.
func Fragile(spans []Span) bool {
	for i := range spans {
		if spans[i].fragile {
			return true
		}
	}
	return false
}

// SurviveFaults runs a copy of fragile spans. It reports false if that does, or if it meets a page that it cannot touch.
func SurviveFaults(transfer func() bool) (done bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, isFault := cause.(interface{ Addr() uintptr }); cause != nil && !isFault {
			panic(cause)
		}
	}()
	return transfer()
}
