package memreg

import (
	"math/rand/v2"
	"os"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// MaxRegionSize is the length of the largest region, but for an implicit one.
const MaxRegionSize = 1 << 40

const (
	remoteChanges = ib.AccessRemoteWrite | ib.AccessRemoteAtomic
	supported     = ib.AccessLocalWrite | remoteChanges | ib.AccessRemoteRead | ib.AccessMWBind | ib.AccessOnDemand
	// optional rights are hints, which an adapter may ignore without knowing them.
	optional = ib.Access(1<<30-1<<20) | hugePages
	// hugePages promises that on-demand memory has no smaller ones (IBV_ACCESS_HUGETLB).
	hugePages = ib.Access(1 << 7)
	// unsupported rights exist for regions in libibverbs.
	unsupported = ib.AccessZeroBased
)

// CheckAccess returns an error if no region can have these rights.
func CheckAccess(access ib.Access) error {
	switch unknown := access &^ (supported | optional); {
	case unknown&^unsupported != 0:
		return errs.Invalid("access has unknown bits %v", unknown)
	case unknown != 0:
		return errs.New(syscall.EOPNOTSUPP, "access bits %v are not supported", unknown)
	case access&remoteChanges != 0 && access&ib.AccessLocalWrite == 0:
		return errs.Invalid("%v needs AccessLocalWrite too", access&remoteChanges)
	}
	return nil
}

// Registry is the daemon's record of one owner's regions. It keeps a private key
// table, which its Space uses, and a copy in the owner's arena for the direct lane.
// The caller serialises all calls.
type Registry struct {
	space   *Space
	mirror  []entry
	free    []retiredRow // oldest first, so that a stale key stays dead for as long as can be
	serials uint64

	windows  map[uint32]*window // by row
	bindings map[uint32]int     // how many are bound to the region in a row

	stale   func(qp ib.QPN, why error)
	extents int          // of all Pages
	pinRing *sys.PinRing // nil unless the owner is watched, and the system has one
}

type retiredRow struct{ row, lkey, rkey uint32 }

// NewRegistry returns an empty Registry.
func NewRegistry(o Owner) *Registry {
	space := NewSpace(o)
	mirror := space.entries
	space.entries = nil
	return &Registry{space: space, mirror: mirror, windows: map[uint32]*window{}, bindings: map[uint32]int{}, stale: o.Stale}
}

// Space returns the daemon's view of the regions.
func (r *Registry) Space() *Space { return r.space }

// Reach adds a way by file to the owner's private memory.
func (r *Registry) Reach(p *Process) {
	if old := r.space.process; old != nil {
		old.file, old.agent, old.guard = p.file, p.agent, p.guard
	} else {
		r.space.process = p
	}
}

// ByPID reports whether the owner's private memory is reached with process_vm_readv and process_vm_writev.
func (r *Registry) ByPID() bool { return r.space.process != nil && r.space.process.pid != 0 }

// UsePinRing takes over the ring in which the owner holds its foreign pages.
func (r *Registry) UsePinRing(ring *sys.PinRing) { r.pinRing = ring }

// Pages returns those of a region in force, or nil unless it pins private memory.
func (r *Registry) Pages(key ib.LKey) *Pages { return r.space.pages[r.space.row(uint32(key))] }

// Unpin ends the pinning of all regions, as their owner goes.
func (r *Registry) Unpin() {
	for row := range r.space.pages {
		if r.windows[uint32(row)] == nil {
			r.setPages(uint32(row), nil)
		}
	}
	if r.pinRing != nil {
		r.pinRing.Close()
	}
}

func (r *Registry) setPages(row uint32, pages *Pages) {
	if old := r.space.pages[row]; old != nil {
		old.release()
	}
	r.space.pages[row] = pages
}

func (r *Registry) newPages(key ib.LKey, region Region) *Pages {
	if region.Shared || region.Length == 0 || region.Access&ib.AccessOnDemand != 0 {
		return nil
	}
	return &Pages{registry: r, lkey: key, region: region}
}

// hideFromPosters takes a region's keys out of the copy of the table, and leaves them in force here.
func (r *Registry) hideFromPosters(key ib.LKey) {
	sys.Store64(&r.mirror[r.space.row(uint32(key))].keys, 0)
}

// Register checks a region, and puts it in force under new keys.
func (r *Registry) Register(region Region) (ib.LKey, ib.RKey, error) {
	if err := r.check(region); err != nil {
		return 0, 0, err
	}
	s := r.space
	old, err := r.spareRow()
	if err != nil {
		return 0, 0, err
	}
	r.serials++
	e := entry{serial: r.serials, Region: region}
	if region.Shared && region.Length > 0 {
		if _, err := s.mapRegion(old.row, &e); err != nil {
			return 0, 0, err
		}
	}
	r.free = r.free[1:]
	lkey := r.newKey(old, 0)
	rkey := r.newKey(old, lkey)
	r.setPages(old.row, r.newPages(ib.LKey(lkey), region))
	r.publish(e, lkey, rkey)
	return ib.LKey(lkey), ib.RKey(rkey), nil
}

func (r *Registry) publish(e entry, lkey, rkey uint32) {
	row := r.space.row(lkey)
	r.mirror[row] = e
	e.keys = uint64(lkey)<<localKey | uint64(rkey)
	r.space.entries[row] = e
	if pages := r.space.pages[row]; pages == nil || pages.extents == nil {
		sys.Store64(&r.mirror[row].keys, e.keys)
	}
}

// CheckReplacement returns an error if Replace must not be given region.
func (r *Registry) CheckReplacement(region Region) error {
	if region.Shared {
		return errs.Invalid("only private memory can take over a region's keys") // mapping it could fail too late
	}
	return r.check(region)
}

// Replace is in place of Release: it puts a withdrawn region's keys back in force, for another region.
// With samePages, a region of the same memory keeps the pages that the withdrawn one had, wherever they are.
func (r *Registry) Replace(lkey ib.LKey, rkey ib.RKey, region Region, samePages bool) {
	row := r.space.row(uint32(lkey))
	r.space.setView(row, nil)
	old, pages := r.space.pages[row], r.newPages(lkey, region)
	if !samePages || old == nil || pages == nil || old.region.Backing != region.Backing || old.region.Length != region.Length {
		r.setPages(row, pages)
	}
	r.serials++
	r.publish(entry{serial: r.serials, Region: region}, uint32(lkey), uint32(rkey))
}

// spareRow returns the first of r.free, which it adds to if need be.
func (r *Registry) spareRow() (retiredRow, error) {
	if s := r.space; len(r.free) == 0 {
		if len(s.entries) == rows {
			return retiredRow{}, errs.New(syscall.ENOMEM, "the limit of %d regions and windows is reached; close some", MaxRegions)
		}
		r.free = append(r.free, retiredRow{row: uint32(len(s.entries))})
		s.entries, s.pages = append(s.entries, entry{}), append(s.pages, nil)
	}
	return r.free[0], nil
}

func (r *Registry) check(region Region) error {
	if err := CheckAccess(region.Access); err != nil {
		return err
	}
	switch {
	case region.implicit() && region.Access&ib.AccessOnDemand == 0:
		return errs.Invalid("an implicit region, which is the whole address space, needs AccessOnDemand")
	case region.Length > MaxRegionSize && !region.implicit():
		return errs.Invalid("%d B is over the limit of %d B", region.Length, uint64(MaxRegionSize))
	case region.Addr+region.Length < region.Addr || region.Backing+region.Length < region.Backing || region.endsInLastPage():
		return errs.Invalid("%d B at %#x wrap round the address space", region.Length, region.Addr)
	case (region.Addr-region.Backing)%uint64(os.Getpagesize()) != 0:
		return errs.Invalid("IOVA %#x must have the same offset in its page as the memory, which is %#x",
			region.Addr, region.Backing%uint64(os.Getpagesize()))
	case region.Length == 0:
		return nil
	case !region.Shared && r.space.process == nil:
		return errs.New(syscall.EFAULT, "the daemon has no way to reach this process's memory")
	case !region.Shared:
		return nil
	}
	size, err := r.space.file.Size()
	if err == nil && (region.Backing < ring.ArenaSize || region.Backing+region.Length > size) {
		return errs.New(syscall.EFAULT, "%d B at offset %#x are not in the client's memory file", region.Length, region.Backing)
	}
	return err
}

// newKey returns a key for a row that differs from the row's last keys and from taken.
// It differs from the last rkey above the tag, since a window has had many tags.
func (r *Registry) newKey(old retiredRow, taken uint32) uint32 {
	const rowMask = (rows - 1) << rowShift
	for {
		// The runtime's generator is ChaCha8, seeded by the kernel.
		key := rand.Uint32()&^rowMask | (old.row^r.space.salt)<<rowShift&rowMask
		if key != 0 && key != taken && key != old.lkey && (key^old.rkey)&^tagMask != 0 {
			return key
		}
	}
}

// Withdraw takes a region's keys out of force. Accesses that have already passed
// their check may go on, and Release must follow once they have ended.
func (r *Registry) Withdraw(key ib.LKey) {
	r.space.entries[r.space.row(uint32(key))].keys = 0
	r.hideFromPosters(key)
}

// Release frees what is left of a withdrawn region.
func (r *Registry) Release(lkey ib.LKey, rkey ib.RKey) {
	row := r.space.row(uint32(lkey))
	r.space.setView(row, nil)
	r.setPages(row, nil)
	r.free = append(r.free, retiredRow{row, uint32(lkey), uint32(rkey)})
}
