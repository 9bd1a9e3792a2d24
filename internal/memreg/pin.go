package memreg

import (
	"cmp"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// pins holds every Pin of the process until it is released: a peer may write to a
// region that the program has dropped, and a dropped Pinner panics.
var pins = struct {
	sync.Mutex
	held   map[*Pin]struct{}
	blocks []*block // by address
}{held: map[*Pin]struct{}{}}

// block is a mapping of shared memory. It lasts until its last Pin is released.
type block struct {
	pool   *Pool
	mapped []byte
	offset uint64 // in the pool's file
	locked bool
	users  int
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

func findBlock(addr uint64) (index int, found bool) {
	return slices.BinarySearchFunc(pins.blocks, addr, func(b *block, addr uint64) int {
		if start := addressOf(b.mapped); addr-start >= uint64(len(b.mapped)) {
			return cmp.Compare(start, addr)
		}
		return 0
	})
}

// Pool is an owner's supply of shared memory: its memory file beyond the arena.
// Offsets are never reused, so a peer's stale mapping shows nothing of a later region.
type Pool struct {
	file  sys.FD
	end   uint64
	users int // its blocks, and its owner until Close
}

// NewPool takes over the descriptor of a memory file.
func NewPool(file sys.FD) *Pool { return &Pool{file: file, end: ring.ArenaSize, users: 1} }

// Close closes the file once the last of its memory is released.
func (p *Pool) Close() {
	pins.Lock()
	defer pins.Unlock()
	p.drop()
}

func (p *Pool) drop() {
	if p.users--; p.users == 0 {
		p.file.Close()
	}
}

// Pin holds a region's memory in place in its owner.
type Pin struct {
	bytes  []byte
	region Region
	block  *block
	pinner runtime.Pinner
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
	b, err := p.newBlock(uint64(size))
	if err != nil {
		return nil, err
	}
	b.locked = access&ib.AccessOnDemand == 0 && sys.Lock(b.mapped)
	pins.Lock()
	defer pins.Unlock()
	return p.hold(b.mapped[:size:size], b), nil
}

func (p *Pool) newBlock(size uint64) (*block, error) {
	page := uint64(os.Getpagesize())
	length := (max(size, 1) + page - 1) / page * page
	pins.Lock()
	defer pins.Unlock()
	if p.users == 0 {
		return nil, os.ErrClosed
	}
	b := &block{pool: p, offset: p.end}
	err := p.file.Grow(b.offset + length)
	if err == nil {
		p.end += length
		b.mapped, err = p.file.Map(b.offset, length)
	}
	if err != nil {
		return nil, err
	}
	p.users++
	index, _ := findBlock(addressOf(b.mapped))
	pins.blocks = slices.Insert(pins.blocks, index, b)
	return b, nil
}

// populate faults b in, which shows whether it is mapped with the rights asked for.
func populate(b []byte, access ib.Access) error {
	writable := access&ib.AccessLocalWrite != 0
	switch err := sys.Populate(b, writable); {
	case err == nil:
		return nil
	case writable && sys.Populate(b, false) == nil:
		return errs.New(err, "the memory is read-only, so it cannot have AccessLocalWrite")
	default:
		return errs.New(err, "the memory is not all mapped and readable")
	}
}

// Implicit returns a Pin for the whole address space, which holds nothing in place and has no bytes.
func Implicit() *Pin { return &Pin{region: Region{Length: math.MaxUint64}} }

// Pin holds any memory of the process, after populating it unless it is on demand.
// Part of the pool's own memory stays shared.
func (p *Pool) Pin(b []byte, access ib.Access) (*Pin, error) {
	if access&ib.AccessOnDemand == 0 {
		if err := populate(b, access); err != nil {
			return nil, err
		}
	}
	pins.Lock()
	defer pins.Unlock()
	var within *block
	if i, found := findBlock(addressOf(b)); found {
		within = pins.blocks[i]
	}
	return p.hold(b[:len(b):len(b)], within), nil
}

func (p *Pool) hold(bytes []byte, within *block) *Pin {
	addr := addressOf(bytes)
	pin := &Pin{bytes: bytes, block: within, region: Region{Addr: addr, Length: uint64(len(bytes)), Backing: addr}}
	if within != nil {
		within.users++
		offset := addr - addressOf(within.mapped)
		if within.pool == p && offset+pin.region.Length <= uint64(len(within.mapped)) {
			pin.region.Shared, pin.region.Backing = true, within.offset+offset
		}
	} else if len(bytes) > 0 {
		pin.pinner.Pin(&bytes[0]) // does nothing outside the Go heap
	}
	pins.held[pin] = struct{}{}
	return pin
}

// Bytes returns the memory.
func (p *Pin) Bytes() []byte { return p.bytes }

// Region describes the memory to the daemon, but for its domain and rights.
func (p *Pin) Region() Region { return p.region }

// Implicit reports whether p is the whole address space.
func (p *Pin) Implicit() bool { return p.region.implicit() }

// Locked reports whether the system keeps the memory resident.
func (p *Pin) Locked() bool { return p.block != nil && p.block.locked }

// Word returns the aligned word at offset, or nil if there is none.
func (p *Pin) Word(offset int) *atomic.Uint64 {
	if offset < 0 || offset > len(p.bytes)-8 || (p.region.Addr+uint64(offset))%8 != 0 {
		return nil
	}
	return (*atomic.Uint64)(unsafe.Pointer(&p.bytes[offset]))
}

// Release lets the memory go. No access to it may still be in progress.
func (p *Pin) Release() {
	pins.Lock()
	defer pins.Unlock()
	delete(pins.held, p)
	p.pinner.Unpin()
	b := p.block
	if b == nil {
		return
	}
	if b.users--; b.users == 0 {
		index, _ := findBlock(addressOf(b.mapped))
		pins.blocks = slices.Delete(pins.blocks, index, index+1)
		sys.Unmap(b.mapped)
		// Peers keep their mappings for a while; this frees the pages under them.
		_ = b.pool.file.Discard(b.offset, uint64(len(b.mapped)))
		b.pool.drop()
	}
}
