package memreg

import (
	"cmp"
	"os"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// pools guards every Pool of the process, since one may register memory of another.
var pools struct {
	sync.Mutex
	blocks []*block // by address
}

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
	return slices.BinarySearchFunc(pools.blocks, addr, func(b *block, addr uint64) int {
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
	pools.Lock()
	defer pools.Unlock()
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
	b, err := p.newBlock(uint64(size))
	if err != nil {
		return nil, err
	}
	b.locked = access&ib.AccessOnDemand == 0 && sys.Lock(b.mapped)
	return p.hold(b.mapped[:size:size], b), nil
}

func (p *Pool) newBlock(size uint64) (*block, error) {
	page := uint64(os.Getpagesize())
	length := (max(size, 1) + page - 1) / page * page
	pools.Lock()
	defer pools.Unlock()
	if p.users == 0 {
		return nil, os.ErrClosed
	}
	b := &block{pool: p, offset: p.end, users: 1}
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
	pools.blocks = slices.Insert(pools.blocks, index, b)
	return b, nil
}

// retainBlock returns the block that holds addr, or nil. The caller must release it.
func retainBlock(addr uint64) *block {
	pools.Lock()
	defer pools.Unlock()
	i, found := findBlock(addr)
	if !found {
		return nil
	}
	pools.blocks[i].users++
	return pools.blocks[i]
}

// offsetIn returns where bytes, which start in b, lie in p's file, if they all do.
func (b *block) offsetIn(p *Pool, bytes []byte) (offset uint64, ok bool) {
	offset = addressOf(bytes) - addressOf(b.mapped)
	return b.offset + offset, b.pool == p && offset+uint64(len(bytes)) <= uint64(len(b.mapped))
}

func (b *block) release() {
	pools.Lock()
	defer pools.Unlock()
	if b.users--; b.users == 0 {
		index, _ := findBlock(addressOf(b.mapped))
		pools.blocks = slices.Delete(pools.blocks, index, index+1)
		sys.Unmap(b.mapped)
		// Peers keep their mappings for a while; this frees the pages under them.
		_ = b.pool.file.Discard(b.offset, uint64(len(b.mapped)))
		b.pool.drop()
	}
}
