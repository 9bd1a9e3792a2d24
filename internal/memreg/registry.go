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
}

type retiredRow struct{ row, lkey, rkey uint32 }

// NewRegistry returns an empty Registry.
func NewRegistry(o Owner) *Registry {
	space := NewSpace(o)
	mirror := space.entries
	space.entries = nil
	return &Registry{space: space, mirror: mirror, windows: map[uint32]*window{}, bindings: map[uint32]int{}}
}

// Space returns the daemon's view of the regions.
func (r *Registry) Space() *Space { return r.space }

// Reach sets the way to the owner's private memory.
func (r *Registry) Reach(p *Process) { r.space.process = p }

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
	r.publish(e, lkey, rkey)
	return ib.LKey(lkey), ib.RKey(rkey), nil
}

func (r *Registry) publish(e entry, lkey, rkey uint32) {
	row := r.space.row(lkey)
	r.mirror[row] = e
	e.keys = uint64(lkey)<<localKey | uint64(rkey)
	r.space.entries[row] = e
	sys.Store64(&r.mirror[row].keys, e.keys)
}

// CheckReplacement returns an error if Replace must not be given region.
func (r *Registry) CheckReplacement(region Region) error {
	if region.Shared {
		return errs.Invalid("only private memory can take over a region's keys") // mapping it could fail too late
	}
	return r.check(region)
}

// Replace is in place of Release: it puts a withdrawn region's keys back in force, for another region.
func (r *Registry) Replace(lkey ib.LKey, rkey ib.RKey, region Region) {
	r.space.setView(r.space.row(uint32(lkey)), nil)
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
		s.entries = append(s.entries, entry{})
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
	case region.Addr+region.Length < region.Addr || region.Backing+region.Length < region.Backing:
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
	row := r.space.row(uint32(key))
	r.space.entries[row].keys = 0
	sys.Store64(&r.mirror[row].keys, 0)
}

// Release frees what is left of a withdrawn region.
func (r *Registry) Release(lkey ib.LKey, rkey ib.RKey) {
	row := r.space.row(uint32(lkey))
	r.space.setView(row, nil)
	r.free = append(r.free, retiredRow{row, uint32(lkey), uint32(rkey)})
}
