//go:build linux

package mpi_test

import (
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/mpi"
)

func TestFinalizeCompletesFreedRequests(t *testing.T) {
	const ranks, size = 5, 3 * mib
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		var messages, partitions [ranks][]byte
		var sums [ranks][]int
		play(t, ranks, cfg, func(c *mpi.Comm) {
			me, own := c.Rank(), got(c.Dup())
			next, previous := (me+2)%ranks, (me+ranks-2)%ranks
			messages[me], partitions[me], sums[me] = make([]byte, size), make([]byte, size), make([]int, 64*kib)
			sums[me][0] = me
			send, receive := got(mpi.PsendInit(c, content(me, size), 1, next, 0)), got(mpi.PrecvInit(c, partitions[me], 3, previous, 0))
			sure(mpi.StartAll(send, receive))
			sure(send.Pready(0))
			unwanted := []mpi.Request{mpi.Issend(c, []int{1}, next, 1), mpi.Irecv(c, []int{1}, mpi.AnySource, 2)}
			for _, r := range unwanted {
				sure(r.Cancel())
			}
			for _, r := range append(unwanted, send, receive,
				mpi.Isend(c, content(me, size), next, 0), mpi.Irecv(c, messages[me], previous, 0), mpi.Iallreduce(own, nil, sums[me], mpi.Sum[int]())) {
				r.Free()
			}
			got(mpi.PsendInit(c, []int{1}, 1, next, 9)) // which is never used, and so is not pending
		})
		outside(t, func() {
			for rank := range ranks {
				holds(messages[rank], (rank+ranks-2)%ranks)
				holds(partitions[rank], (rank+ranks-2)%ranks)
				insist(sums[rank][0] == ranks*(ranks-1)/2, "the sum is %d", sums[rank][0])
			}
		})
	})
}

func TestFinalizeFindsWhatIsPending(t *testing.T) {
	const unreceived, incomplete = "a message that was never received", "a request that never completed"
	// Ranks 0 and 3 are no partners in Finalize's own collective.
	for name, test := range map[string]struct {
		first, last func(c, own *mpi.Comm)
		words       []string
	}{
		"a short message": {func(c, _ *mpi.Comm) { sure(mpi.Send(c, []int{1}, 3, 7)) }, nil, []string{"rank 3: ", unreceived, "8 B from rank 0 with tag 7"}},
		"a message on a freed communicator": {
			func(_, own *mpi.Comm) { sure(mpi.Send(own, []int{1}, 3, 7)) }, func(_, own *mpi.Comm) { sure(own.Free()) }, []string{unreceived},
		},
		"a probed message": {
			func(c, _ *mpi.Comm) { sure(mpi.Send(c, []int{1}, 3, 7)) },
			func(c, _ *mpi.Comm) { _, _, err := mpi.Mprobe[int](c, 0, 7); sure(err) }, []string{unreceived},
		},
		"a freed long send": {func(c, _ *mpi.Comm) { mpi.Isend(c, content(0, mib), 3, 7).Free() }, nil, []string{"1048576 B", "tag 7"}},
		"a buffered send": {func(c, _ *mpi.Comm) {
			sure(c.BufferAttach(2 * mib))
			sure(mpi.Bsend(c, content(0, mib), 3, 7))
		}, nil, []string{"1048576 B", "tag 7"}},
		"a receive":       {func(c, _ *mpi.Comm) { mpi.Irecv(c, []int{1}, 3, 7) }, nil, []string{"rank 0: ", incomplete, "rank 3: a message with tag 7", "Cancel"}},
		"a freed receive": {func(c, _ *mpi.Comm) { mpi.Irecv(c, []int{1}, mpi.AnySource, 7).Free() }, nil, []string{incomplete, "AnySource"}},
		"a collective":    {func(_, own *mpi.Comm) { mpi.Ibcast(own, []int{1}, 1) }, nil, []string{incomplete, "Bcast with root 1"}},
		"a partition": {
			func(c, _ *mpi.Comm) { sure(got(mpi.PsendInit(c, []int{1}, 1, 3, 7)).Start()) },
			func(c, _ *mpi.Comm) { got(mpi.PrecvInit(c, []int{1}, 1, 0, 7)) }, []string{incomplete, "its own Pready"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, cfg := range []*mpi.Config{nil, {NoProgress: true}, overUDP(t, mpi.Config{}, ctl.Mishaps{})} {
				err := outcomeOf(t, 4, cfg, func(c *mpi.Comm) {
					own := got(c.Dup())
					if do := map[int]func(c, own *mpi.Comm){0: test.first, 3: test.last}[c.Rank()]; do != nil {
						do(c, own)
					}
				})
				outside(t, func() { failsWith(err, mpi.ErrPending, test.words...) })
			}
		})
	}
}
