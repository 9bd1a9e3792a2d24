//go:build linux

package ranks

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/softhca/softhca/mpi"
)

// randomDatatype returns a datatype, and the indices that it must pick.
func randomDatatype(random *rand.Rand) (d *mpi.Datatype, picks []int) {
	block := func(offset, length int) {
		picks = append(picks, series(length, func(i int) int { return offset + i })...)
	}
	scale := []int{3, 6, 120}[random.IntN(3)]
	switch random.IntN(3) {
	case 0:
		count, length := random.IntN(scale), random.IntN(scale)
		stride := length + random.IntN(3)
		for i := range count {
			block(i*stride, length)
		}
		return mpi.Vector(count, length, stride), picks
	case 1:
		offsets := random.Perm(random.IntN(scale))
		lengths := series(len(offsets), func(int) int { return random.IntN(scale + 1) })
		for i := range offsets {
			offsets[i] *= scale
			block(offsets[i], lengths[i])
		}
		return mpi.Indexed(lengths, offsets), picks
	}
	sizes := series(1+random.IntN(3), func(int) int { return 1 + random.IntN(min(scale, 30)) })
	starts := series(len(sizes), func(i int) int { return random.IntN(sizes[i]) })
	subsizes := series(len(sizes), func(i int) int { return random.IntN(sizes[i] - starts[i] + 1) })
	for index := 0; ; index++ {
		rest, inside := index, true
		for i, size := range slices.Backward(sizes) {
			inside, rest = inside && rest%size >= starts[i] && rest%size < starts[i]+subsizes[i], rest/size
		}
		if rest > 0 {
			return mpi.Subarray(sizes, subsizes, starts), picks
		}
		if inside {
			block(index, 1)
		}
	}
}

func datatypesFollowTheModel[T comparable](c *mpi.Comm, value func(i int) T) {
	random := rand.New(rand.NewPCG(7, 7))
	for range 100 {
		d, picks := randomDatatype(random)
		equal("Count", []int{d.Count()}, []int{len(picks)})
		n := slices.Max(append(picks, 0)) + 2
		full, packed, spread := series(n, value), series(len(picks), func(i int) T { return value(picks[i]) }), make([]T, n)
		for _, i := range picks {
			spread[i] = full[i]
		}
		// Rank 1 uses no datatype.
		buf, datatype, want := full, d, full
		switch c.Rank() {
		case 1:
			buf, datatype, want = make([]T, len(picks)), nil, packed
		case 2:
			buf, want = make([]T, n), spread
		}
		check(mpi.Bcast(c, buf, 0, datatype))
		equal("Bcast", buf, want)
		if c.Rank() > 0 {
			clear(buf)
			must(mpi.Recv(c, buf, c.Rank()-1, 0, datatype))
		}
		if equal("Recv", buf, want); c.Rank() < 2 {
			check(mpi.Send(c, buf, c.Rank()+1, 0, datatype))
		}
	}
}

func TestDatatypesFollowAModel(t *testing.T) {
	run(t, 3, nil, func(c *mpi.Comm) {
		datatypesFollowTheModel(c, func(i int) byte { return byte(i%255 + 1) })
		datatypesFollowTheModel(c, func(i int) float64 { return float64(i + 1) })
		datatypesFollowTheModel(c, func(i int) particle { return particle{uint8(i), [2]float64{1, float64(i)}, int16(-i)} })
	})
}

func TestBadDatatypesAreRefused(t *testing.T) {
	run(t, 1, nil, func(c *mpi.Comm) {
		for d, words := range map[*mpi.Datatype]string{
			mpi.Vector(-1, 1, 1):                          "count is -1",
			mpi.Vector(2, -1, 1):                          "negative",
			mpi.Vector(2, 1, -1):                          "negative",
			mpi.Vector(3, 1, math.MaxInt):                 "block",
			mpi.Vector(2, 2, 7):                           "reaches element 8",
			mpi.Indexed([]int{1}, nil):                    "1 lengths and 0 offsets",
			mpi.Subarray(nil, nil, nil):                   "0 sizes",
			mpi.Subarray([]int{4}, []int{3}, []int{2}):    "does not fit",
			mpi.Subarray([]int{4, 2}, []int{1}, []int{0}): "1 subsizes",
		} {
			refused(mpi.Bcast(c, floats(8), 0, d), words)
			refused(mpi.Alltoallw(c, nil, nil, floats(8), []*mpi.Datatype{d}), words)
		}
		refused(mpi.Bcast(c, floats(8), 0, nil, nil), "one datatype")
	})
}

func TestArraysMatchTheirElements(t *testing.T) {
	run(t, 3, nil, func(c *mpi.Comm) {
		for _, n := range []int{1, 2*ringFrom + 1} {
			if c.Rank() == 0 {
				check(mpi.Bcast(c, series(n, func(i int) [2]int { return [2]int{2 * i, 2*i + 1} }), 0))
				continue
			}
			flat := make([]int, 2*n)
			check(mpi.Bcast(c, flat, 0))
			equal("Bcast", flat, upTo(2*n))
		}
	})
}

func TestStructsOfOneSizeAndOtherFieldsDoNotMatch(t *testing.T) {
	err := try(t, 2, nil, func(c *mpi.Comm) {
		if c.Rank() == 0 {
			check(mpi.Bcast(c, make([]mpi.Loc[float64], 1), 0))
		} else {
			check(mpi.Bcast(c, make([]mpi.Loc[float32], 1), 0))
		}
	})
	says(t, 1, err, mpi.ErrDisagree, "a struct")
}
