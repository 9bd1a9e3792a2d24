//go:build linux

package mpi_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/softhca/softhca/mpi"
)

// Bursts long enough to fill the ring and the budget are broken up by every other kind of message.
func TestBurstsKeepTheirOrder(t *testing.T) {
	const count = 20_000
	play(t, 3, nil, func(c *mpi.Comm) {
		for other := range c.Size() {
			if other != c.Rank() && other*c.Rank() == 0 {
				earnRings(c, other)
			}
		}
		dice := rand.New(rand.NewPCG(1, 2))
		var requests []mpi.Request
		for i, dest := 0, 1; i < count; i++ {
			message, roll := slices.Repeat([]int32{int32(i)}, dice.IntN(17)), dice.IntN(100)
			switch roll {
			case 0:
				dest = 3 - dest
			case 1:
				message = slices.Repeat([]int32{int32(i)}, 10*kib)
			case 4, 5, 6:
				message = slices.Repeat([]int32{int32(i)}, dice.IntN(kib+2))
			}
			switch {
			case c.Rank() == dest:
				buf := make([]int32, len(message)+1)
				isStatus(got(mpi.Recv(c, buf, 0, mpi.AnyTag)), 0, i, len(message))
				insist(slices.Equal(buf[:len(message)], message), "message %d holds %v", i, buf)
			case c.Rank() != 0:
			case roll == 2:
				sure(mpi.Send(c, message, dest, i))
			case roll == 3:
				requests = append(requests, mpi.Issend(c, message, dest, i))
			default:
				requests = append(requests, mpi.Isend(c, message, dest, i))
			}
		}
		sure(mpi.WaitAll(requests...))
	})
}

func TestABurstLeavesWithNoFurtherCall(t *testing.T) {
	const count = 20
	received := make(chan struct{})
	play(t, 2, &mpi.Config{NoDeadlockCheck: true}, func(c *mpi.Comm) {
		earnRings(c, 1-c.Rank())
		var requests [count]mpi.Request
		buf := make([]int, 1)
		for range 10 { // the first may be too slow for a burst
			if c.Rank() == 0 {
				for i := range requests {
					requests[i] = mpi.Isend(c, buf, 1, i)
				}
				<-received
				sure(mpi.WaitAll(requests[:]...))
				continue
			}
			for i := range count {
				got(mpi.Recv(c, buf, 0, i))
			}
			received <- struct{}{}
		}
	})
}
