package memreg

import (
	"cmp"
	"math/bits"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// A process can have only some 65,000 mappings, and the Go runtime dies when it gets no more.
// So blocks of one size share a mapping, a slab. A slot's unused pages cost nothing.
const (
	smallestSlab = 256 << 10
	largestSlab  = chunk
	largestSlot  = largestSlab / 4 // a larger block has a slab to itself
	// maxLocked bounds the locked blocks, since each can cut its slab's mapping in three.
	maxLocked = 4096
	// Past either of these, slabs that are waiting for the garbage collector make it run.
	maxRetiredSlabs = 1024
	maxRetiredBytes = 256 << 30
)

// pools guards every Pool of the process, since one may register memory of another.
var pools struct {
	sync.Mutex
	slabs  []*slab // by address
	locked int

	retiredSlabs, retiredBytes uint64
}

// Pool is an owner's supply of shared memory: its memory file beyond the arena.
//
// A block's pages are freed with its last Pin. Its addresses stay mapped and unused until no Pin
// of it is reachable, so that a load or store of a Word that races with Release does no harm.
type Pool struct {
	file    sys.FD
	end     uint64
	users   int                   // its slabs, and its owner until Close
	classes map[uint64]*sizeClass // by the size of a slot; nil after Close
}

// sizeClass is a pool's slabs that have slots of one size.
type sizeClass struct {
	roomy  map[*slab]struct{} // those with a free slot
	newest *slab              // is kept while it is empty
	bytes  uint64
}

type slab struct {
	pool     *Pool
	class    *sizeClass // nil if its one block is over largestSlot
	mapped   []byte
	offset   uint64 // in the pool's file
	slotSize uint64
	blocks   []*block // by slot, as far as slots have ever been used
	free     []int    // among those
	live     int
	retired  bool
}

// block is the memory of one Alloc. It lasts until its last Pin is released.
type block struct {
	slab   *slab
	slot   int
	mapped []byte
	locked bool
	users  int
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// NewPool takes over the descriptor of a memory file.
func NewPool(file sys.FD) *Pool {
	return &Pool{file: file, end: ring.ArenaSize, users: 1, classes: map[uint64]*sizeClass{}}
}

// Close closes the file once the last of its memory is released.
func (p *Pool) Close() {
	pools.Lock()
	defer pools.Unlock()
	for _, class := range p.classes {
		class.keep(nil)
	}
	p.classes = nil
	p.drop()
}

func (p *Pool) drop() {
	if p.users--; p.users == 0 {
		p.file.Close()
	}
}

// Alloc returns new shared memory, zeroed and aligned to a page. Unless it is on demand,
// it is locked if the system allows, since nothing here needs physical addresses.
func (p *Pool) Alloc(size int, access ib.Access) (*Pin, error) {
	if size < 0 {
		return nil, errs.Invalid("the size is negative")
	}
	if total := sys.TotalMemory(); uint64(size) > total {
		return nil, errs.New(syscall.ENOMEM, "this machine has only %d B of memory", total)
	}
	page := uint64(os.Getpagesize())
	length, lock := (max(uint64(size), 1)+page-1)/page*page, access&ib.AccessOnDemand == 0
	collectRetired(maxRetiredSlabs, maxRetiredBytes)
	b, err := p.newBlock(length, lock)
	if err != nil && collectRetired(0, 0) {
		b, err = p.newBlock(length, lock)
	}
	if err != nil {
		return nil, err
	}
	if b.locked && !sys.Lock(b.mapped) {
		pools.Lock()
		b.unlock()
		pools.Unlock()
	}
	return p.hold(b.mapped[:size:size], b), nil
}

// newBlock counts the block as locked, if that is asked for and within maxLocked. The caller locks it.
func (p *Pool) newBlock(length uint64, lock bool) (*block, error) {
	pools.Lock()
	defer pools.Unlock()
	s, err := p.slabFor(length)
	if err != nil {
		return nil, err
	}
	b := s.take(length)
	if lock && pools.locked < maxLocked {
		b.locked = true
		pools.locked++
	}
	return b, nil
}

// slabFor returns a slab with a free slot of at least length bytes.
func (p *Pool) slabFor(length uint64) (*slab, error) {
	if p.classes == nil {
		return nil, os.ErrClosed
	}
	if length > largestSlot {
		return p.newSlab(length, length)
	}
	slotSize := uint64(1) << bits.Len64(length-1)
	class := p.classes[slotSize]
	if class == nil {
		class = &sizeClass{roomy: map[*slab]struct{}{}}
		p.classes[slotSize] = class
	}
	for s := range class.roomy {
		return s, nil
	}
	// Each slab doubles its class, if the process's limits allow that.
	s, err := p.newSlab(min(max(class.bytes, smallestSlab, slotSize), largestSlab), slotSize)
	if err != nil {
		if s, err = p.newSlab(slotSize, slotSize); err != nil {
			return nil, err
		}
	}
	s.class, class.roomy[s] = class, struct{}{}
	class.bytes += uint64(len(s.mapped))
	class.keep(s)
	return s, nil
}

// keep makes s the newest slab, in place of one that may be empty.
func (c *sizeClass) keep(s *slab) {
	if c.newest != nil && c.newest.live == 0 {
		c.newest.retire()
	}
	c.newest = s
}

func (p *Pool) newSlab(size, slotSize uint64) (*slab, error) {
	// A sealed file cannot shrink, so it must not grow until the mapping is there.
	mapped, err := p.file.Map(p.end, size)
	if err != nil {
		return nil, err
	}
	if err := p.file.Grow(p.end + size); err != nil {
		sys.Unmap(mapped)
		return nil, err
	}
	s := &slab{pool: p, mapped: mapped, offset: p.end, slotSize: slotSize}
	p.end += size
	p.users++
	index, _ := findSlab(addressOf(mapped))
	pools.slabs = slices.Insert(pools.slabs, index, s)
	return s, nil
}

func findSlab(addr uint64) (index int, found bool) {
	return slices.BinarySearchFunc(pools.slabs, addr, func(s *slab, addr uint64) int {
		if start := addressOf(s.mapped); addr-start >= uint64(len(s.mapped)) {
			return cmp.Compare(start, addr)
		}
		return 0
	})
}

func (s *slab) take(length uint64) *block {
	b := &block{slab: s, slot: len(s.blocks), users: 1}
	last := len(s.free) - 1
	if last >= 0 {
		b.slot, s.free = s.free[last], s.free[:last]
	} else {
		s.blocks = append(s.blocks, nil)
	}
	b.mapped = s.mapped[uint64(b.slot)*s.slotSize:][:length]
	if last >= 0 && b.discard() != nil { // a late store may have reached it
		clear(b.mapped)
	}
	s.blocks[b.slot] = b
	s.live++
	if s.class != nil && len(s.free) == 0 && uint64(len(s.blocks)) == uint64(len(s.mapped))/s.slotSize {
		delete(s.class.roomy, s)
	}
	return b
}

// reuse frees the slot of a block that has been collected.
func (s *slab) reuse(slot int) {
	pools.Lock()
	defer pools.Unlock()
	if !s.retired {
		s.free, s.class.roomy[s] = append(s.free, slot), struct{}{}
	}
}

// retire takes an empty slab out of its pool, and has it unmapped once its blocks have been collected.
func (s *slab) retire() {
	s.retired = true
	if s.class != nil {
		delete(s.class.roomy, s)
		s.class.bytes -= uint64(len(s.mapped))
	}
	index, _ := findSlab(addressOf(s.mapped))
	pools.slabs = slices.Delete(pools.slabs, index, index+1)
	sys.Blank(s.mapped)
	s.pool.drop()
	pools.retiredSlabs++
	pools.retiredBytes += uint64(len(s.mapped))
	runtime.AddCleanup(s, unmapRetired, s.mapped)
}

func unmapRetired(mapped []byte) {
	sys.Unmap(mapped)
	pools.Lock()
	defer pools.Unlock()
	pools.retiredSlabs--
	pools.retiredBytes -= uint64(len(mapped))
}

// collectRetired runs the garbage collector, which knows nothing of address space, if retired
// slabs are over a bound. It reports whether it did.
func collectRetired(slabs, bytes uint64) (ran bool) {
	// A slab goes one collection after its blocks, and cleanups run in the background.
	for range 4 {
		pools.Lock()
		over := pools.retiredSlabs > slabs || pools.retiredBytes > bytes
		pools.Unlock()
		if !over {
			break
		}
		runtime.GC()
		time.Sleep(time.Millisecond)
		ran = true
	}
	return ran
}

// retainBlock returns the block that holds addr, or nil. The caller must release it.
func retainBlock(addr uint64) *block {
	pools.Lock()
	defer pools.Unlock()
	i, found := findSlab(addr)
	if !found {
		return nil
	}
	s := pools.slabs[i]
	slot := (addr - addressOf(s.mapped)) / s.slotSize
	if slot >= uint64(len(s.blocks)) || s.blocks[slot] == nil {
		return nil
	}
	s.blocks[slot].users++
	return s.blocks[slot]
}

func (b *block) offset() uint64 { return b.slab.offset + uint64(b.slot)*b.slab.slotSize }

// offsetIn returns where bytes, which start in b, lie in p's file, if they all do.
func (b *block) offsetIn(p *Pool, bytes []byte) (offset uint64, ok bool) {
	offset = addressOf(bytes) - addressOf(b.mapped)
	return b.offset() + offset, b.slab.pool == p && offset+uint64(len(bytes)) <= uint64(len(b.mapped))
}

// discard frees the block's pages, under every process's mapping of them.
func (b *block) discard() error { return b.slab.pool.file.Discard(b.offset(), b.slab.slotSize) }

func (b *block) unlock() {
	if b.locked {
		sys.Unlock(b.mapped)
		b.locked = false
		pools.locked--
	}
}

func (b *block) release() {
	pools.Lock()
	defer pools.Unlock()
	if b.users--; b.users > 0 {
		return
	}
	s := b.slab
	b.unlock()
	_ = b.discard() // or else the pages go with the file
	s.blocks[b.slot] = nil
	if s.live--; s.live == 0 && (s.class == nil || s.class.newest != s) {
		s.retire()
	} else {
		runtime.AddCleanup(b, s.reuse, b.slot)
	}
}
