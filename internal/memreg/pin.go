package memreg

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// pins holds every Pin of the process until it is released: a peer may write to a
// region that the program has dropped, and a dropped Pinner panics.
var pins = struct {
	sync.Mutex
	held map[*Pin]struct{}
}{held: map[*Pin]struct{}{}}

// Pin holds a region's memory in place in its owner.
type Pin struct {
	bytes   []byte
	region  Region
	block   *block
	pinner  runtime.Pinner
	foreign *foreign // nil unless the program can unmap the memory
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
	pin := p.hold(b[:len(b):len(b)], retainBlock(addressOf(b)))
	if pin.block == nil && len(b) > 0 && access&ib.AccessOnDemand == 0 && !sys.GoOwns(b) {
		pin.foreign = new(foreign)
	}
	return pin, nil
}

// hold makes the Pin of bytes. It takes over the caller's reference to within, the block that they start in, if any.
func (p *Pool) hold(bytes []byte, within *block) *Pin {
	addr := addressOf(bytes)
	pin := &Pin{bytes: bytes, block: within, region: Region{Addr: addr, Length: uint64(len(bytes)), Backing: addr}}
	if within != nil {
		if offset, shared := within.offsetIn(p, bytes); shared {
			pin.region.Shared, pin.region.Backing = true, offset
		}
	} else if len(bytes) > 0 {
		pin.pinner.Pin(&bytes[0]) // does nothing outside the Go heap
	}
	pins.Lock()
	defer pins.Unlock()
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
	delete(pins.held, p)
	pins.Unlock()
	p.pinner.Unpin()
	if p.foreign != nil {
		p.foreign.release()
	}
	if p.block != nil {
		p.block.release()
	}
}
