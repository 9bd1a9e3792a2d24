package memreg

import (
	"errors"
	"fmt"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
)

// tagMask is the part of a key that its holder may choose.
const tagMask = 1<<rowShift - 1

// sameWindow reports whether two keys differ only in their tags.
func sameWindow(a, b ib.RKey) bool { return (a^b)&^tagMask == 0 }

// BoundKey returns the key that a bind gives a window. Adapters take only the tag from the key that it asks for.
func BoundKey(b ring.Bind) ib.RKey { return b.Window&^tagMask | b.NewKey&tagMask }

// window is a memory window. It has a row of the daemon's table, which is in force
// while it is bound. The row is never mirrored, so the daemon executes every access
// through a window, and a rebind or an invalidation has no poster to wait for.
type window struct {
	key    ib.RKey
	pd     uint32
	kind   ib.MWType
	bound  bool
	parent uint32 // the row of its region
	view   view
}

// AllocWindow makes a window that is not bound, and returns its first key.
func (r *Registry) AllocWindow(pd uint32, kind ib.MWType) (ib.RKey, error) {
	if kind != ib.MWType1 && kind != ib.MWType2 {
		return 0, errs.Invalid("the type is %d; it must be MWType1 or MWType2", kind)
	}
	old, err := r.spareRow()
	if err != nil {
		return 0, err
	}
	r.free = r.free[1:]
	w := &window{key: ib.RKey(r.newKey(old, 0)), pd: pd, kind: kind}
	r.windows[old.row] = w
	return w.key, nil
}

func (r *Registry) window(key ib.RKey) (uint32, *window) {
	row := r.space.row(uint32(key))
	if w := r.windows[row]; w != nil && sameWindow(w.key, key) {
		return row, w
	}
	return row, nil
}

// FreeWindow unbinds and frees a window that AllocWindow made.
func (r *Registry) FreeWindow(key ib.RKey) {
	row, w := r.window(key)
	r.unbind(row, w)
	delete(r.windows, row)
	r.free = append(r.free, retiredRow{row: row, rkey: uint32(w.key)})
}

// Windows returns how many windows are bound to a region.
func (r *Registry) Windows(key ib.LKey) int { return r.bindings[r.space.row(uint32(key))] }

func (r *Registry) unbind(row uint32, w *window) {
	if !w.bound {
		return
	}
	w.bound = false
	r.space.entries[row].keys = 0
	r.space.setView(row, nil)
	r.space.pages[row] = nil
	if r.bindings[w.parent]--; r.bindings[w.parent] == 0 {
		delete(r.bindings, w.parent)
	}
}

// Bind binds a window through a queue pair of domain d.
func (r *Registry) Bind(d Domain, b ring.Bind) error {
	row, w := r.window(b.Window)
	if err := w.checkBind(d, b); err != nil {
		return err
	}
	b.NewKey = BoundKey(b)
	if b.Length == 0 {
		r.unbind(row, w)
		w.key = b.NewKey
		return nil
	}
	s := r.space
	a := access{addr: b.Addr, length: b.Length, key: uint32(b.Region), pd: d.pd, need: ib.AccessMWBind, role: localKey}
	if b.Access&remoteChanges != 0 {
		a.need |= ib.AccessLocalWrite
	}
	parent := s.find(a.key, localKey)
	if v := parent.judge(a.pd, a.need, a.addr, a.length); v != allowed {
		return fmt.Errorf("the range of %w", s.explain(a, parent, v))
	}
	r.unbind(row, w)
	w.key, w.bound, w.parent = b.NewKey, true, s.row(a.key)
	r.bindings[w.parent]++
	r.serials++
	offset := b.Addr - parent.Addr
	// The inverted key belongs to another row, so the window has no lkey.
	e := entry{keys: uint64(^b.NewKey)<<localKey | uint64(b.NewKey), serial: r.serials, window: true, Region: Region{
		Addr: b.Addr, Length: b.Length, Backing: parent.Backing + offset, PD: w.pd, Access: b.Access, Shared: parent.Shared,
	}}
	if b.Access&ib.AccessZeroBased != 0 {
		e.Addr = 0
	}
	if w.kind == ib.MWType2 {
		e.only = d.qp
	}
	if v := s.view(w.parent, parent); v != nil {
		w.view = view{serial: e.serial, bytes: v.bytes[offset:][:b.Length]}
		s.setView(row, &w.view)
	}
	s.entries[row], s.pages[row] = e, s.pages[w.parent]
	return nil
}

func (w *window) checkBind(d Domain, b ring.Bind) error {
	const grantable = remoteChanges | ib.AccessRemoteRead | ib.AccessZeroBased | ib.AccessLocalWrite | optional
	switch {
	case w == nil:
		return errors.New("the window has been closed")
	case w.pd != d.pd:
		return errors.New("the window is in another protection domain than the queue pair")
	case b.Access&^grantable != 0:
		return fmt.Errorf("a window cannot grant %v", b.Access&^grantable)
	case w.kind == ib.MWType1 && b.Access&ib.AccessZeroBased != 0:
		return errors.New("only a window of type 2 can have AccessZeroBased")
	case w.kind == ib.MWType2 && w.bound:
		return fmt.Errorf("the window, of type 2, is still bound; invalidate its key %v first", w.key)
	case w.kind == ib.MWType2 && b.Length == 0:
		return errors.New("a window of type 2 cannot be bound to 0 B; invalidate its key to unbind it")
	}
	return nil
}

// Invalidate unbinds the type 2 window that key names, through a queue pair of domain d.
func (r *Registry) Invalidate(d Domain, key ib.RKey) error {
	row, w := r.window(key)
	switch {
	case w == nil && (r.space.find(uint32(key), remoteKey) != nil || r.space.find(uint32(key), localKey) != nil):
		return fmt.Errorf("key %v is a region's, and only a window of type 2 can be invalidated", key)
	case w == nil:
		return fmt.Errorf("no window has key %v", key)
	case w.kind != ib.MWType2:
		return fmt.Errorf("key %v is that of a window of type 1, which is unbound by a bind of 0 B", key)
	case !w.bound || w.key != key:
		return fmt.Errorf("the window is not bound with key %v", key)
	case r.space.entries[row].only != d.qp:
		return fmt.Errorf("the window with key %v was bound through qp %v, and only that can invalidate it", key, r.space.entries[row].only)
	}
	r.unbind(row, w)
	return nil
}
