//go:build linux

package ranks

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/softhca/softhca/mpi"
)

func named(name string) *collective {
	return &collectives[slices.IndexFunc(collectives, func(k collective) bool { return k.name == name })]
}

func (a *attempt) complete(c *mpi.Comm, form int) {
	a.prepare(1)
	request := a.call(c, form)
	if form == persistent {
		check(request.Start())
	}
	check(mpi.WaitAll(request))
	request.Free()
}

// warmUp earns the ranks their rings, on which short messages take a path of their own.
func warmUp(c *mpi.Comm) {
	for range 12 {
		check(mpi.Barrier(c))
	}
}

func TestInPlaceAtOnlySomeRanksIsADisagreement(t *testing.T) {
	const ranks = 3
	for _, name := range []string{"Allreduce", "Reduce", "Allgather", "Allgatherv", "Alltoall", "Alltoallv", "Alltoallw", "ReduceScatterBlock"} {
		for form := range 3 {
			for _, n := range []int{2, ranks * ringFrom} {
				t.Run(fmt.Sprintf("%s/form=%d/n=%d", name, form, n), func(t *testing.T) {
					err := try(t, ranks, nil, func(c *mpi.Comm) {
						warmUp(c)
						a := newAttempt(named(name), setting{rank: c.Rank(), size: ranks, n: n, inPlace: c.Rank() == 1})
						a.complete(c, form)
						if c.Rank() == 0 || name == "Allreduce" {
							t.Errorf("rank %d has a result", c.Rank())
						}
					})
					says(t, 0, err, mpi.ErrDisagree, name, "in place", "separate send buffer")
				})
			}
		}
	}
}

// Ranks 0 and 2 exchange no message in this ring, and those between them contribute nothing.
func TestInPlaceDisagreementPassesThroughEmptyContributions(t *testing.T) {
	err := try(t, 4, nil, func(c *mpi.Comm) {
		var send []float64
		if c.Rank() == 0 {
			send = floats(2 * ringFrom)
		}
		check(mpi.Allgatherv(c, send, floats(4*ringFrom), []int{2 * ringFrom, 0, 2 * ringFrom, 0}, nil))
	})
	says(t, 0, err, mpi.ErrDisagree, "in place")
}

func TestWhatMPIAllowsInPlaceAtSomeRanks(t *testing.T) {
	const ranks = 3
	run(t, ranks, nil, func(c *mpi.Comm) {
		me := c.Rank()
		warmUp(c)
		for _, name := range []string{"Reduce", "Gather", "Gatherv", "Scatter", "Scatterv", "Scan", "Exscan", "ReduceScatter"} {
			for form := range 3 {
				a := newAttempt(named(name), setting{rank: me, size: ranks, root: 1, n: 2, inPlace: me == 1})
				a.complete(c, form)
				a.verify()
			}
		}

		value := []float64{1}
		check(mpi.Allreduce(c, either(c, nil, value), value, sum))
		equal("nil, and the same slice twice", value, []float64{ranks})
		total := floats(1)
		check(mpi.Reduce(c, value, either(c, total, value), sum, 0))
		equal("the same slice twice where recv is ignored", total, either(c, []float64{ranks * ranks}, floats(1)))

		check(mpi.Allreduce(c, either(c, nil, floats(0)), floats(0), sum))
		all := floats(2)
		check(mpi.Allgatherv(c, either(c, nil, []float64{float64(me)}), all, []int{0, 1, 1}, nil))
		equal("an empty contribution", all, []float64{1, 2})
		none, ones := make([]int, ranks), []int{0, 1, 1}
		check(mpi.Alltoallv(c, either(c, nil, floats(2)), either(c, nil, ones), nil, all, either(c, none, ones), nil))
	})
}

func TestANilHandleIsABadArgument(t *testing.T) {
	run(t, 1, nil, func(world *mpi.Comm) {
		c, one := must(world.Split(mpi.Undefined, 0)), floats(1)
		_, _, shiftErr := c.CartShift(0, 1)
		for _, err := range []error{
			mpi.Send(c, one, 0, 0), errorOf(mpi.Recv(c, one, 0, 0)), errorOf(mpi.SendrecvReplace(c, one, 0, 0, 0, 0)), errorOf(mpi.Probe[int](c, 0, 0)),
			mpi.WaitAll(mpi.Isend(c, one, 0, 0)), mpi.WaitAll(mpi.Isend(world, one, mpi.ProcNull, 0), mpi.Irecv(c, one, 0, 0)),
			errorOf(mpi.SendInit(c, one, 0, 0)), errorOf(mpi.PsendInit(c, one, 1, 0, 0)), errorOf(mpi.Alloc[int](c, 1)), mpi.Free(c, one),
			c.BufferAttach(1), c.BufferDetach(), errorOf(c.Dup()), errorOf(c.Split(0, 0)), errorOf(c.Create(world.Group())),
			errorOf(c.CartCreate([]int{1}, nil)), errorOf(c.CartCoords(0)), errorOf(c.CartRank(0)), errorOf(c.CartSub(true)), shiftErr,
			errorOf(mpi.WinAllocate[int](c, 1)), errorOf(mpi.OpenFile(c, "", 0, 0)), mpi.Barrier(c), c.Abort(1), c.Finalize(),
			errorOf(mpi.Mrecv(nil, one)), mpi.WaitAll(mpi.Imrecv(nil, one)),
			panicOf(func() { c.Rank() }), panicOf(func() { c.Size() }), panicOf(func() { c.Wtime() }),
		} {
			refused(err, " is nil, as ")
		}
		for i := range collectives {
			for form := range 3 {
				refused(panicOf(func() { newAttempt(&collectives[i], setting{size: 1, n: 1}).complete(c, form) }), "the communicator is nil")
			}
		}
		check(c.Free())
	})
}

func panicOf(do func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case stop:
			err = r.error
		case error:
			err = r
		}
	}()
	do()
	return errors.New("no panic")
}
