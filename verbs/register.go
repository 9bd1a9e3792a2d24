package verbs

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
)

// MRAttr holds the options of RegMR and Rereg.
type MRAttr struct {
	_      [0]func()
	Access Access
	// With HasIOVA, work requests call the region's first byte IOVA, in place of its
	// address (ibv_reg_mr_iova). Both must have the same offset in their page.
	IOVA    uint64
	HasIOVA bool
}

// registration is a region's memory and keys, which Rereg replaces.
type registration struct {
	pd           *PD
	pin          *memreg.Pin
	addr, length uint64
	keys         ctl.Keys
	// touchable is what this process's posters may copy themselves. Memory on demand may
	// have holes, which must fail a request and not the program, so that is left to the daemon.
	touchable []byte
}

// AllocMR makes a region of size zeroed bytes, aligned to a page, which owns its
// memory. This is the fast kind: whoever executes a request copies straight into it.
func (pd *PD) AllocMR(size int, access Access) (*MR, error) {
	mr, err := pd.newMR(MRAttr{Access: access}, func() (*memreg.Pin, error) { return pd.device.pool.Alloc(size, access) })
	return mr, pd.device.failed(err, "allocate region of %d B", size)
}

// RegMR registers any memory of the process: the Go heap, a mapping, or C's
// (ibv_reg_mr). It fails with EFAULT if b is not mapped with the rights asked for.
//
// The region holds b's pages until Close. If the program unmaps or discards them first, requests
// still reach those old pages, and the daemon explains the first such request as a stale
// registration. For a private mapping that takes userfaultfd, and io_uring to keep its contents.
// Docker's default sandbox denies both, so there a private mapping must stay until Close.
//
// With AccessOnDemand, b is neither faulted in nor checked, and does not count against
// the memlock limit. Its mappings may change, and a request that meets a hole fails.
//
// Each access from a peer costs a system call, unless b is part of a region that
// AllocMR made on the same Device.
func (pd *PD) RegMR(b []byte, attr MRAttr) (*MR, error) {
	mr, err := pd.newMR(attr, func() (*memreg.Pin, error) { return pd.device.pool.Pin(b, attr.Access) })
	return mr, pd.device.failed(err, "register %d B", len(b))
}

// RegImplicitMR registers the whole address space, present and future, with
// AccessOnDemand (ibv_reg_mr of NULL and SIZE_MAX). The region has no Bytes, and an
// offset in it is an address. Hold Go memory with a [runtime.Pinner] while requests name it.
//
// Remote rights open all of the process to a peer that has the key. AccessMWBind
// and a window can open a part.
func (pd *PD) RegImplicitMR(access Access) (*MR, error) {
	mr, err := pd.newMR(MRAttr{Access: access | AccessOnDemand}, pinImplicit)
	return mr, pd.device.failed(err, "register the address space")
}

func pinImplicit() (*memreg.Pin, error) { return memreg.Implicit(), nil }

func (pd *PD) newMR(attr MRAttr, pin func() (*memreg.Pin, error)) (*MR, error) {
	d := pd.device
	mr := &MR{handle: handle{device: d}}
	err := d.control(func() error {
		r, err := pd.register(attr, pin, ctl.Keys{})
		if err == nil {
			mr.current.Store(r)
			d.locked(func() { d.mrs[mr] = struct{}{} })
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return mr, nil
}

func (pd *PD) register(attr MRAttr, pin func() (*memreg.Pin, error), replaces ctl.Keys) (_ *registration, err error) {
	d, r := pd.device, &registration{pd: pd}
	if attr.IOVA != 0 && !attr.HasIOVA {
		return nil, errs.Invalid("IOVA is set, and HasIOVA is not")
	}
	if err := memreg.CheckAccess(attr.Access); err != nil {
		return nil, err
	}
	if r.pin, err = pin(); err != nil {
		return nil, err
	}
	request := ctl.RegMR{Replaces: replaces, Locked: r.pin.Locked()}
	if !r.pin.Region().Shared {
		request.Foreign, err = d.private.offer(d.client, r.pin)
	}
	region := r.pin.Region()
	region.PD, region.Access = pd.id.Handle, attr.Access
	if attr.HasIOVA {
		region.Addr = attr.IOVA
	}
	request.Region = ctl.Region(region)
	for again := err == nil; again; again = errors.Is(err, ctl.ErrUnsettled) {
		err = d.client.Call(ctl.OpRegMR, request, &r.keys)
	}
	if err != nil {
		r.pin.Release()
		return nil, pd.ifClosed(err, errPDClosed)
	}
	r.addr, r.length = region.Addr, region.Length
	if region.Shared || attr.Access&AccessOnDemand == 0 {
		r.touchable = r.pin.Touchable()
	}
	d.space.Adopt(r.keys.LKey, r.touchable, r.pin.Fragile())
	return r, nil
}

// Rereg gives the region other rights, and other memory or another protection domain
// where b or pd is not nil (ibv_rereg_mr). The region gets new keys, and the old ones
// stop working. Memory from AllocMR is freed unless b is nil or part of it.
//
// A call that fails changes nothing. It fails with EBUSY while a window is bound.
func (mr *MR) Rereg(pd *PD, b []byte, attr MRAttr) error {
	d := mr.device
	return d.failed(d.control(func() error {
		mr.closing.Lock()
		defer mr.closing.Unlock()
		old := mr.current.Load()
		pin := func() (*memreg.Pin, error) { return d.pool.Pin(b, attr.Access) }
		switch pd = cmp.Or(pd, old.pd); {
		case mr.destroyed.Load():
			return errMRClosed
		case pd.device != d:
			return errs.Invalid("the protection domain belongs to another Device")
		case b == nil && old.pin.Implicit():
			pin = pinImplicit
		case b == nil:
			b = old.pin.Bytes()
		}
		next, err := pd.register(attr, pin, old.keys)
		if err != nil {
			return err
		}
		if err := old.deregister(); err != nil && d.client.Err() == nil {
			return cmp.Or(err, next.deregister())
		}
		mr.current.Store(next)
		return d.client.Err()
	}), "register region again")
}

// Close deregisters the region (ibv_dereg_mr). Once it returns, nothing touches the
// memory, and requests that name it fail. That holds for a peer that is stopped in the
// middle of a copy too. It fails with EBUSY while a window is bound to the region.
func (mr *MR) Close() error {
	if mr == nil {
		return nil
	}
	d := mr.device
	destroy := func() error { return mr.current.Load().deregister() }
	return d.failed(mr.close(destroy, func() {
		mr.forgetMemory()
		d.locked(func() { delete(d.mrs, mr) })
	}), "close region")
}

// noMemory is the pin of a closed region. It has no words, so Load64 needs no check of its own.
var noMemory = new(memreg.Pin)

// forgetMemory leaves a closed region its keys and its address, but no way to memory that may be unmapped.
func (mr *MR) forgetMemory() {
	r := *mr.current.Load()
	r.pin, r.touchable = noMemory, nil
	mr.current.Store(&r)
}

// deregister ends the registration, unless a live daemon refuses.
func (r *registration) deregister() error {
	d := r.pd.device
	d.space.Adopt(r.keys.LKey, nil, false)
	err := d.client.Call(ctl.OpDeregMR, r.keys)
	if err != nil && d.client.Err() == nil {
		d.space.Adopt(r.keys.LKey, r.touchable, r.pin.Fragile())
		return err
	}
	if err != nil {
		// The daemon could not wait for this process's own posters.
		var qps []*QP
		d.locked(func() { qps = slices.Collect(maps.Values(d.qps)) })
		for _, qp := range qps {
			qp.awaitPosts()
		}
	}
	r.unpin(err == nil)
	return err
}

// unpin lets the memory go. If access was not revoked, because the daemon died, a
// peer may still be copying by address; such memory stays pinned for good.
func (r *registration) unpin(revoked bool) {
	if revoked || r.pin.Region().Shared {
		r.pin.Release()
	}
}
