package mpi

import (
	"math/bits"
	"slices"

	"github.com/softhca/softhca/verbs"
)

// maxIdle bounds the registrations that nothing uses, whatever their size.
const maxIdle = 128

const sharedAccess = verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite

// region is a registration. It keeps Go's memory and AllocMR's from being freed, so those addresses cannot come to mean other memory.
type region struct {
	mr         *verbs.MR
	start, end uintptr
	writable   bool
	shared     bool // peers on this host reach it with no system call
	allocated  bool // by Alloc
	// foreign memory is not Go's or this package's, and may be unmapped once its transfer is over.
	// So its registration serves only the operation that made it.
	foreign bool
	backing *backing // nil unless the registration may stay when it is idle
	users   int
	used    uint64 // when, by the cache's count
}

func (r *region) offset(b []byte) int { return int(addressOf(b) - r.start) }

func (r *region) covers(b []byte) bool {
	return r.start <= addressOf(b) && addressOf(b)+uintptr(len(b)) <= r.end
}

func (r *region) serves(b []byte, writable bool) bool {
	return r.covers(b) && (r.writable || !writable)
}

func (r *region) sge(b []byte) verbs.SGE { return r.mr.SGE(r.offset(b), len(b)) }

func (r *region) remote(b []byte) verbs.RemoteAddr { return r.mr.Remote().At(uint64(r.offset(b))) }

// cache keeps registrations for buffers that are used again.
type cache struct {
	pd              *verbs.PD
	limit           int
	regions         []*region
	idle, idleBytes int
	idleBacking     int // bytes that idle registrations keep alive
	hits, misses    uint64
	cleared         bool // requests may still hold regions, which are closed
}

// acquire returns a registration that covers b, which is not empty, until it is released.
func (c *cache) acquire(b []byte, writable bool) (*region, error) {
	if r := c.find(b, writable); r != nil {
		c.hits++
		return c.use(r), nil
	}
	c.misses++
	access := verbs.AccessRemoteRead
	if writable {
		access |= verbs.AccessLocalWrite | verbs.AccessRemoteWrite
	}
	mr, err := c.regMR(b, access)
	if err != nil {
		return nil, err
	}
	r := c.adopt(mr, writable)
	if held, isGos := backingOf(b); isGos {
		r.backing = c.share(held)
	} else {
		r.foreign = true
	}
	return r, nil
}

// share returns the one record of a backing, so that an array with several registrations counts once.
func (c *cache) share(held backing) *backing {
	for _, r := range c.regions {
		if r.backing != nil && r.backing.start == held.start {
			return r.backing
		}
	}
	return &held
}

// All of a rank's regions come from regMR and allocMR, since idle ones may be what fills the memlock limit.
func (c *cache) regMR(b []byte, access verbs.Access) (*verbs.MR, error) {
	return c.makingRoom(func() (*verbs.MR, error) { return c.pd.RegMR(b, verbs.MRAttr{Access: access}) })
}

func (c *cache) allocMR(n int, access verbs.Access) (*verbs.MR, error) {
	return c.makingRoom(func() (*verbs.MR, error) { return c.pd.AllocMR(n, access) })
}

func (c *cache) makingRoom(register func() (*verbs.MR, error)) (*verbs.MR, error) {
	mr, err := register()
	if err != nil && c.idle > 0 {
		c.trim(0, 0)
		return register()
	}
	return mr, err
}

func (c *cache) find(b []byte, writable bool) *region {
	for _, r := range slices.Backward(c.regions) {
		if r.serves(b, writable) && !r.foreign {
			return r
		}
	}
	return nil
}

// acquireShared returns at least n bytes of shared memory that nothing else uses, until they are released.
func (c *cache) acquireShared(n int) (*region, error) {
	for _, r := range c.regions {
		if r.shared && r.users == 0 && len(r.mr.Bytes()) >= n {
			return c.use(r), nil
		}
	}
	mr, err := c.allocMR(1<<bits.Len(uint(n-1)), sharedAccess)
	if err != nil {
		return nil, err
	}
	r := c.adoptShared(mr)
	r.backing = &backing{start: r.start, size: len(mr.Bytes())}
	return r, nil
}

func (c *cache) adoptShared(mr *verbs.MR) *region {
	r := c.adopt(mr, true)
	r.shared = true
	return r
}

func (c *cache) use(r *region) *region {
	if r.users++; r.users == 1 {
		c.countIdle(r, -1)
	}
	return r
}

// countIdle notes that r has become idle, with 1, or is so no more, with -1.
func (c *cache) countIdle(r *region, change int) {
	c.idle += change
	c.idleBytes += change * int(r.end-r.start)
	before := r.backing.idle
	r.backing.idle += change
	if before == 0 || r.backing.idle == 0 {
		c.idleBacking += change * r.backing.size
	}
}

// adopt takes over a registration, with one user.
func (c *cache) adopt(mr *verbs.MR, writable bool) *region {
	start := addressOf(mr.Bytes())
	r := &region{mr: mr, start: start, end: start + uintptr(len(mr.Bytes())), writable: writable, users: 1}
	c.regions = append(c.regions, r)
	return r
}

// release undoes acquire. r may be nil.
func (c *cache) release(r *region) {
	if r != nil {
		c.leave(r)
	}
}

func (c *cache) leave(r *region) {
	switch r.users--; {
	case r.users > 0 || c.cleared:
	case r.backing == nil:
		c.drop(r)
	case max(int(r.end-r.start), r.backing.size) > c.limit: // keeping it would only push all others out first
		c.drop(r)
	default:
		r.used = c.hits + c.misses
		c.countIdle(r, 1)
		c.trim(maxIdle, c.limit)
	}
}

// trim closes the idle registrations that were used longest ago.
func (c *cache) trim(count, bytes int) {
	for c.idle > 0 && (c.idle > count || max(c.idleBytes, c.idleBacking) > bytes) {
		var oldest *region
		for _, r := range c.regions {
			if r.users == 0 && (oldest == nil || r.used < oldest.used) {
				oldest = r
			}
		}
		c.countIdle(oldest, -1)
		c.drop(oldest)
	}
}

// drop closes a registration that is not idle.
func (c *cache) drop(r *region) {
	c.regions = slices.DeleteFunc(c.regions, func(other *region) bool { return other == r })
	_ = r.mr.Close() // it has no windows
}

func (c *cache) clear() {
	for _, r := range c.regions {
		_ = r.mr.Close()
	}
	c.regions, c.idle, c.idleBytes, c.idleBacking, c.cleared = nil, 0, 0, 0, true
}
