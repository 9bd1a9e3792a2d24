//go:build linux

package mpi_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/mpi"
)

// sideBySide runs subtests all at once, however few the cores, for they mostly sleep.
func sideBySide(t *testing.T, tests map[string]func(t *testing.T)) {
	t.Parallel()
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

func TestSendsThatCrossDeadlockAboveTheEagerLimit(t *testing.T) {
	t.Parallel()
	var lines [2]int
	sendThenReceive := func(size int) error {
		return outcomeOf(t, 2, nil, func(c *mpi.Comm) {
			_, _, lines[c.Rank()], _ = runtime.Caller(0)
			sure(mpi.Send(c, make([]byte, size), 1-c.Rank(), 9))
			got(mpi.Recv(c, make([]byte, size), 1-c.Rank(), 9))
		})
	}
	outside(t, func() {
		sure(sendThenReceive(16 * kib))
		err := sendThenReceive(16*kib + 1)
		failsWith(err, mpi.ErrDeadlock, "16385 B with tag 9", "over the eager limit of 16384 B", "0 -> 1 -> 0",
			fmt.Sprintf("rank 0 waits for rank 1 in Send at deadlock_test.go:%d:", lines[0]+1),
			fmt.Sprintf("rank 1 waits for rank 0 in Send at deadlock_test.go:%d:", lines[1]+1))
	})
}

func TestDeadlocksAreReported(t *testing.T) {
	reports := func(ranks int, main func(c *mpi.Comm), words ...string) func(*testing.T) {
		return func(t *testing.T) {
			outside(t, func() { failsWith(outcomeOf(t, ranks, nil, main), mpi.ErrDeadlock, words...) })
		}
	}
	sideBySide(t, map[string]func(*testing.T){
		"a circle": reports(3, func(c *mpi.Comm) { awaitCue(c, (c.Rank()+1)%3) }, "0 -> 1 -> 2 -> 0", "rank 2 waits for rank 0 in Recv"),
		"alone":    reports(1, func(c *mpi.Comm) { sure(mpi.Ssend(c, []int{1}, 0, 0)) }, "in Ssend", "it is synchronous"),
		"a wrong tag": reports(2, func(c *mpi.Comm) {
			earnRings(c, 1-c.Rank())
			got(mpi.SendrecvReplace(c, []int{1}, 1-c.Rank(), 1, 1-c.Rank(), 2))
		}, "in SendrecvReplace", "a message with tag 2; one from rank 1 with tag 1 has come"),
		"a rank that has ended": reports(2, func(c *mpi.Comm) {
			if c.Rank() == 0 {
				got(mpi.Probe[int](c, mpi.AnySource, mpi.AnyTag))
			}
		}, "rank 0 waits in Probe", "any tag from AnySource", "rank 1 waits for rank 0 in Finalize"),
		"goroutines that are joined": reports(2, func(c *mpi.Comm) {
			var all sync.WaitGroup
			all.Go(func() { _, _ = mpi.Irecv(c, []int{}, 1-c.Rank(), 1).Wait(context.Background()) })
			all.Go(func() { _, _, _ = mpi.WaitAny(mpi.Request{}, mpi.Irecv(c, []int{}, 1-c.Rank(), 2)) })
			all.Wait()
		}, "in Wait at deadlock_test.go", "in WaitAny at deadlock_test.go"),
		"spent credit": reports(2, func(c *mpi.Comm) {
			for {
				sure(mpi.Send(c, content(0, kib), 1-c.Rank(), 0))
			}
		}, "earlier messages have not been received"),
		"a buffered message": reports(1, func(c *mpi.Comm) {
			sure(c.BufferAttach(2 * mib))
			sure(mpi.Bsend(c, content(0, mib), 0, 0))
			sure(c.BufferDetach())
		}, "in BufferDetach", "buffered messages"),
		"a partition": reports(1, func(c *mpi.Comm) {
			send, receive := got(mpi.PsendInit(c, []int{1, 2}, 2, 0, 0)), got(mpi.PrecvInit(c, []int{0, 0}, 1, 0, 0))
			sure(mpi.StartAll(send, receive))
			sure(send.Pready(0))
			sure(mpi.WaitAll(send, receive))
		}, "in WaitAll", "its own Pready of partition 1"),
		"over UDP": func(t *testing.T) {
			err := outcomeOf(t, 2, overUDP(t, mpi.Config{}, ctl.Mishaps{}), func(c *mpi.Comm) {
				earnRings(c, 1-c.Rank())
				awaitCue(c, 1-c.Rank())
			})
			outside(t, func() { failsWith(err, mpi.ErrDeadlock) })
		},
	})
}

// The end of the job's own context would abort it, so a wait with that context has no way to go on.
func TestTheJobsContextHidesNoDeadlock(t *testing.T) {
	t.Parallel()
	err := mpi.Run(t.Context(), 1, nil, func(c *mpi.Comm) error { return errorOf(mpi.Irecv(c, []int{}, 0, 0).Wait(t.Context())) })
	outside(t, func() { failsWith(err, mpi.ErrDeadlock, "in Wait", "NoDeadlockCheck") })
}
