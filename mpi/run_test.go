//go:build linux

package mpi_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestFourRanksNeedNothingInstalled(t *testing.T) {
	t.Setenv("PATH", "")
	t.Setenv("HCAD_SOCKET", t.TempDir()+"/absent")
	play(t, 4, nil, func(c *mpi.Comm) {
		began, value := c.Wtime(), []int{c.Rank()}
		got(mpi.SendrecvReplace(c, value, (c.Rank()+1)%4, 0, mpi.AnySource, 0))
		sure(mpi.Allreduce(c, value, value, mpi.Sum[int]()))
		insist(value[0] == 6 && c.Wtime() > began && c.ProcessorName() == got(os.Hostname()), "the sum is %d on %q", value[0], c.ProcessorName())
		sure(c.Finalize())
	})
}

// leavesNothing checks that the goroutines and descriptors of a job go.
func leavesNothing(job func()) {
	count := func() (goroutines, descriptors int) {
		return runtime.NumGoroutine(), len(got(os.ReadDir("/proc/self/fd")))
	}
	goroutines, descriptors := count()
	job()
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		g, d := count()
		if g <= goroutines && d <= descriptors {
			return
		}
		if time.Since(began) > 20*time.Second {
			var stacks strings.Builder
			sure(pprof.Lookup("goroutine").WriteTo(&stacks, 1))
			complain("%d goroutines and %d descriptors are left:\n%s", g-goroutines, d-descriptors, &stacks)
		}
	}
}

func TestEveryEndOfAJobReleasesAll(t *testing.T) {
	errOwn := errors.New("the program's own error")
	play(t, 2, nil, func(*mpi.Comm) {}) // the runtime keeps some descriptors from their first use
	for name, test := range map[string]struct {
		end   func(c *mpi.Comm, cancel func()) error
		kind  error
		words string
	}{
		"success":  {func(c *mpi.Comm, _ func()) error { cue(c, 0); cue(c, 1); return nil }, nil, ""},
		"an error": {func(*mpi.Comm, func()) error { return errOwn }, errOwn, "rank 2"},
		"Abort":    {func(c *mpi.Comm, _ func()) error { _ = c.Abort(7); return nil }, mpi.ErrAborted, "rank 2: it called Abort with status 7"},
		"a cancel": {func(_ *mpi.Comm, cancel func()) error { cancel(); return nil }, context.Canceled, "aborted"},
		"Goexit":   {func(*mpi.Comm, func()) error { runtime.Goexit(); return nil }, mpi.ErrAborted, "rank 2 ended without returning"},
		"deadlock": {func(*mpi.Comm, func()) error { return nil }, mpi.ErrDeadlock, "rank 2"},
	} {
		job := func(cfg *mpi.Config) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var seen [2]error
			err := mpi.Run(ctx, 3, cfg, func(c *mpi.Comm) (result error) {
				return errors.Join(attempt(func() {
					// It leaves something of every kind behind.
					next := (c.Rank() + 1) % 3
					earnRings(c, c.Rank())
					got(mpi.Alloc[int](c, 10))
					partitioned := got(mpi.PsendInit(c, make([]int, 4), 2, next, 1))
					got(mpi.RecvInit(c, make([]byte, mib), next, 2))
					mpi.Isend(c, content(0, mib), next, 3)
					if test.kind == nil {
						mpi.Irecv(c, make([]byte, mib), mpi.AnySource, 3)
					} else {
						sure(partitioned.Start())
					}
					if c.Rank() < 2 {
						_, seen[c.Rank()] = mpi.Sendrecv(c, []byte{}, 2, cueTag, []byte{}, 2, cueTag)
						return
					}
					awaitCue(c, 0)
					awaitCue(c, 1)
					result = test.end(c, cancel)
				}), result)
			})
			if test.kind == nil {
				sure(errors.Join(err, seen[0], seen[1]))
				return
			}
			failsWith(err, test.kind, test.words)
			failsWith(seen[0], mpi.ErrAborted, test.words)
			failsWith(seen[1], mpi.ErrAborted, test.words)
		}
		t.Run(name, func(t *testing.T) {
			outside(t, func() {
				leavesNothing(func() { job(nil) })
				job(&mpi.Config{Devices: []*verbs.Device{verbstest.New(t, rig.HostConfig()).Open("")}}) // which fails the test for any object left
			})
		})
	}
}

func TestRunNamesAFailedRankOnce(t *testing.T) {
	err := mpi.Run(t.Context(), 1, nil, func(c *mpi.Comm) error {
		return errorOf(mpi.Sendrecv(c, []int{1, 2}, 0, 0, []int{0}, 0, 0))
	})
	outside(t, func() { failsWith(err, mpi.ErrTruncate) })
	if strings.Count(err.Error(), "rank 0: ") != 1 {
		t.Error(err)
	}
}

func TestAbortWhileRanksConnectAndTransfer(t *testing.T) {
	errOwn := errors.New("enough")
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		for _, rounds := range []int{0, 1, 5} {
			err := outcomeOf(t, 4, cfg, func(c *mpi.Comm) {
				for round, buf := 0, make([]byte, 4*mib); ; round++ {
					var requests []mpi.Request
					for other := range 4 {
						requests = append(requests, mpi.Irecv(c, buf[other*mib:][:mib], other, 0), mpi.Isend(c, content(0, mib), other, 0))
					}
					if round == rounds && c.Rank() == 1 {
						sure(errOwn)
					}
					sure(mpi.WaitAll(requests...))
				}
			})
			outside(t, func() { failsWith(err, errOwn) })
		}
	})
}

func TestContextThatHasEndedStartsNoRank(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	outside(t, func() {
		err := mpi.Run(ctx, 2, nil, func(*mpi.Comm) error { t.Error("a rank has started"); return nil })
		failsWith(err, mpi.ErrAborted)
		failsWith(err, context.Canceled)
	})
}

func TestCallsAfterTheJobFail(t *testing.T) {
	var c *mpi.Comm
	var pending, send, receive mpi.Request
	var memory []int
	play(t, 1, nil, func(world *mpi.Comm) {
		c = world
		earnRings(c, 0)
		pending, memory = mpi.Irecv(c, []int{}, 0, 0), got(mpi.Alloc[int](c, 1))
		send, receive = got(mpi.PsendInit(c, []int{1}, 1, 0, 0)), got(mpi.PrecvInit(c, []int{1}, 1, 0, 0))
		sure(errors.Join(mpi.StartAll(send, receive), send.Pready(0), mpi.Send(c, []int{}, 0, 0)))
	})
	outside(t, func() {
		for _, err := range []error{
			mpi.Send(c, []int{}, 0, 0), errorOf(mpi.Probe[int](c, 0, 0)), pending.Cancel(),
			send.Pready(), send.Pready(0), errorOf(receive.Parrived(0)), send.Start(), c.BufferAttach(1), c.BufferDetach(), errorOf(mpi.Alloc[int](c, 1)), mpi.Free(c, memory),
		} {
			failsWith(err, errInvalid, "after Finalize")
		}
		pending.Free()
		send.Free()
	})
}

func TestStrictMode(t *testing.T) {
	rig.AgainStrictly(t, "TestPersistentRequestsInEveryMode|TestSendrecvShifts|TestProbe|TestEveryEndOfAJob")
}
