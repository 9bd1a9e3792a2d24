//go:build linux

package ranks

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
)

const (
	blocking = iota
	nonblocking
	persistent
)

// The thresholds, in words.
const (
	treeUpTo = 1 << 10 / 8
	copyUpTo = 8 << 10 / 8
	ringFrom = 16 << 10 / 8 // for each rank; it is also the eager limit
)

// attempt is a trial at one rank.
type attempt struct {
	trial
	collective *collective
	setting    setting
	in         input
	sent, got  []word // as they must be afterwards
}

func newAttempt(k *collective, s setting) *attempt {
	return &attempt{trial: k.make(s, k.traits&uneven != 0), collective: k, setting: s}
}

// prepare gives the buffers data that depends on a seed.
func (a *attempt) prepare(seed word) {
	a.in = input(seed)
	fill(a.recv, a.in, 999, 0)
	a.load(a.in)
	a.sent, a.got = slices.Clone(a.send), slices.Clone(a.recv)
}

func (a *attempt) call(c *mpi.Comm, form int) (request mpi.Request) {
	args := []reflect.Value{reflect.ValueOf(c)}
	for _, arg := range a.args {
		args = append(args, reflect.ValueOf(arg))
	}
	for _, result := range reflect.ValueOf(a.collective.forms[form]).Call(args) {
		switch result := result.Interface().(type) {
		case mpi.Request:
			request = result
		case error:
			check(fmt.Errorf("%v: %w", a, result))
		}
	}
	return request
}

func (a *attempt) String() string { return fmt.Sprintf("%s %+v", a.collective.name, a.setting) }

func (a *attempt) verify() {
	a.want(a.got, a.in)
	if firm := len(a.recv) - a.loose; !slices.Equal(a.recv[:firm], a.got[:firm]) || !slices.Equal(a.send, a.sent) {
		equal(fmt.Sprint(a, ": recv"), a.recv[:firm], a.got[:firm])
		equal(fmt.Sprint(a, ": send"), a.send, a.sent)
	}
}

func (k *collective) sizes(ranks int) []int {
	sizes := []int{0, 1, treeUpTo, treeUpTo + 1, copyUpTo, copyUpTo + 1, ringFrom, ringFrom + 1}
	if k.traits&rooted == 0 {
		sizes = append(sizes, ringFrom-1)
	}
	if k.traits&whole != 0 {
		sizes = append(sizes, ranks*ringFrom-1, ranks*ringFrom, ranks*ringFrom+ranks+1)
	}
	return sizes
}

// sweep tries each collective at each size and root, or at one in every few of those. All
// ranks draw the same form, placing and operation for each.
func sweep(c *mpi.Comm, seed uint64, oneIn int) {
	random := rand.New(rand.NewPCG(seed, uint64(c.Size())))
	for i := range collectives {
		k, roots := &collectives[i], 1
		if k.traits&rooted != 0 {
			roots = c.Size()
		}
		for _, n := range k.sizes(c.Size()) {
			for root := range roots {
				if random.IntN(oneIn) > 0 {
					continue
				}
				a := newAttempt(k, setting{c.Rank(), c.Size(), root, n, random.IntN(2) == 0, k.traits&reduces != 0 && random.IntN(4) == 0})
				form := random.IntN(3)
				a.prepare(random.Uint64())
				request := a.call(c, form)
				if form == persistent {
					check(request.Start())
				}
				check(mpi.WaitAll(request))
				a.verify()
				request.Free()
			}
		}
	}
}

var eagerLimits = map[string]int{"off": mpi.Off, "default": 0, "huge": 1 << 30}

func TestCollectivesEqualASerialComputation(t *testing.T) {
	sizes, oneIn := []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17}, 1
	if testing.Short() {
		sizes, oneIn = []int{1, 2, 7}, 4
	}
	for name, limit := range eagerLimits {
		for _, ranks := range sizes {
			t.Run(fmt.Sprintf("eager=%s/ranks=%d", name, ranks), func(t *testing.T) {
				run(t, ranks, &mpi.Config{EagerLimit: limit}, func(c *mpi.Comm) { sweep(c, uint64(limit), oneIn) })
			})
		}
	}
}

func TestCollectivesOverUDP(t *testing.T) {
	for name, limit := range eagerLimits {
		t.Run("eager="+name, func(t *testing.T) {
			cfg := overUDP(t)
			cfg.RemoteEagerLimit = limit
			run(t, 5, cfg, func(c *mpi.Comm) { sweep(c, uint64(limit), 6) })
		})
	}
}

// everyWay returns each collective, short and long, in place and not, and with both kinds of operation.
func everyWay(c *mpi.Comm) (all []*attempt) {
	for i := range collectives {
		k := &collectives[i]
		for way := range 8 {
			s := setting{c.Rank(), c.Size(), len(all) % c.Size(), 3, way&1 != 0, way&2 != 0}
			if way&4 != 0 {
				s.n = slices.Max(k.sizes(c.Size()))
			}
			if !s.ordered || k.traits&reduces != 0 {
				all = append(all, newAttempt(k, s))
			}
		}
	}
	return all
}

func TestEveryFormOfEveryCollective(t *testing.T) {
	for name, limit := range eagerLimits {
		t.Run("eager="+name, func(t *testing.T) {
			if testing.Short() && limit != 0 {
				t.Skip("short")
			}
			run(t, 6, &mpi.Config{EagerLimit: limit}, func(c *mpi.Comm) {
				all := everyWay(c)
				for i, a := range all {
					a.prepare(word(i))
					a.call(c, blocking)
					a.verify()
				}
				allOutstanding(c, all)
				restartedInAnyOrder(c, all)
			})
		})
	}
}

func allOutstanding(c *mpi.Comm, all []*attempt) {
	requests := series(len(all), func(i int) mpi.Request {
		all[i].prepare(word(1000 + i))
		return all[i].call(c, nonblocking)
	})
	check(mpi.Barrier(c))
	for _, i := range rand.New(rand.NewPCG(1, uint64(c.Rank()))).Perm(len(all)) {
		check(mpi.WaitAll(requests[i]))
		all[i].verify()
	}
}

func restartedInAnyOrder(c *mpi.Comm, all []*attempt) {
	requests := series(len(all), func(i int) mpi.Request { return all[i].call(c, persistent) })
	for round := range 3 {
		for _, i := range rand.New(rand.NewPCG(uint64(round), uint64(c.Rank()))).Perm(len(all)) {
			all[i].prepare(word(round*1000 + i))
			check(requests[i].Start())
		}
		check(mpi.WaitAll(requests...))
		for _, a := range all {
			a.verify()
		}
	}
}

func TestNoRankLeavesABarrierBeforeAllHaveCome(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, 6, 17} {
		var come atomic.Int64
		run(t, ranks, nil, func(c *mpi.Comm) {
			again := must(mpi.BarrierInit(c))
			for round := range 30 {
				switch come.Add(1); round % 3 {
				case blocking:
					check(mpi.Barrier(c))
				case nonblocking:
					check(mpi.WaitAll(mpi.Ibarrier(c)))
				case persistent:
					check(again.Start())
					check(mpi.WaitAll(again))
				}
				require(come.Load() >= int64((round+1)*ranks), "left barrier %d early", round)
			}
		})
	}
}

func TestBlocksFollowEachOtherWithoutOffsets(t *testing.T) {
	run(t, 3, nil, func(c *mpi.Comm) {
		counts, all := []int{2, 0, 1}, []int{-1, -1, -1, -1}
		check(mpi.Allgatherv(c, slices.Repeat([]int{c.Rank()}, counts[c.Rank()]), all, counts, nil))
		equal("Allgatherv", all, []int{0, 0, 2, -1})
	})
}

func TestScatterIntoAnotherRanksBlock(t *testing.T) {
	const n = 2 * ringFrom
	run(t, 3, nil, func(c *mpi.Comm) {
		all := upTo(3 * n)
		check(mpi.Scatter(c, all, all[2*n:], 0))
		equal("Scatter", all[2*n:], upTo(3 * n)[c.Rank()*n:][:n])
	})
}

func TestBlockingCollectivesAllocateNothing(t *testing.T) {
	if rig.Strict() {
		t.Skip("each post is a call to the daemon")
	}
	const ranks, runs = 5, 30
	if testing.Short() {
		t.Skip("the race detector allocates")
	}
	run(t, ranks, nil, func(c *mpi.Comm) {
		for _, n := range []int{1, ringFrom + 1} {
			a, b, counts := make([]float64, n), make([]float64, n), slices.Repeat([]int{n}, ranks)
			x, y, sum := make([]float64, ranks*n), make([]float64, ranks*n), mpi.Sum[float64]()
			locs := make([]mpi.Loc[float32], n)
			types := series(ranks, func(rank int) *mpi.Datatype { return mpi.Indexed([]int{n}, []int{rank * n}) })
			round := func() {
				for _, err := range [...]error{
					mpi.Barrier(c), mpi.Bcast(c, x, 1), mpi.Gather(c, a, x, 2), mpi.Gatherv(c, a, x, counts, nil, 0),
					mpi.Scatter(c, x, a, 3), mpi.Scatterv(c, x, counts, nil, a, 4), mpi.Allgather(c, a, x), mpi.Allgatherv(c, a, x, counts, nil),
					mpi.Alltoall(c, x, y), mpi.Alltoallv(c, x, counts, nil, y, counts, nil), mpi.Alltoallw(c, x, types, y, types),
					mpi.Reduce(c, x, y, sum, 1), mpi.Allreduce(c, x, y, sum), mpi.Allreduce(c, nil, locs, mpi.MaxLoc[float32]()),
					mpi.ReduceScatter(c, x, a, counts, sum), mpi.ReduceScatterBlock(c, x, a, sum), mpi.Scan(c, a, b, sum), mpi.Exscan(c, a, b, sum),
				} {
					check(err)
				}
			}
			for range runs {
				round()
			}
			// The count is the whole process's, and a rank that sleeps or is ahead allocates now and
			// then. A call that allocates does so at least once in every single round.
			least := 1e9
			for range runs {
				if c.Rank() == 0 {
					least = min(least, testing.AllocsPerRun(1, round))
				} else {
					round()
					round()
				}
			}
			require(c.Rank() != 0 || least == 0, "%v allocations in a round with blocks of %d", least, n)
		}
	})
}
