//go:build linux

package ranks

import (
	"errors"
	"strings"
	"testing"

	"github.com/softhca/softhca/mpi"
)

func floats(n int) []float64 { return make([]float64, n) }

var sum = mpi.Sum[float64]()

// either returns odd at rank 0, and usual at the others.
func either[T any](c *mpi.Comm, odd, usual T) T {
	if c.Rank() == 0 {
		return odd
	}
	return usual
}

func TestRanksThatDisagreeAreTold(t *testing.T) {
	const counts = "counts and element types must agree"
	for _, test := range []struct {
		name  string
		ranks int
		call  func(c *mpi.Comm) error
		words []string
	}{
		{"collective", 4, func(c *mpi.Comm) error {
			if c.Rank() == 0 {
				return mpi.Barrier(c)
			}
			return mpi.Allreduce(c, nil, floats(1), sum)
		}, []string{"called Barrier", "called Allreduce with Sum"}},
		{"Dup or Split", 2, func(c *mpi.Comm) error {
			return errorOf(either(c, c.Dup, func() (*mpi.Comm, error) { return c.Split(0, 0) })())
		}, []string{"called Dup", "called Split"}},
		{"root", 3, func(c *mpi.Comm) error { return mpi.Bcast(c, floats(1), either(c, 2, 1)) }, []string{"root 1", "root 2"}},
		{"both send as root", 2, func(c *mpi.Comm) error { return mpi.Bcast(c, floats(1), c.Rank()) }, []string{"root 0", "root 1"}},
		{"both are roots of long data", 2, func(c *mpi.Comm) error { return mpi.Bcast(c, floats(1<<16), c.Rank()) }, []string{"root 0", "root 1"}},
		{"neither is root", 2, func(c *mpi.Comm) error { return mpi.Reduce(c, floats(1), nil, sum, 1-c.Rank()) }, []string{"root 0", "root 1"}},
		{"operation", 3, func(c *mpi.Comm) error {
			return mpi.Allreduce(c, nil, floats(1), either(c, mpi.Max[float64](), sum))
		}, []string{"with Max", "with Sum"}},
		{"more", 3, func(c *mpi.Comm) error { return mpi.Bcast(c, floats(either(c, 3, 2)), 0) }, []string{"24 B", "16 B", counts}},
		{"fewer", 3, func(c *mpi.Comm) error { return mpi.Bcast(c, floats(either(c, 0, 2)), 0) }, []string{" 0 B", "16 B", counts}},
		{"a block as long as the other's whole", 2, func(c *mpi.Comm) error {
			return mpi.Allreduce(c, nil, floats(either(c, ringFrom, 2*ringFrom)), sum)
		}, []string{"on long buffers", counts}},
		{"counts on both sides of a threshold", 6, func(c *mpi.Comm) error {
			return mpi.Gather(c, floats(either(c, treeUpTo+1, treeUpTo)), floats(6*(treeUpTo+1)), 0)
		}, []string{counts}},
		{"type", 3, func(c *mpi.Comm) error {
			if c.Rank() == 0 {
				return mpi.Bcast(c, []int64{1}, 0)
			}
			return mpi.Bcast(c, floats(1), 0)
		}, []string{"int64", "float64", counts}},
		{"nonblocking", 2, func(c *mpi.Comm) error { return mpi.WaitAll(mpi.Iallreduce(c, nil, floats(1+c.Rank()), sum)) }, []string{counts}},
		{"persistent", 2, func(c *mpi.Comm) error {
			request := must(mpi.AllreduceInit(c, nil, floats(1), either(c, mpi.Min[float64](), sum)))
			return errors.Join(request.Start(), mpi.WaitAll(request))
		}, []string{"with Min", "with Sum"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			told := make([]error, test.ranks+1)
			told[test.ranks] = try(t, test.ranks, nil, func(c *mpi.Comm) {
				told[c.Rank()] = test.call(c)
				// A rank that only sends is told by a later call.
				for told[c.Rank()] == nil {
					told[c.Rank()] = mpi.Barrier(c)
				}
			})
			for rank, err := range told {
				says(t, rank, err, mpi.ErrDisagree, test.words...)
			}
		})
	}
}

// Long blocks travel in parts, and the parts that two such ranks have in common are alike.
func TestNoRankCompletesALongAllreduceWhoseCountsDisagree(t *testing.T) {
	const part = 128 << 10 / 8
	for _, counts := range [][2]int{{2 * part, 2*part + 1}, {2 * part, 4 * part}, {2*part + 2, 2*part + 3}, {2*part + 2, 4*part + 4}} {
		var told [2]error
		_ = try(t, 2, nil, func(c *mpi.Comm) { told[c.Rank()] = mpi.Allreduce(c, nil, floats(counts[c.Rank()]), sum) })
		for rank, err := range told {
			says(t, rank, err, mpi.ErrDisagree, "counts and element types must agree")
		}
	}
}

func says(t *testing.T, rank int, err, kind error, words ...string) {
	t.Helper()
	for _, word := range words {
		if !errors.Is(err, kind) || !strings.Contains(err.Error(), word) {
			t.Errorf("%d: got %v, want %q that says %q", rank, err, kind, word)
		}
	}
}

func TestRanksThatEachWaitForTheOtherAsRootAreTold(t *testing.T) {
	told := make([]error, 3)
	told[2] = try(t, 2, nil, func(c *mpi.Comm) { told[c.Rank()] = mpi.Bcast(c, floats(1), 1-c.Rank()) })
	for rank, err := range told {
		says(t, rank, err, mpi.ErrDeadlock, "the ranks disagree on a collective", "Bcast with root 0", "Bcast with root 1")
	}
}

func TestAStrayCollectiveIsFoundByFinalize(t *testing.T) {
	err := try(t, 2, nil, func(c *mpi.Comm) {
		own := must(c.Dup())
		if c.Rank() == 0 {
			check(mpi.Bcast(own, floats(1), 0))
		}
		check(own.Free())
	})
	says(t, 1, err, mpi.ErrDisagree, "rank 0 called Bcast with root 0")
}

func TestBadArgumentsChangeNothing(t *testing.T) {
	run(t, 2, nil, func(c *mpi.Comm) {
		one, two, me := floats(1), floats(2), c.Rank()
		for _, root := range []int{2, -1, mpi.ProcNull, 1 << 40} {
			refused(mpi.Bcast(c, one, root), "the root is")
			refused(mpi.Gather(c, one, two, root), "the root is")
			refused(mpi.Scatter(c, two, one, root), "the root is")
			refused(mpi.Reduce(c, one, one, sum, root), "the root is")
		}
		refused(mpi.Gather(c, one, floats(3), me), "equal blocks")
		refused(mpi.Allgather(c, floats(3), two), "own buffer has 3 elements, so the buffer for all ranks needs 6")
		refused(mpi.Allgatherv(c, floats(2), two, []int{1, 1}, nil), "own buffer has 2 elements, and its count is 1")
		refused(mpi.Allgatherv(c, one, two, []int{1}, nil), "1 counts for 2 ranks")
		refused(mpi.Allgatherv(c, one, two, []int{1, 1}, []int{0}), "1 offsets for 2 ranks")
		refused(mpi.Allgatherv(c, one, two, []int{1, -1}, nil), "block of rank 1")
		refused(mpi.Allgatherv(c, one, two, []int{1, 1}, []int{0, 2}), "block of rank 1")
		refused(mpi.Scatterv(c, two, []int{1, 1}, []int{-1, 0}, one, me), "block of rank 0")
		refused(mpi.Alltoall(c, two, floats(4)), "sends itself 1")
		refused(mpi.Alltoallw(c, two, make([]*mpi.Datatype, 1), two, make([]*mpi.Datatype, 2)), "1 datatypes for 2 ranks")
		refused(mpi.Allreduce(c, one, two, sum), "send buffer has 1")
		three := floats(3)
		refused(mpi.Allreduce(c, three[:2], three[1:], sum), "overlap")
		for _, op := range []mpi.Op[float64]{{}, mpi.Replace[float64](), mpi.NoOp[float64](), mpi.NewOp[float64](nil, true)} {
			refused(mpi.Scan(c, one, one, op), "needs an operation")
		}
		refused(mpi.ReduceScatter(c, three, one, []int{1, 1}, sum), "add up to 2")
		refused(mpi.ReduceScatterBlock(c, two, three, sum), "receive buffer has 3")
		refused(mpi.Bcast(c, []string{""}, 0), "pointer")
		refused(mpi.Allgather(c, nil, make([]struct{ p *int }, 2)), "pointer")
		refused(mpi.Alltoall(c, nil, make([]struct{}, 2)), "hold nothing")
		refused(mpi.WaitAll(mpi.Ibcast(c, one, 2)), "the root is")
		refused(errorOf(mpi.BcastInit(c, one, 2)), "the root is")
		if me == 0 { // the others need not know
			refused(mpi.Bcast(c, one, 2), "the root is")
		}
		one[0] = 1
		check(mpi.Allreduce(c, nil, one, sum))
		equal("afterwards", one, []float64{2})
	})
}
