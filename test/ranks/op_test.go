//go:build linux

package ranks

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/softhca/softhca/mpi"
)

// agrees compares a short and a long Allreduce with a loop.
func agrees[T comparable](c *mpi.Comm, name string, op mpi.Op[T], combine func(a, b T) T, value func(seed int) T) {
	at := func(rank, i int) T { return value((rank*31 + i) * (i%7 + 3) % 1009) }
	for _, n := range []int{23, c.Size()*16<<10 + 5} {
		got := series(n, func(i int) T { return at(c.Rank(), i) })
		check(mpi.Allreduce(c, nil, got, op))
		equal(fmt.Sprintf("%s of %T", name, got), got, series(n, func(i int) T {
			result := at(0, i)
			for rank := 1; rank < c.Size(); rank++ {
				result = combine(result, at(rank, i))
			}
			return result
		}))
	}
}

func numbers[T mpi.Number](c *mpi.Comm, value func(int) T) {
	agrees(c, "Sum", mpi.Sum[T](), func(a, b T) T { return a + b }, value)
	agrees(c, "Prod", mpi.Prod[T](), func(a, b T) T { return a * b }, value)
}

func reals[T mpi.Real](c *mpi.Comm) {
	value := func(seed int) T { return T(seed%11) - 5 }
	numbers(c, value)
	agrees(c, "Max", mpi.Max[T](), func(a, b T) T { return max(a, b) }, value)
	agrees(c, "Min", mpi.Min[T](), func(a, b T) T { return min(a, b) }, value)
	loc := func(seed int) mpi.Loc[T] { return mpi.Loc[T]{Value: T(seed%3) - 1, Index: seed} }
	best := func(of func(a, b T) T) func(a, b mpi.Loc[T]) mpi.Loc[T] {
		return func(a, b mpi.Loc[T]) mpi.Loc[T] {
			switch {
			case a.Value == b.Value:
				a.Index = min(a.Index, b.Index)
			case of(a.Value, b.Value) == b.Value:
				return b
			}
			return a
		}
	}
	agrees(c, "MaxLoc", mpi.MaxLoc[T](), best(func(a, b T) T { return max(a, b) }), loc)
	agrees(c, "MinLoc", mpi.MinLoc[T](), best(func(a, b T) T { return min(a, b) }), loc)
}

func integers[T mpi.Integer](c *mpi.Comm) {
	reals[T](c)
	value := func(seed int) T { return T(uint64(seed) * 0x9e37_79b9_7f4a_7c15) }
	agrees(c, "BAnd", mpi.BAnd[T](), func(a, b T) T { return a & b }, value)
	agrees(c, "BOr", mpi.BOr[T](), func(a, b T) T { return a | b }, value)
	agrees(c, "BXor", mpi.BXor[T](), func(a, b T) T { return a ^ b }, value)
}

func TestPredefinedOperations(t *testing.T) {
	type celsius float32
	kinds := []func(*mpi.Comm){
		integers[int8], reals[celsius], reals[float64], integers[int], integers[int16], integers[int32], integers[int64],
		integers[uint], integers[uint8], integers[uint16], integers[uint32], integers[uint64], integers[uintptr],
	}
	if testing.Short() {
		kinds = kinds[:2]
	}
	run(t, 3, nil, func(c *mpi.Comm) {
		for _, kind := range kinds {
			kind(c)
		}
		numbers(c, func(seed int) complex64 { return complex(float32(seed%5), float32(seed%3)) })
		numbers(c, func(seed int) complex128 { return complex(float64(seed%5), float64(seed%3)) })
		truth := func(seed int) bool { return seed%3 != 0 }
		agrees(c, "LAnd", mpi.LAnd[bool](), func(a, b bool) bool { return a && b }, truth)
		agrees(c, "LOr", mpi.LOr[bool](), func(a, b bool) bool { return a || b }, truth)
		agrees(c, "LXor", mpi.LXor[bool](), func(a, b bool) bool { return a != b }, truth)
	})
}

// particle has padding after both of its short fields.
type particle struct {
	Kind     uint8
	Position [2]float64
	Charge   int16
}

func TestUserOperationsOnStructs(t *testing.T) {
	merge := func(a, b particle) particle {
		return particle{a.Kind | b.Kind, [2]float64{a.Position[0] + b.Position[0], max(a.Position[1], b.Position[1])}, a.Charge + b.Charge}
	}
	ends := func(a, b particle) particle { return particle{a.Kind, b.Position, a.Charge + b.Charge} }
	value := func(seed int) particle {
		return particle{uint8(seed), [2]float64{float64(seed), -float64(seed)}, int16(seed)}
	}
	run(t, 3, nil, func(c *mpi.Comm) {
		agrees(c, "merge", mpi.NewOp(merge, true), merge, value)
		agrees(c, "ends", mpi.NewOp(ends, false), ends, value)
	})
}

func TestFloatingPointRepeatsBitForBit(t *testing.T) {
	var first sync.Map
	remember := func(what string, got []float64) {
		bits := series(len(got), func(i int) uint64 { return math.Float64bits(got[i]) })
		want, _ := first.LoadOrStore(fmt.Sprint(what, " of ", len(got)), bits)
		equal(what, bits, want.([]uint64))
	}
	for _, limit := range eagerLimits {
		run(t, 7, &mpi.Config{EagerLimit: limit}, func(c *mpi.Comm) {
			for _, n := range []int{100, 7*ringFrom + 3} {
				random, sum := rand.New(rand.NewPCG(1, uint64(c.Rank()))), mpi.Sum[float64]()
				send, recv := series(n, func(int) float64 { return math.Ldexp(random.NormFloat64(), random.IntN(40)) }), make([]float64, n)
				for range 3 {
					for range random.IntN(20) {
						runtime.Gosched()
					}
					check(mpi.Allreduce(c, send, recv, sum))
					remember("Allreduce", recv)
					check(mpi.WaitAll(mpi.Iallreduce(c, send, recv, sum)))
					remember("Allreduce", recv)
					if check(mpi.Reduce(c, send, recv, sum, 2)); c.Rank() == 2 {
						remember("Reduce", recv)
					}
					check(mpi.Scan(c, send, recv, sum))
					remember(fmt.Sprint("Scan at ", c.Rank()), recv)
				}
			}
		})
	}
}
