//go:build linux

package ranks

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
)

func TestPutAndGetInEveryEpoch(t *testing.T) {
	const ranks = 3
	// They lie around what is inline, what is copied, and what one request moves.
	sizes := []int{0, 1, 64, 65, 4096, 4097, 1<<18 + 1}
	everywhere(t, func(s site) {
		s.run(ranks, func(c *mpi.Comm) {
			for i, n := range sizes {
				w := window[int32](s, c, ranks*(n+1))
				for round, e := range epochs {
					if n > 4097 && round != i || testing.Short() && round != i {
						continue
					}
					data := func(origin, target int) []int32 {
						return series(n, func(i int) int32 { return int32(i<<8 | round<<4 | origin<<2 | target) })
					}
					e.run(c, w, func(target int) { check(w.Put(data(c.Rank(), target), target, c.Rank()*(n+1))) })
					got := series(ranks, func(int) []int32 { return make([]int32, n) })
					for rank := range ranks {
						equal(e.name+": Put", w.Local()[rank*(n+1):][:n+1], append(data(rank, c.Rank()), 0))
					}
					other := (c.Rank() + 1) % ranks
					e.run(c, w, func(target int) { check(w.Get(got[target], target, other*(n+1))) })
					for rank := range ranks {
						equal(e.name+": Get", got[rank], data(other, rank))
					}
				}
				check(w.Free())
			}
		})
	})
}

func TestFlushCompletesManyAccesses(t *testing.T) {
	n := many()
	everywhere(t, func(s site) {
		s.run(2, func(c *mpi.Comm) {
			w, other := window[int](s, c, n), 1-c.Rank()
			data, got := series(n, func(i int) int { return i + 1 }), make([]int, n)
			check(w.LockAll(0))
			for i := range n {
				check(w.Put(data[i:i+1], other, i))
			}
			check(w.Flush(other))
			check(mpi.Barrier(c))
			check(w.Sync())
			equal("after Flush", w.Local(), data)
			for i := range n {
				check(w.Get(got[i:i+1], i%2, i))
			}
			check(w.FlushAll())
			equal("after FlushAll", got, data)
			check(w.UnlockAll())
			check(w.Free())
		})
	})
}

// A Get that waits for its connection, or for room, lets the other goroutines flush meanwhile.
func TestGoroutinesShareAWindow(t *testing.T) {
	const ranks, n = 4, 200
	everywhere(t, func(s site) {
		s.run(ranks, func(c *mpi.Comm) {
			w := window[int](s, c, 1)
			w.Local()[0] = c.Rank() + 1
			check(mpi.Barrier(c))
			check(w.LockAll(mpi.NoCheck))
			var workers sync.WaitGroup
			failures := make([]error, ranks)
			for target := range ranks {
				workers.Go(func() {
					for i := 0; i < n && failures[target] == nil; i++ {
						got := []int{0}
						if failures[target] = errors.Join(w.Get(got, target, 0), w.FlushAll()); got[0] != target+1 {
							failures[target] = fmt.Errorf("Get %d from rank %d is not complete after FlushAll", i, target)
						}
					}
				})
			}
			workers.Wait()
			check(errors.Join(append(failures, w.UnlockAll(), w.Free())...))
		})
	})
}

func TestAWindowIsTheOriginOfAnother(t *testing.T) {
	const n = 1 << 14
	everywhere(t, func(s site) {
		s.run(2, func(c *mpi.Comm) {
			to := window[int](s, c, n)
			for round := range 4 { // a later one may get the address of an earlier
				from, want := window[int](s, c, n), series(n, func(i int) int { return i + round })
				copy(from.Local(), want)
				check(to.Fence(0))
				check(to.Put(from.Local(), 1-c.Rank(), 0))
				check(to.Fence(0))
				equal("Put", to.Local(), want)
				check(from.Free())
			}
		})
	})
}

func TestARankMayHaveNoMemoryInAWindow(t *testing.T) {
	everywhere(t, func(s site) {
		s.run(2, func(c *mpi.Comm) {
			w := window[float64](s, c, 2*c.Rank())
			check(w.Fence(0))
			check(w.Put([]float64{float64(c.Rank() + 1)}, 1, c.Rank()))
			check(w.Put(nil, 0, 0))
			refused(w.Put([]float64{1}, 0, 0), "which has 0")
			check(w.Fence(0))
			equal("Local", w.Local(), []float64{1, 2}[:2*c.Rank()])
			check(w.Lock(mpi.Exclusive, 0, 0))
			check(w.Unlock(0))
			check(w.Free())
			check(must(mpi.WinCreate[byte](c, nil)).Free())
		})
	})
}

func TestAWindowOnAPartOfTheWorld(t *testing.T) {
	run(t, 5, nil, func(world *mpi.Comm) {
		c := must(world.Split(world.Rank()%2, -world.Rank()))
		w := must(mpi.WinAllocate[int](c, c.Size()))
		check(mpi.Barrier(c))
		for round, e := range epochs {
			e.run(c, w, func(target int) { check(w.Put([]int{world.Rank() + round}, target, c.Rank())) })
			equal(e.name, w.Local(), series(c.Size(), func(rank int) int { return c.Group().Translate(rank, world.Group()) + round }))
		}
	})
}

func TestAccessNeedsNothingOfTheTarget(t *testing.T) {
	everywhere(t, func(s site) {
		const n = 1 << 15
		s.cfg.NoProgress = true
		away, done := make(chan struct{}), make(chan struct{})
		// Of four ranks, 0 and 3 have had no reason to connect.
		s.run(4, func(c *mpi.Comm) {
			ints, floats := window[int64](s, c, n), window[float64](s, c, 1)
			switch c.Rank() {
			case 3:
				close(away)
				<-done
				equal("integers", ints.Local()[:3], []int64{10, 7, 2})
				equal("floats", floats.Local(), []float64{1.5})
			case 0:
				defer close(done)
				<-away
				data, got := series(n, func(i int) int64 { return int64(i) }), make([]int64, n)
				check(ints.Lock(mpi.Exclusive, 3, 0))
				check(ints.Put(data, 3, 0))
				check(ints.Flush(3))
				check(ints.Get(got, 3, 0))
				check(ints.Flush(3))
				equal("Get", got, data)
				equal("atomics", []int64{must(ints.FetchAndOp(10, 3, 0, mpi.Sum[int64]())), must(ints.CompareAndSwap(1, 7, 3, 1))}, []int64{0, 1})
				check(ints.Unlock(3))
				check(floats.LockAll(0))
				check(floats.Accumulate([]float64{1.5}, 3, 0, mpi.Sum[float64]()))
				check(floats.UnlockAll())
			}
		})
	})
}

func TestPutAndFlushAllocateNothing(t *testing.T) {
	if rig.Strict() {
		t.Skip("each post is a call to the daemon")
	}
	if testing.Short() {
		t.Skip("the race detector allocates")
	}
	run(t, 1, nil, func(c *mpi.Comm) {
		w, one := must(mpi.WinAllocate[int64](c, 1)), []int64{1}
		check(w.LockAll(0))
		n := testing.AllocsPerRun(1000, func() {
			check(w.Put(one, 0, 0))
			check(w.Flush(0))
			must(w.FetchAndOp(1, 0, 0, mpi.Sum[int64]()))
		})
		require(n == 0, "%v allocations", n)
	})
}

func TestAccessOutsideTheWindowIsRefused(t *testing.T) {
	run(t, 2, nil, func(c *mpi.Comm) {
		w, two, sum := must(mpi.WinAllocate[int64](c, 4)), []int64{1, 1}, mpi.Sum[int64]()
		check(w.Fence(0))
		for _, offset := range []int{-1, 4, 5, 1 << 61, math.MaxInt, math.MinInt} {
			refused(w.Put(two, 1, offset), "do not lie in the window")
			refused(w.Get(two, 1, offset), "do not lie in the window")
			refused(w.Accumulate(two, 1, offset, sum), "do not lie in the window")
			refused(errorOf(w.CompareAndSwap(0, 1, 1, offset)), "do not lie in the window")
		}
		refused(w.Put(two, 1, 3), "2 elements at offset 3")
		for _, rank := range []int{2, mpi.AnySource} {
			refused(w.Put(two, rank, 0), "the target is")
			refused(w.Flush(rank), "the target is")
			refused(w.Lock(mpi.Shared, rank, 0), "the target is")
		}
		refused(w.Accumulate(two, 1, 0, mpi.NewOp(func(a, _ int64) int64 { return a }, true)), "predefined")
		refused(w.Accumulate(two, 1, 0, mpi.Op[int64]{}), "predefined")
		refused(w.GetAccumulate(two, nil, 1, 0, sum), "the result 0")
		check(errors.Join(w.Put(two, mpi.ProcNull, 9), w.Get(two, mpi.ProcNull, 9), errorOf(w.FetchAndOp(1, mpi.ProcNull, 0, sum)),
			w.Lock(mpi.Shared, mpi.ProcNull, 0), w.Flush(mpi.ProcNull), w.Unlock(mpi.ProcNull)))
		check(w.Fence(0))
		equal("Local", w.Local(), make([]int64, 4))

		check(w.Free())
		require(w.Local() == nil, "Local gives memory that has gone")
		for _, err := range []error{w.Put(two, 0, 0), w.Fence(0), w.Flush(0), w.LockAll(0), w.Sync(), w.Free()} {
			refused(err, "freed")
		}
	})
}

func TestAWindowThatOneRankCannotMakeFailsAtAll(t *testing.T) {
	run(t, 3, nil, func(c *mpi.Comm) {
		refused(errorOf(mpi.WinAllocate[int](c, 1-c.Rank())), []string{"rank 2", "rank 2", "cannot allocate -1"}[c.Rank()])
		refused(errorOf(mpi.WinCreate(c, []*int{nil})), "pointer")
		if c.Rank() == 1 {
			fails(errorOf(mpi.WinAllocate[float64](c, 1)), mpi.ErrType, "float64")
		} else {
			fails(errorOf(mpi.WinAllocate[int64](c, 1)), mpi.ErrType, "at rank 1")
		}
		check(must(mpi.WinAllocate[int](c, 1)).Free())
	})
}
