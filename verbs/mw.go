package verbs

import (
	"sync/atomic"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
)

// MW is a memory window (struct ibv_mw): a key for part of a region, with rights of
// its own, that a work request can grant and take back. The daemon executes every
// access through a window.
type MW struct {
	handle
	kind     MWType
	firstKey RKey
	key      atomic.Uint32
}

// MWBind says how to bind a window (struct ibv_mw_bind_info).
type MWBind struct {
	_  [0]func()
	MW *MW
	// MR needs AccessMWBind, and AccessLocalWrite if the window lets a peer change it.
	MR *MR
	// Addr and Length give a range of the region. Length 0 unbinds a window of type 1.
	Addr, Length uint64
	Access       Access
	// RKey gives the low 8 bits of the window's new key; the other bits never change.
	// Zero means MW.RKey().Next(), and a window of type 1 takes no other.
	RKey RKey
}

// AllocMW makes a window that is not yet bound (ibv_alloc_mw). Bind either type by
// posting OpBindMW, which for type 1 stands for ibv_bind_mw.
func (pd *PD) AllocMW(kind MWType) (*MW, error) {
	d := pd.device
	mw := &MW{handle: handle{device: d}, kind: kind}
	if err := d.call(ctl.OpAllocMW, ctl.AllocMW{PD: pd.id.Handle, Type: kind}, &mw.firstKey); err != nil {
		return nil, d.failed(pd.ifClosed(err, errPDClosed), "allocate memory window")
	}
	mw.key.Store(uint32(mw.firstKey))
	return mw, nil
}

// Type returns the window's type.
func (mw *MW) Type() MWType { return mw.kind }

// RKey returns the key of the latest bind that was posted. It works once that bind
// has run, which is before any later request on the same queue pair. If the bind
// fails, the window keeps its old key and range.
func (mw *MW) RKey() RKey { return RKey(mw.key.Load()) }

// Close unbinds and releases the window (ibv_dealloc_mw).
func (mw *MW) Close() error {
	if mw == nil {
		return nil
	}
	d := mw.device
	return d.failed(mw.close(func() error { return d.client.Call(ctl.OpDeallocMW, mw.firstKey) }, func() {}), "close memory window")
}

// encode checks what only the poster can, and gives the window its new key.
func (b *MWBind) encode(d *Device, r *ring.Request) error {
	switch {
	case b == nil || b.MW == nil || b.MR == nil && b.Length > 0:
		return errs.Invalid("a bind needs Bind, with its MW and MR")
	case b.MW.device != d || b.MR != nil && b.MR.device != d:
		return errs.Invalid("its window or region belongs to another Device")
	case b.MW.kind == MWType1 && b.RKey != 0:
		return errs.Invalid("the key of a window of type 1 cannot be chosen; leave Bind.RKey zero")
	}
	bind := ring.Bind{Window: b.MW.firstKey, NewKey: b.RKey, Access: b.Access, Addr: b.Addr, Length: b.Length}
	if b.RKey == 0 {
		bind.NewKey = b.MW.RKey().Next()
	}
	if b.MR != nil {
		bind.Region = b.MR.LKey()
	}
	b.MW.key.Store(uint32(memreg.BoundKey(bind)))
	r.SetBind(bind)
	return nil
}
