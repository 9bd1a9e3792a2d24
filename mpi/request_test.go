//go:build linux

package mpi_test

import (
	"context"
	"slices"
	"testing"

	"github.com/softhca/softhca/mpi"
)

func TestWaitsAndTestsForAnyAllAndSome(t *testing.T) {
	play(t, 1, nil, func(c *mpi.Comm) {
		requests := []mpi.Request{{}}
		for tag := 1; tag <= 6; tag++ {
			requests = append(requests, mpi.Irecv(c, make([]int, 1), 0, tag))
		}
		deliver := func(tags ...int) {
			for _, tag := range tags {
				sure(mpi.Send(c, []int{tag}, 0, tag))
			}
			cue(c, 0)
			awaitCue(c, 0)
		}
		index, _, complete, err := mpi.TestAny(requests...)
		insist(index == mpi.Undefined && !complete && err == nil, "TestAny gave %d, %v, %v", index, complete, err)
		_, complete, err = requests[1].Test()
		insist(!complete && err == nil && indicesOf(mpi.TestSome(requests...)) == nil, "a request is complete with no message")

		deliver(3)
		insist(!got(mpi.TestAll(requests...)), "all are complete")
		s, complete, err := requests[3].GetStatus()
		insist(s.Tag == 3 && complete && err == nil && !isComplete(requests[1]), "GetStatus gave %+v, %v, %v", s, complete, err)
		index, s, err = mpi.WaitAny(requests...)
		insist(index == 3 && err == nil, "WaitAny gave %d, %v", index, err)
		isStatus(s, 0, 3, 1)
		deliver(5, 1)
		indices, statuses, err := mpi.WaitSome(requests...)
		insist(slices.Equal(indices, []int{1, 5}) && err == nil, "WaitSome gave %v, %v", indices, err)
		isStatus(statuses[1], 0, 5, 1)
		deliver(6)
		index, s, complete, err = mpi.TestAny(requests...)
		insist(index == 6 && s.Tag == 6 && complete && err == nil, "TestAny gave %d, %v, %v", index, complete, err)
		deliver(2)
		insist(slices.Equal(indicesOf(mpi.TestSome(requests...)), []int{2}), "TestSome gave others")
		deliver(4)
		insist(got(mpi.TestAll(requests...)), "not all are complete")

		// All are null now.
		for _, none := range [][]mpi.Request{requests, {{}}, nil} {
			index, _, err = mpi.WaitAny(none...)
			insist(index == mpi.Undefined && err == nil && indicesOf(mpi.WaitSome(none...)) == nil, "WaitAny gave %d, %v", index, err)
			index, _, complete, err = mpi.TestAny(none...)
			insist(index == mpi.Undefined && complete && err == nil && got(mpi.TestAll(none...)), "TestAny gave %d, %v, %v", index, complete, err)
			sure(mpi.WaitAll(none...))
		}
	})
}

func indicesOf(indices []int, _ []mpi.Status, err error) []int { return got(indices, err) }

func TestAnOldRequestDoesNotTouchANewOne(t *testing.T) {
	play(t, 1, nil, func(c *mpi.Comm) {
		old := mpi.Irecv(c, make([]int, 1), 0, 1)
		sure(mpi.Send(c, []int{1}, 0, 1))
		sure(mpi.WaitAll(old))
		fresh := []mpi.Request{mpi.Irecv(c, make([]int, 1), 0, 2), mpi.Irecv(c, make([]int, 1), 0, 2)}
		sure(old.Cancel())
		old.Free()
		isStatus(got(old.Wait(t.Context())), mpi.AnySource, mpi.AnyTag, 0)
		for _, r := range fresh {
			sure(mpi.Send(c, []int{2}, 0, 2))
			isStatus(got(r.Wait(t.Context())), 0, 2, 1)
		}
	})
}

func TestZeroRequestIsNull(t *testing.T) {
	outside(t, func() {
		var r mpi.Request
		isStatus(waited(r), mpi.AnySource, mpi.AnyTag, 0)
		sure(r.Cancel())
		r.Free()
		insist(got(r.Parrived(0)), "its partition has not arrived")
		failsWith(r.Pready(0), errInvalid)
	})
}

func TestWaitEndsWithItsContextAndTheRequestGoesOn(t *testing.T) {
	play(t, 1, nil, func(c *mpi.Comm) {
		r := mpi.Irecv(c, make([]byte, 1), 0, 0)
		ctx, cancel := context.WithCancel(t.Context())
		together(c, 2, func(i int) {
			if i == 0 {
				failsWith(errorOf(r.Wait(ctx)), context.Canceled)
			} else {
				letOthersFallAsleep()
				cancel()
			}
		})
		sure(mpi.Send(c, []byte{1}, 0, 0))
		isStatus(waited(r), 0, 0, 1)
	})
}

func TestCancelWithdrawsWhatIsNotMatched(t *testing.T) {
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		duet(t, cfg, func(c *mpi.Comm) {
			for _, size := range []int{0, 100, mib} { // the first is not even connected
				r := mpi.Issend(c, content(0, size), 1, 0)
				sure(r.Cancel())
				sure(r.Cancel())
				insist(waited(r).Cancelled, "the send of %d B was not cancelled", size)
			}
			cue(c, 1)
			awaitCue(c, 1)
			r := mpi.Isend(c, content(1, mib), 1, 0)
			awaitCue(c, 1)
			sure(r.Cancel())
			cue(c, 1)
			insist(!waited(r).Cancelled, "a send was cancelled that a matched probe has taken")
		}, func(c *mpi.Comm) {
			awaitCue(c, 0)
			buf := make([]byte, mib)
			for _, source := range []int{0, mpi.AnySource} {
				r := mpi.Irecv(c, buf, source, 0, mpi.Vector(2, 1, 2))
				sure(r.Cancel())
				insist(waited(r).Cancelled, "the receive was not cancelled")
			}
			cue(c, 0)
			m, _, err := mpi.Mprobe[byte](c, 0, 0)
			sure(err)
			cue(c, 0)
			awaitCue(c, 0)
			r := mpi.Imrecv(m, buf)
			sure(r.Cancel())
			isStatus(waited(r), 0, 0, mib)
			holds(buf, 1)
		})
	})
}

func TestCancelRacesWithTheMatch(t *testing.T) {
	const rounds = 300
	size := func(round int) int { return []int{8, 5000, 200 * kib}[round%3] }
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		var sent, received []int
		duet(t, cfg, func(c *mpi.Comm) {
			for round := range rounds {
				r := sendModes[round%2].nonblocking(c, content(round, size(round)), 1, round)
				for range round % 7 {
					isComplete(r)
				}
				if sure(r.Cancel()); !waited(r).Cancelled {
					sent = append(sent, round)
				}
			}
			cue(c, 1)
		}, func(c *mpi.Comm) {
			for try, buf := 0, make([]byte, 200*kib); ; try++ {
				r := mpi.Irecv(c, buf, 0, mpi.AnyTag)
				for range try % 5 {
					isComplete(r)
				}
				sure(r.Cancel())
				if s := waited(r); s.Tag == cueTag {
					return
				} else if !s.Cancelled {
					holds(buf[:size(s.Tag)], s.Tag)
					received = append(received, s.Tag)
				}
			}
		})
		if !slices.Equal(sent, received) {
			t.Errorf("sent %v\nreceived %v", sent, received)
		}
	})
}

func TestFreedRequestsGoOn(t *testing.T) {
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		duet(t, cfg, func(c *mpi.Comm) {
			sure(mpi.Ssend(c, content(0, mib), 1, 0))
			cue(c, 1)
			mpi.Isend(c, content(1, mib), 1, 0).Free()
			r := got(mpi.SendInit(c, content(2, mib), 1, 0))
			sure(r.Start())
			r.Free()
			r.Free()
			failsWith(r.Start(), errInvalid)
		}, func(c *mpi.Comm) {
			buf := make([]byte, mib)
			mpi.Irecv(c, buf, 0, 0).Free()
			awaitCue(c, 0)
			holds(buf, 0)
			for seed := 1; seed <= 2; seed++ {
				got(mpi.Recv(c, buf, 0, 0))
				holds(buf, seed)
			}
		})
	})
}

func TestWaitSomeStarvesNoRequest(t *testing.T) {
	play(t, 1, &mpi.Config{NoProgress: true}, func(c *mpi.Comm) {
		receive := mpi.Irecv(c, []byte{}, 0, cueTag)
		mpi.Issend(c, []byte{}, 0, cueTag)
		for {
			indices, statuses, err := mpi.WaitSome(receive, mpi.Isend(c, []byte{}, mpi.ProcNull, 0))
			if got(indices, err)[0] == 0 {
				isStatus(statuses[0], 0, cueTag, 0)
				return
			}
		}
	})
}

func TestLateCancelSparesALaterSend(t *testing.T) {
	const long, short = 96 * kib, 300 // one that its receiver reads alone, and more short messages than a ring holds
	cancelled, received := make(chan struct{}), make(chan struct{})
	duet(t, &mpi.Config{NoProgress: true}, func(c *mpi.Comm) {
		earnRings(c, 1)
		first := mpi.Isend(c, content(0, long), 1, 0)
		for range short {
			mpi.Isend(c, []byte{1}, 1, 1).Free()
		}
		later := mpi.Isend(c, content(2, long), 1, 2)
		sure(first.Cancel())
		close(cancelled)
		<-received
		insist(!waited(first).Cancelled, "a send that was received has been cancelled")
		cue(c, 1)
		insist(!waited(later).Cancelled, "the later send has been cancelled")
	}, func(c *mpi.Comm) {
		earnRings(c, 0)
		<-cancelled
		buf := make([]byte, long)
		got(mpi.Recv(c, buf, 0, 0))
		close(received)
		awaitCue(c, 0)
		got(mpi.Recv(c, buf, 0, 2))
		holds(buf, 2)
		for range short {
			got(mpi.Recv(c, buf, 0, 1))
		}
	})
}

// isComplete leaves the request active.
func isComplete(r mpi.Request) bool {
	_, complete, err := r.GetStatus()
	return got(complete, err)
}
