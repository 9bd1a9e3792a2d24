package verbs

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/memreg"
)

// MRAttr holds the options of RegMR.
type MRAttr struct {
	_      [0]func()
	Access Access
}

// MR is a memory region (struct ibv_mr). It stays registered until it or its device
// is closed, even if the program drops every reference to it.
type MR struct {
	handle
	pin  *memreg.Pin
	addr uint64
	keys ctl.Keys
}

// AllocMR makes a region of size zeroed bytes, aligned to a page, which owns its
// memory. This is the fast kind: whoever executes a request copies straight into it.
func (pd *PD) AllocMR(size int, access Access) (*MR, error) {
	mr, err := pd.register(access, func() (*memreg.Pin, error) { return pd.device.pool.Alloc(size) })
	return mr, failed(err, "allocate region of %d B", size)
}

// RegMR registers any memory of the process: the Go heap, a mapping, or C's
// (ibv_reg_mr). The memory is pinned until Close, and must stay mapped until then.
// It fails with EFAULT if b is not mapped with the rights asked for.
//
// Each access from a peer costs a system call, unless b is part of a region that
// AllocMR made on the same Device.
func (pd *PD) RegMR(b []byte, attr MRAttr) (*MR, error) {
	mr, err := pd.register(attr.Access, func() (*memreg.Pin, error) { return pd.device.pool.Pin(b, attr.Access) })
	return mr, failed(err, "register %d B", len(b))
}

func (pd *PD) register(access Access, pin func() (*memreg.Pin, error)) (*MR, error) {
	d := pd.device
	mr := &MR{handle: handle{device: d}}
	err := d.control(func() (err error) {
		if err := memreg.CheckAccess(access); err != nil {
			return err
		}
		if mr.pin, err = pin(); err != nil {
			return err
		}
		region := mr.pin.Region()
		region.PD, region.Access = pd.id.Handle, access
		if !region.Shared {
			err = d.passMemory()
		}
		if err == nil {
			err = d.client.Call(ctl.OpRegMR, ctl.RegMR(region), &mr.keys)
		}
		if err != nil {
			mr.pin.Release()
			return err
		}
		mr.addr = region.Addr
		d.space.Adopt(mr.keys.LKey, mr.pin.Bytes())
		d.locked(func() { d.mrs[mr] = struct{}{} })
		return nil
	})
	if err != nil {
		return nil, pd.ifClosed(err, errPDClosed)
	}
	return mr, nil
}

// passMemory gives the daemon a way to this process's memory, if it has none.
func (d *Device) passMemory() error {
	if !d.needMemory.Load() {
		return nil
	}
	fd, err := sys.OpenOwnMemory()
	if err != nil {
		return errs.New(err, "the system refuses the daemon process_vm_writev, and %v; use AllocMR", err)
	}
	defer fd.Close()
	if _, err := d.client.Exchange(ctl.OpPassMemory, nil, []sys.FD{fd}); err != nil {
		return err
	}
	d.needMemory.Store(false)
	return nil
}

// Bytes returns the region's memory. That of AllocMR must not be touched after Close.
func (mr *MR) Bytes() []byte { return mr.pin.Bytes() }

// Addr returns the address by which work requests name the region's first byte.
func (mr *MR) Addr() uint64 { return mr.addr }

// LKey returns the key for this process's own scatter/gather entries.
func (mr *MR) LKey() LKey { return mr.keys.LKey }

// RKey returns the key for peers.
func (mr *MR) RKey() RKey { return mr.keys.RKey }

// SGE returns the entry for n bytes at offset off. It does not check them against
// the region: the adapter does. It panics if off or n is negative, or n is 4 GiB or more.
func (mr *MR) SGE(off, n int) SGE {
	if off < 0 || uint64(n) > math.MaxUint32 {
		panic("verbs: MR.SGE: the offset is negative, or the length does not fit 32 bits")
	}
	return SGE{Addr: mr.addr + uint64(off), Length: uint32(n), LKey: mr.keys.LKey}
}

// Remote returns what a peer needs to reach the region.
func (mr *MR) Remote() RemoteRegion {
	return RemoteRegion{Addr: mr.addr, Length: uint64(len(mr.Bytes())), RKey: mr.keys.RKey}
}

// Load64 reads the word at offset off, which must be aligned to 8 bytes in memory.
// It is the legal way to poll on memory: once it shows the final word of an RDMA
// write, the rest of that write is in place.
func (mr *MR) Load64(off int) uint64 {
	value := mr.word(off).Load()
	raceObserve()
	return value
}

// Store64 writes the word at offset off in one piece, after all earlier stores.
// A peer that reads the new value can then read what they stored.
func (mr *MR) Store64(off int, value uint64) {
	raceObserve()
	mr.word(off).Store(value)
}

func (mr *MR) word(off int) *atomic.Uint64 {
	word := mr.pin.Word(off)
	if word == nil {
		mr.noWord(off)
	}
	return word
}

func (mr *MR) noWord(off int) {
	panic(fmt.Sprintf("verbs: offset %d is not that of an aligned 8-byte word in the region of %d B at %#x",
		off, len(mr.Bytes()), mr.addr))
}

// Close deregisters the region (ibv_dereg_mr). Once it returns, nothing touches the
// memory, and requests that name it fail. It waits for a peer that is in the middle
// of a copy.
func (mr *MR) Close() error {
	d, revoked := mr.device, false
	destroy := func() error {
		d.space.Adopt(mr.keys.LKey, nil)
		err := d.client.Call(ctl.OpDeregMR, mr.keys)
		revoked = err == nil
		return err
	}
	return failed(mr.close(destroy, func() {
		var qps []*QP
		d.locked(func() {
			delete(d.mrs, mr)
			if !revoked {
				qps = slices.Collect(maps.Keys(d.qps))
			}
		})
		// The daemon could not wait for this process's own posters.
		for _, qp := range qps {
			qp.awaitPosts()
		}
		mr.unpin(revoked)
	}), "close region")
}

// unpin lets the memory go. If access was not revoked, because the daemon died, a
// peer may still be copying by address; such memory stays pinned for good.
func (mr *MR) unpin(revoked bool) {
	if revoked || mr.pin.Region().Shared {
		mr.pin.Release()
	}
}
