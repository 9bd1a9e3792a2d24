//go:build linux

package ranks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/softhca/softhca/mpi"
)

// members asks a communicator's ranks for their ranks in the world, and compares those and its group with want.
func members(world, c *mpi.Comm, want ...int) {
	got := make([]int, c.Size())
	check(mpi.Allgather(c, []int{world.Rank()}, got))
	equal("members", got, want)
	equal("group", inWorld(world, c.Group()), want)
	require(want[c.Rank()] == world.Rank() && c.Group().Rank() == c.Rank(), "the rank is %d", c.Rank())
	before := (c.Rank() + c.Size() - 1) % c.Size()
	status := must(mpi.Sendrecv(c, []int{world.Rank()}, (c.Rank()+1)%c.Size(), 0, got, mpi.AnySource, 0))
	equal("source and data", []int{status.Source, got[0]}, []int{before, want[before]})
}

func inWorld(world *mpi.Comm, g *mpi.Group) []int {
	return series(g.Size(), func(rank int) int { return g.Translate(rank, world.Group()) })
}

func TestDupSplitCreateAndFree(t *testing.T) {
	run(t, 7, nil, func(c *mpi.Comm) {
		me := c.Rank()
		members(c, must(c.Dup()), upTo(7)...)
		members(c, must(c.Split(me, 0)), me)
		members(c, must(c.Split(1<<50, 0)), upTo(7)...)
		half := must(c.Split(me%2, -me/3))
		members(c, half, [][]int{{6, 4, 0, 2}, {3, 5, 1}}[me%2]...)
		members(c, must(half.Split(0, -half.Rank())), [][]int{{2, 0, 4, 6}, {1, 5, 3}}[me%2]...)
		sweep(half, 0, 20)

		if some := must(c.Split(either(c, mpi.Undefined, 5), 0)); me == 0 {
			require(some == nil && some.Free() == nil, "Undefined joined a communicator")
		} else {
			members(c, some, 1, 2, 3, 4, 5, 6)
		}
		chosen := [][]int{{4, 0}, {5, 1, 3}, {}, {5, 1, 3}, {4, 0}, {5, 1, 3}, {4, 0}}[me]
		if created := must(c.Create(must(c.Group().Incl(chosen...)))); slices.Contains(chosen, me) {
			members(c, created, chosen...)
		} else {
			require(created == nil, "a rank outside the group got a communicator")
		}

		refused(errorOf(c.Split(-1, 0)), "colour")
		refused(errorOf(c.Create(nil)), "group")
		refused(errorOf(half.Create(c.Group())), "group")
		refused(c.Free(), "the world cannot be freed")

		count := []int{1}
		request := mpi.Iallreduce(half, nil, count, mpi.Sum[int]())
		check(half.Free())
		check(mpi.WaitAll(request))
		equal("a collective across Free", count, []int{half.Size()})
		refused(mpi.Barrier(half), "freed")
		refused(mpi.Send(half, count, 0, 0), "freed")
		refused(errorOf(half.Dup()), "freed")
	})
}

func TestGroups(t *testing.T) {
	run(t, 5, nil, func(c *mpi.Comm) {
		all := c.Group()
		a, b, none := must(all.Incl(3, 0, 4)), must(all.Excl(0, 2)), all.Difference(all)
		equal("Incl", inWorld(c, a), []int{3, 0, 4})
		equal("Excl", inWorld(c, b), []int{1, 3, 4})
		equal("Incl of a part", inWorld(c, must(a.Incl(2, 0))), []int{4, 3})
		equal("Union", inWorld(c, a.Union(b)), []int{3, 0, 4, 1})
		equal("Intersection", inWorld(c, a.Intersection(b)), []int{3, 4})
		equal("Difference", inWorld(c, a.Difference(b)), []int{0})
		equal("ranks", []int{a.Rank(), none.Rank(), none.Size()}, []int{[]int{1, mpi.Undefined, mpi.Undefined, 0, 2}[c.Rank()], mpi.Undefined, 0})
		equal("Translate", []int{a.Translate(0, b), a.Translate(1, b), a.Translate(3, b), a.Translate(mpi.ProcNull, b), a.Translate(0, none)},
			[]int{1, mpi.Undefined, mpi.Undefined, mpi.ProcNull, mpi.Undefined})
		equal("Equal", []bool{all.Equal(must(all.Incl(upTo(5)...))), none.Equal(must(a.Incl())), none.Union(a).Equal(a), a.Equal(must(all.Incl(0, 3, 4))), none.Equal(all)},
			[]bool{true, true, true, false, false})
		refused(errorOf(all.Incl(1, 1)), "rank 1")
		refused(errorOf(all.Incl(-1)), "rank -1")
		refused(errorOf(a.Excl(3)), "rank 3")
	})
}

func TestTrafficOnCommunicatorsNeverMixes(t *testing.T) {
	run(t, 2, nil, func(c *mpi.Comm) {
		dup := must(c.Dup())
		comms := []*mpi.Comm{c, dup, must(c.Dup()), must(dup.Dup()), must(c.Split(0, 0)), must(c.Create(c.Group())), must(c.CartCreate([]int{2}, nil))}
		got, spread, other := make([]int, len(comms)), make([]int, len(comms)), 1-c.Rank()
		var requests []mpi.Request
		for _, i := range either(c, upTo(len(comms)), backwards(upTo(len(comms)))) {
			spread[i] = either(c, i, -1)
			requests = append(requests, mpi.Irecv(comms[i], got[i:i+1], mpi.AnySource, mpi.AnyTag), mpi.Ibcast(comms[i], spread[i:i+1], 0))
		}
		for i, comm := range comms {
			check(mpi.Send(comm, []int{i}, other, 0))
		}
		check(mpi.WaitAll(requests...))
		equal("messages", got, upTo(len(comms)))
		equal("broadcasts", spread, upTo(len(comms)))
	})
}

func TestGoroutinesCreateCommunicatorsAtOnce(t *testing.T) {
	const ranks, workers = 4, 6
	work := func(parent *mpi.Comm, worker int) error {
		for round := range 20 {
			c, err := parent.Dup()
			if round%2 == 1 && err == nil {
				c, err = c.Split(c.Rank()%2, 0)
			}
			if err != nil {
				return err
			}
			mark := worker*100 + round
			got, total := []int{0}, []int{mark}
			receive := mpi.Irecv(c, got, mpi.AnySource, mpi.AnyTag)
			if err := errors.Join(mpi.Allreduce(c, nil, total, mpi.Sum[int]()), mpi.Send(c, []int{mark}, (c.Rank()+1)%c.Size(), 0),
				errorOf(receive.Wait(context.Background())), c.Free()); err != nil {
				return err
			}
			if got[0] != mark || total[0] != mark*c.Size() {
				return fmt.Errorf("%d got %d, and a total of %d", mark, got[0], total[0])
			}
		}
		return nil
	}
	run(t, ranks, nil, func(c *mpi.Comm) {
		var group sync.WaitGroup
		failures := make([]error, workers)
		for worker := range workers {
			parent := must(c.Dup())
			group.Go(func() { failures[worker] = work(parent, worker) })
		}
		group.Wait()
		check(errors.Join(failures...))
	})
}

func TestDimsCreate(t *testing.T) {
	for _, test := range []struct {
		n           int
		given, want []int // nil if there is no such grid
	}{
		{6, []int{0, 0}, []int{3, 2}}, {7, []int{0, 0}, []int{7, 1}}, {6, []int{0, 3, 0}, []int{2, 3, 1}}, {1, []int{0, 0}, []int{1, 1}},
		{72, []int{0, 0}, []int{9, 8}}, {360, []int{0, 0, 0}, []int{9, 8, 5}}, {16, []int{0, 0, 0}, []int{4, 2, 2}}, {6, []int{2, 3}, []int{2, 3}},
		{1, []int{}, []int{}}, {7, []int{0, 3, 0}, nil}, {6, []int{3, 1}, nil}, {6, []int{-1, 0}, nil}, {0, []int{0}, nil}, {-4, []int{0}, nil},
	} {
		dims, want := slices.Clone(test.given), test.want
		if want == nil {
			want = test.given
		}
		if err := mpi.DimsCreate(test.n, dims); (err != nil) != (test.want == nil) || !slices.Equal(dims, want) {
			t.Errorf("%d ranks in %v: got %v and %v, want %v", test.n, test.given, dims, err, test.want)
		}
	}
}

func TestCartesianTopologies(t *testing.T) {
	run(t, 7, nil, func(c *mpi.Comm) {
		refused(errorOf(c.CartCreate([]int{2, 4}, nil)), "does not fit")
		refused(errorOf(c.CartCreate([]int{0}, nil)), "does not fit")
		refused(errorOf(c.CartCreate([]int{2, 3}, []bool{true})), "periods")
		refused(errorOf(c.CartCoords(0)), "not a grid")
		refused(errorOf(c.CartRank()), "not a grid")
		refused(errorOf(c.CartSub()), "not a grid")
		grid := must(c.CartCreate([]int{2, 3}, []bool{false, true}))
		if require((grid == nil) == (c.Rank() == 6), "the grid is %v", grid); grid == nil {
			return
		}
		grid = must(grid.Dup())
		members(c, grid, upTo(6)...)
		for rank := range 6 {
			equal("coordinates", must(grid.CartCoords(rank)), []int{rank / 3, rank % 3})
			equal("rank", []int{must(grid.CartRank(rank/3, rank%3-6))}, []int{rank})
		}
		row, column := c.Rank()/3, c.Rank()%3
		shift := func(dimension, distance int, want ...int) {
			source, dest, err := grid.CartShift(dimension, distance)
			check(err)
			equal("shift", []int{source, dest}, want)
		}
		shift(0, 1, [][]int{{mpi.ProcNull, column + 3}, {column, mpi.ProcNull}}[row]...)
		shift(1, -4, 3*row+(column+1)%3, 3*row+(column+2)%3)
		shift(0, 0, c.Rank(), c.Rank())

		across := must(grid.CartSub(false, true))
		members(c, across, 3*row, 3*row+1, 3*row+2)
		dims, periods := across.CartDims()
		equal("dimensions", dims, []int{3})
		equal("periods", periods, []bool{true})
		members(c, must(grid.CartSub(true, false)), column, column+3)
		members(c, must(grid.CartSub(false, false)), c.Rank())

		_, _, err := grid.CartShift(2, 1)
		refused(err, "the dimension is 2")
		refused(errorOf(grid.CartCoords(6)), "the rank is 6")
		refused(errorOf(grid.CartRank(1)), "1 coordinates")
		refused(errorOf(grid.CartSub(true)), "2 dimensions")
	})
}
