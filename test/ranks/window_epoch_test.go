//go:build linux

package ranks

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestAnExclusiveLockKeepsAllOthersOut(t *testing.T) {
	const ranks, rounds = 4, 30
	everywhere(t, func(s site) {
		var writers, readers atomic.Int32
		s.run(ranks, func(c *mpi.Comm) {
			w, got := window[int](s, c, 1), []int{0}
			for range rounds {
				check(w.Lock(mpi.Exclusive, 1, 0))
				require(writers.Add(1) == 1 && readers.Load() == 0, "an exclusive lock is shared")
				check(w.Get(got, 1, 0))
				check(w.Flush(1))
				runtime.Gosched()
				check(w.Put([]int{got[0] + 1}, 1, 0))
				writers.Add(-1)
				check(w.Unlock(1))

				check(w.Lock(mpi.Shared, 1, 0))
				readers.Add(1)
				runtime.Gosched()
				require(writers.Load() == 0, "a shared lock is held beside an exclusive one")
				readers.Add(-1)
				check(w.Unlock(1))
			}
			if check(mpi.Barrier(c)); c.Rank() == 1 {
				equal("the count", w.Local(), []int{ranks * rounds})
			}
		})
	})
}

func TestSharedLocksAreHeldTogether(t *testing.T) {
	run(t, 4, nil, func(c *mpi.Comm) {
		w := must(mpi.WinAllocate[int](c, 1))
		check(w.Lock(mpi.Shared, 0, 0))
		check(mpi.Barrier(c))
		check(w.Unlock(0))
		check(w.LockAll(0))
		check(mpi.Barrier(c))
		check(w.UnlockAll())
		check(w.Lock(mpi.Exclusive, 0, 0))
		check(w.Unlock(0))
	})
}

func TestARankThatWaitsForALockStillReceives(t *testing.T) {
	run(t, 2, &mpi.Config{NoProgress: true}, func(c *mpi.Comm) {
		w, data := must(mpi.WinAllocate[int](c, 1)), make([]byte, 1<<20)
		if c.Rank() == 0 {
			check(w.Lock(mpi.Exclusive, 0, 0))
			check(mpi.Barrier(c))
			must(mpi.Recv(c, data[:0], 1, 0))
			check(mpi.Ssend(c, data, 1, 0))
		} else {
			check(mpi.Barrier(c))
			request := mpi.Irecv(c, data, 0, 0)
			check(mpi.Send(c, data[:0], 0, 0))
			check(w.Lock(mpi.Exclusive, 0, 0))
			check(mpi.WaitAll(request))
		}
		check(w.Unlock(0))
	})
}

func TestAWaitForALockCanBePartOfADeadlock(t *testing.T) {
	for name, atZero := range map[string]func(*mpi.Comm, *mpi.Win[int]) error{
		"Barrier": func(c *mpi.Comm, _ *mpi.Win[int]) error { return mpi.Barrier(c) },
		"Lock":    func(_ *mpi.Comm, w *mpi.Win[int]) error { return w.Lock(mpi.Shared, 1, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			err := mpi.Run(ctx, 2, nil, func(c *mpi.Comm) error {
				w, err := mpi.WinAllocate[int](c, 1)
				if err != nil {
					return err
				}
				if err := errors.Join(w.Lock(mpi.Exclusive, c.Rank(), 0), mpi.Barrier(c)); err != nil {
					return err
				}
				if c.Rank() == 0 {
					return atZero(c, w)
				}
				return w.Lock(mpi.Exclusive, 0, 0)
			})
			for _, words := range []string{"in " + name + " at window_epoch_test.go", "rank 1 waits in Lock at window_epoch_test.go", "lock at rank 0"} {
				if !errors.Is(err, mpi.ErrDeadlock) || !strings.Contains(err.Error(), words) {
					t.Errorf("got %v, want a deadlock that says %q", err, words)
				}
			}
		})
	}
}

func TestALockThatIsHeldLongIsNoDeadlock(t *testing.T) {
	run(t, 3, nil, func(c *mpi.Comm) {
		w := must(mpi.WinAllocate[int](c, 1))
		if c.Rank() == 0 {
			check(w.Lock(mpi.Exclusive, 0, 0))
			check(mpi.Barrier(c))
			// All ranks are blocked for long enough that the monitor looks.
			ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
			defer cancel()
			never := mpi.Irecv(c, []int{}, 1, 0)
			fails(errorOf(never.Wait(ctx)), context.DeadlineExceeded, "")
			check(never.Cancel())
		} else {
			check(mpi.Barrier(c))
			check(w.Lock(mpi.Exclusive, 0, 0))
		}
		check(w.Unlock(0))
	})
}

func TestNoCheckTakesNoLock(t *testing.T) {
	fabric := verbstest.New(t, rig.HostConfig())
	requests := func() uint64 { return fabric.Counters().DirectRequests + fabric.Counters().DaemonRequests }
	run(t, 1, &mpi.Config{Devices: []*verbs.Device{fabric.Open("")}}, func(c *mpi.Comm) {
		w := must(mpi.WinAllocate[int](c, 1))
		for assert, want := range map[mpi.Assert]uint64{0: 4, mpi.NoCheck: 0} {
			before := requests()
			check(w.Lock(mpi.Exclusive, 0, assert))
			check(w.Unlock(0))
			check(w.LockAll(assert))
			check(w.UnlockAll())
			equal("requests", []uint64{requests() - before}, []uint64{want})
		}
	})
}

func TestNoCheckSendsNoMessageForPost(t *testing.T) {
	for assert, want := range map[mpi.Assert]int{0: 2, mpi.NoCheck: 1} {
		var trace strings.Builder
		run(t, 2, &mpi.Config{Trace: &trace}, func(c *mpi.Comm) {
			w, other := must(mpi.WinAllocate[int](c, 1)), must(c.Group().Excl(c.Rank()))
			if c.Rank() == 0 {
				check(w.Post(other, assert))
				check(mpi.Barrier(c))
				check(w.Wait())
			} else {
				check(mpi.Barrier(c))
				check(w.Start(other, assert))
				check(w.Complete())
			}
		})
		got := 0
		for line := range strings.Lines(trace.String()) {
			if strings.Contains(line, "sends") && strings.Contains(line, "with tag") {
				got++
			}
		}
		if got != want {
			t.Errorf("with the assertion %d there are %d messages, want %d:\n%s", assert, got, want, &trace)
		}
	}
}

func TestStartWaitsForPostAndWaitForComplete(t *testing.T) {
	for _, limit := range []int{0, mpi.Off} {
		var posted atomic.Bool
		run(t, 3, &mpi.Config{EagerLimit: limit}, func(c *mpi.Comm) {
			w := must(mpi.WinAllocate[int](c, 3))
			if c.Rank() > 0 {
				check(mpi.Send(c, []int{}, 0, 0))
				check(w.Start(must(c.Group().Incl(0)), 0))
				require(posted.Load(), "Start came back before Post")
				check(w.Put([]int{c.Rank()}, 0, c.Rank()))
				refused(w.Put([]int{0}, 1, 0), "no epoch is open for rank 1")
				check(mpi.Barrier(c))
				check(w.Complete())
				return
			}
			for range 2 {
				must(mpi.Recv(c, []int{}, mpi.AnySource, 0))
			}
			posted.Store(true)
			check(w.Post(must(c.Group().Excl(0)), 0))
			require(!must(w.Test()), "the exposure ended before Complete")
			check(mpi.Barrier(c))
			for !must(w.Test()) {
				runtime.Gosched()
			}
			equal("Local", w.Local(), []int{0, 1, 2})
		})
	}
}

func TestEpochsMustBeOpenedAndClosedInOrder(t *testing.T) {
	run(t, 2, nil, func(world *mpi.Comm) {
		c := must(world.Split(world.Rank(), 0))
		w, one, me := must(mpi.WinAllocate[int](c, 1)), []int{1}, c.Group()
		closed := func() {
			for _, err := range []error{
				w.Put(one, 0, 0), w.Get(one, 0, 0), w.Accumulate(one, 0, 0, mpi.Sum[int]()),
				errorOf(w.FetchAndOp(1, 0, 0, mpi.Sum[int]())), errorOf(w.CompareAndSwap(0, 1, 0, 0)),
			} {
				refused(err, "no epoch is open")
			}
			refused(w.Unlock(0), "needs a Lock")
			refused(w.UnlockAll(), "needs a LockAll")
			refused(w.Complete(), "needs a Start")
			refused(w.Wait(), "need a Post")
			refused(errorOf(w.Test()), "need a Post")
		}
		open := func() {
			for _, err := range []error{w.Fence(0), w.Free(), w.LockAll(0), w.Lock(mpi.Shared, 0, 0), w.Start(me, 0)} {
				refused(err, "")
			}
			check(w.Put(one, 0, 0))
		}
		closed()
		refused(w.Lock(0, 0, 0), "Shared or Exclusive")
		for _, group := range []*mpi.Group{nil, world.Group()} {
			refused(w.Post(group, 0), "group")
			refused(w.Start(group, 0), "group")
		}
		check(w.Fence(0))
		check(w.Fence(mpi.NoSucceed))
		closed()

		check(w.Lock(mpi.Exclusive, 0, 0))
		open()
		check(w.Unlock(0))
		closed()

		check(w.LockAll(0))
		open()
		refused(w.Unlock(0), "needs a Lock")
		check(w.UnlockAll())
		closed()

		check(w.Post(me, 0))
		refused(w.Post(me, 0), "earlier")
		check(w.Start(me, 0))
		open()
		check(w.Complete())
		refused(w.Free(), "inside an epoch")
		check(w.Wait())
		closed()

		nobody := me.Difference(me)
		for _, err := range []error{w.Post(nobody, 0), w.Start(nobody, 0), w.Complete(), w.Wait(), w.Free()} {
			check(err)
		}
	})
}
