package memreg

import (
	"errors"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
)

// Owner says how to reach the memory of one client.
type Owner struct {
	PID      int
	KeyTable []byte // in its arena
	Salt     uint32
	File     sys.FD     // its memory file; NoFD in the owner itself, which calls Adopt
	Process  *Process   // nil if its private memory is out of reach
	Budget   *Budget    // nil for no bound
	Lease    *sys.Lease // a peer's, which covers all that it maps
	// Stale hears, in the daemon, of the first request on an MR that uses pages which its program has given up.
	Stale func(qp ib.QPN, why error)
}

// Space is one owner's registered memory, as seen from this process. It is safe
// for concurrent use, as long as no region is released while a Span of it is in use.
type Space struct {
	table
	file    sys.FD
	process *Process
	pages   []*Pages // by row; only in the daemon

	budget *Budget
	lease  *sys.Lease

	changing sync.Mutex // serialises changes to views and mappings
	mappings map[fileRange]*mapping
	views    [rows / viewsPerPage]atomic.Pointer[viewPage]
}

const viewsPerPage = 512

type viewPage [viewsPerPage]atomic.Pointer[view]

// view is a region's bytes in this process.
type view struct {
	serial  uint64
	bytes   []byte
	within  *mapping // nil if someone else keeps the bytes mapped
	fragile bool     // see Span
}

// NewSpace returns the view of an owner's regions from the owner itself or from a peer.
func NewSpace(o Owner) *Space {
	return &Space{
		table: table{entriesIn(o.KeyTable), o.Salt, o.PID}, file: o.File, process: o.Process,
		budget: o.Budget, lease: o.Lease, mappings: map[fileRange]*mapping{},
	}
}

// Adopt tells the owner's own Space which bytes a new region is. With nil it lets them go.
// They are fragile if the program can unmap them.
func (s *Space) Adopt(key ib.LKey, bytes []byte, fragile bool) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if e := s.find(uint32(key), localKey); e != nil && bytes != nil {
		s.setView(s.row(uint32(key)), &view{serial: e.serial, bytes: bytes, fragile: fragile})
	} else {
		s.setView(s.row(uint32(key)), nil)
	}
}

// Close unmaps what the Space mapped.
func (s *Space) Close() {
	for i := range s.views {
		s.views[i].Store(nil)
	}
	for _, m := range s.mappings {
		s.unmap(m)
	}
}

func (s *Space) view(row uint32, e *entry) *view {
	if page := s.views[row/viewsPerPage].Load(); page != nil {
		if v := page[row%viewsPerPage].Load(); v != nil && v.serial == e.serial {
			return v
		}
	}
	return nil
}

// setView replaces a row's view. Nobody can be using the old one: a row is reused
// only after every access through its last keys has ended.
func (s *Space) setView(row uint32, v *view) {
	page := &s.views[row/viewsPerPage]
	if page.Load() == nil {
		page.Store(new(viewPage))
	}
	if old := page.Load()[row%viewsPerPage].Swap(v); old != nil && old.within != nil {
		if old.within.users--; old.within.users == 0 {
			s.unmap(old.within)
		}
	}
}

func (s *Space) mapRegion(row uint32, shared *entry) (*view, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	e := new(*shared) // the row can change under a poster that has been fenced
	if v := s.view(row, e); v != nil {
		return v, nil
	}
	m, err := s.useMapping(&e.Region)
	if err != nil {
		return nil, err
	}
	v := &view{serial: e.serial, bytes: m.bytes[e.Backing-m.start:][:e.Length], within: m}
	s.setView(row, v)
	return v, nil
}

var errOutOfReach = errors.New("private memory that this process cannot reach")

// resolve checks a, and sets span to the n bytes that start skip bytes into it.
func (d Domain) resolve(span *Span, a *access, skip, n uint64) (err error) {
	s := d.space
	e := s.find(a.key, a.role)
	if v := e.judge(a.pd, a.need, a.addr, a.length); v != allowed {
		return s.explain(*a, e, v)
	}
	if e.only != 0 && e.only != d.qp {
		return s.explain(*a, e, wrongQP)
	}
	offset, row := a.addr-e.Addr+skip, s.row(a.key)
	v := s.view(row, e)
	if v == nil {
		if !e.Shared {
			if s.process == nil {
				return errOutOfReach
			}
			span.process, span.addr, span.length = s.process, e.Backing+offset, n
			if s.pages != nil {
				span.pages = s.pages[row]
			}
			if span.pages != nil && span.pages.unexplained {
				span.pages.noteUse(d.qp, span.addr, n)
			}
			return nil
		}
		if v, err = s.mapRegion(row, e); err != nil {
			return err
		}
	}
	if !within(offset, n, 0, uint64(len(v.bytes))) {
		return errLeaseEnded // or the row would not have changed since its check
	}
	span.base, span.length, span.fragile = unsafe.SliceData(v.bytes[offset:offset+n]), n, v.fragile
	return nil
}

// Domain is the part of a Space that one protection domain may use.
type Domain struct {
	space *Space
	pd    uint32
	qp    ib.QPN
}

// Domain returns the regions of protection domain pd.
func (s *Space) Domain(pd uint32) Domain { return Domain{space: s, pd: pd} }

// Through returns the domain as one queue pair sees it, which matters for windows.
func (d Domain) Through(qp ib.QPN) Domain { return Domain{d.space, d.pd, qp} }

// Backing says where addr lies, given a key that has just passed its checks: at an offset in the
// owner's memory file, or else at an address in the owner.
func (d Domain) Backing(key uint32, addr uint64) (at uint64, inFile bool) {
	row := d.space.row(key)
	e := &d.space.entries[row]
	if pages := d.space.pages[row]; pages != nil {
		addr += pages.shift // each MR of one shared mapping has its own alias
	}
	return e.Backing + addr - e.Addr, e.Shared
}

// Local appends to spans the n bytes that start offset bytes into list, which
// must be long enough. Each entry that they touch is checked as a whole.
func (d Domain) Local(spans []Span, list []ib.SGE, offset, n uint64, need ib.Access) ([]Span, error) {
	for i := 0; n > 0; i++ {
		sge := &list[i]
		length := uint64(sge.Length)
		if offset >= length {
			offset -= length
			continue
		}
		take := min(n, length-offset)
		spans = append(spans, Span{})
		a := access{addr: sge.Addr, length: length, key: uint32(sge.LKey), pd: d.pd, need: need, role: localKey}
		if err := d.resolve(&spans[len(spans)-1], &a, offset, take); err != nil {
			return spans[:0], err
		}
		offset, n = 0, n-take
	}
	return spans, nil
}

// Remote appends to spans the n bytes that start offset bytes into the length
// bytes at addr, all of which are checked. As on hardware, no bytes need no key.
func (d Domain) Remote(spans []Span, addr ib.RemoteAddr, length, offset, n uint64, need ib.Access) ([]Span, error) {
	if length == 0 {
		return spans, nil
	}
	spans = append(spans, Span{})
	a := access{addr: addr.Addr, length: length, key: uint32(addr.RKey), pd: d.pd, need: need, role: remoteKey}
	if err := d.resolve(&spans[len(spans)-1], &a, offset, n); err != nil {
		return spans[:0], err
	}
	return spans, nil
}
