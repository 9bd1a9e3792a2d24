//go:build linux

package ranks

import (
	"fmt"
	"slices"
	"testing"

	"github.com/softhca/softhca/mpi"
)

// contend has all ranks count at all targets, in each way that a window can.
func contend[T mpi.Real](s site, c *mpi.Comm) {
	const added, fetched, swapped, greatest, rounds = 0, 2, 3, 4, 3
	w, sum := window[T](s, c, 5), mpi.Sum[T]()
	var tickets []T
	for _, e := range epochs {
		e.run(c, w, func(target int) {
			for range rounds {
				check(w.Accumulate([]T{1, 2}, target, added, sum))
				ticket := must(w.FetchAndOp(1, target, fetched, sum))
				if check(w.Accumulate([]T{ticket}, target, greatest, mpi.Max[T]())); target == 0 {
					tickets = append(tickets, ticket)
				}
				for guess, won := T(0), false; !won; {
					old := must(w.CompareAndSwap(guess, guess+1, target, swapped))
					guess, won = old, old == guess
				}
			}
		})
	}
	all := make([]T, c.Size()*len(tickets))
	check(mpi.Allgather(c, tickets, all))
	slices.Sort(all)
	equal(fmt.Sprintf("tickets of %T", all), all, series(len(all), func(i int) T { return T(i) }))
	n := T(len(all))
	equal(fmt.Sprintf("counters of %T", all), w.Local(), []T{n, 2 * n, n, n, n - 1})
	check(w.Free())
}

func TestUpdatesAreAtomicUnderContention(t *testing.T) {
	everywhere(t, func(s site) {
		s.run(3, func(c *mpi.Comm) {
			contend[int64](s, c)
			contend[uint8](s, c)
			if !testing.Short() {
				contend[float64](s, c)
			}
		})
	})
}

// update is an operation, and what it does.
type update[T any] struct {
	op    mpi.Op[T]
	model func(target, origin T) T
}

// follow applies updates to the next rank with no flush between them, and compares with a model.
func follow[T comparable](s site, c *mpi.Comm, n int, value func(int) T, updates ...update[T]) {
	w, target, model := window[T](s, c, n+2), (c.Rank()+1)%c.Size(), make([]T, n+2)
	updates = append(updates, update[T]{mpi.Replace[T](), func(_, b T) T { return b }}, update[T]{mpi.NoOp[T](), func(a, _ T) T { return a }})
	slices.Reverse(updates)
	check(w.Fence(0))
	for step := range 2 * len(updates) {
		u, origin := updates[step%len(updates)], series(n, func(i int) T { return value(i*7 + step*5) })
		if old := make([]T, n); step >= len(updates) {
			check(w.GetAccumulate(origin, old, target, 1, u.op))
			equal(fmt.Sprintf("%T before step %d", old, step), old, model[1:n+1])
		} else {
			check(w.Accumulate(origin, target, 1, u.op))
		}
		for i := range origin {
			model[i+1] = u.model(model[i+1], origin[i])
		}
	}
	got := make([]T, n+2)
	check(w.GetAccumulate(nil, got, target, 0, mpi.NoOp[T]()))
	equal("an atomic read", got, model)
	check(w.Fence(0))
	equal("Local", w.Local(), model)
	check(w.Free())
}

func accumulateIntegers[T mpi.Integer](s site, c *mpi.Comm, n int) {
	follow(s, c, n, func(i int) T { return T(i%23) - 9 },
		update[T]{mpi.Sum[T](), func(a, b T) T { return a + b }}, update[T]{mpi.Prod[T](), func(a, b T) T { return a * b }},
		update[T]{mpi.Max[T](), func(a, b T) T { return max(a, b) }}, update[T]{mpi.Min[T](), func(a, b T) T { return min(a, b) }},
		update[T]{mpi.BAnd[T](), func(a, b T) T { return a & b }}, update[T]{mpi.BOr[T](), func(a, b T) T { return a | b }},
		update[T]{mpi.BXor[T](), func(a, b T) T { return a ^ b }})
}

func TestUpdatesFollowAModelInOrder(t *testing.T) {
	type loc = mpi.Loc[float32]
	everywhere(t, func(s site) {
		for _, ranks := range []int{1, 2} {
			s.run(ranks, func(c *mpi.Comm) {
				accumulateIntegers[int64](s, c, 5)
				accumulateIntegers[uint](s, c, 5)
				accumulateIntegers[int16](s, c, 5)
				accumulateIntegers[int32](s, c, 5000)
				follow(s, c, many(), func(i int) int { return -i }, update[int]{mpi.Sum[int](), func(a, b int) int { return a + b }})
				follow(s, c, 5, func(i int) complex128 { return complex(float64(i), 1) },
					update[complex128]{mpi.Prod[complex128](), func(a, b complex128) complex128 { return a * b }})
				follow(s, c, 5, func(i int) bool { return i%2 == 0 }, update[bool]{mpi.LXor[bool](), func(a, b bool) bool { return a != b }})
				follow(s, c, 5, func(i int) loc { return loc{Value: float32(i), Index: i} }, update[loc]{mpi.MaxLoc[float32](), func(a, b loc) loc {
					if b.Value > a.Value {
						return b
					}
					return a
				}})
			})
		}
	})
}

func TestCompareAndSwapOnStructs(t *testing.T) {
	type pair struct {
		Owner int32
		Price float32
	}
	run(t, 1, nil, func(c *mpi.Comm) {
		w := must(mpi.WinAllocate[pair](c, 1))
		check(w.Fence(0))
		equal("old values", []pair{
			must(w.CompareAndSwap(pair{}, pair{1, 2}, 0, 0)), must(w.CompareAndSwap(pair{1, 3}, pair{4, 5}, 0, 0)), must(w.FetchAndOp(pair{}, 0, 0, mpi.NoOp[pair]())),
		}, []pair{{}, {1, 2}, {1, 2}})

		padded := must(mpi.WinAllocate[[1]mpi.Loc[int8]](c, 1))
		check(padded.Fence(0))
		refused(errorOf(padded.CompareAndSwap([1]mpi.Loc[int8]{}, [1]mpi.Loc[int8]{}, 0, 0)), "padding")
	})
}
