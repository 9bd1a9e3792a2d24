//go:build linux

package ranks

import (
	"testing"

	"github.com/softhca/softhca/mpi"
)

// many is more requests than one peer's queue holds and, unless the tests are short, than all may have in flight.
func many() int {
	if testing.Short() {
		return 150
	}
	return 1500
}

// site is where a test runs.
type site struct {
	*testing.T
	cfg      *mpi.Config
	allocate bool
}

// everywhere runs a test on both kinds of window, on one host and on two.
func everywhere(t *testing.T, test func(s site)) {
	for name, allocate := range map[string]bool{"WinCreate": false, "WinAllocate": true} {
		t.Run(name+"/local", func(t *testing.T) { test(site{t, &mpi.Config{}, allocate}) })
		t.Run(name+"/udp", func(t *testing.T) { test(site{t, overUDP(t), allocate}) })
	}
}

func (s site) run(ranks int, main func(c *mpi.Comm)) {
	s.Helper()
	run(s.T, ranks, s.cfg, main)
}

func window[T any](s site, c *mpi.Comm, n int) *mpi.Win[T] {
	if s.allocate {
		return must(mpi.WinAllocate[T](c, n))
	}
	return must(mpi.WinCreate(c, make([]T, n)))
}

// synchroniser is a window of any type.
type synchroniser interface {
	Fence(mpi.Assert) error
	Post(*mpi.Group, mpi.Assert) error
	Start(*mpi.Group, mpi.Assert) error
	Complete() error
	Wait() error
	Lock(mpi.LockType, int, mpi.Assert) error
	Unlock(int) error
	LockAll(mpi.Assert) error
	UnlockAll() error
}

// epoch has each rank call access for each target. What came before it is visible to that, and that to what follows.
type epoch func(c *mpi.Comm, w synchroniser, access func(target int))

func each(c *mpi.Comm, access func(target int)) {
	for i := range c.Size() {
		access((c.Rank() + i) % c.Size())
	}
}

func locking(kind mpi.LockType, assert mpi.Assert) epoch {
	return func(c *mpi.Comm, w synchroniser, access func(int)) {
		check(mpi.Barrier(c))
		each(c, func(target int) {
			check(w.Lock(kind, target, assert))
			access(target)
			check(w.Unlock(target))
		})
		check(mpi.Barrier(c))
	}
}

func posting(assert mpi.Assert) epoch {
	return func(c *mpi.Comm, w synchroniser, access func(int)) {
		if check(w.Post(c.Group(), assert)); assert == mpi.NoCheck {
			check(mpi.Barrier(c))
		}
		check(w.Start(c.Group(), assert))
		each(c, access)
		check(w.Complete())
		check(w.Wait())
	}
}

var epochs = []struct {
	name string
	run  epoch
}{
	{"Fence", func(c *mpi.Comm, w synchroniser, access func(int)) {
		check(w.Fence(mpi.NoPrecede))
		each(c, access)
		check(w.Fence(mpi.NoStore | mpi.NoPut | mpi.NoSucceed))
	}},
	{"Post", posting(0)},
	{"Post with NoCheck", posting(mpi.NoCheck)},
	{"Exclusive", locking(mpi.Exclusive, 0)},
	{"Shared", locking(mpi.Shared, 0)},
	{"Shared with NoCheck", locking(mpi.Shared, mpi.NoCheck)},
	{"LockAll", func(c *mpi.Comm, w synchroniser, access func(int)) {
		check(mpi.Barrier(c))
		check(w.LockAll(0))
		each(c, access)
		check(w.UnlockAll())
		check(mpi.Barrier(c))
	}},
}
