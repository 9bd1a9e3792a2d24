//go:build linux

package mpi_test

import (
	"bytes"
	"regexp"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/mpi"
)

// letOthersFallAsleep returns once a rank sleeps in a call. Its tests run alone, so that rank is the test's own.
func letOthersFallAsleep() {
	asleep := regexp.MustCompile(`\[sync\.Cond\.Wait.*\n(.+\n)*?.*softhca/mpi\.`)
	for began, stacks := time.Now(), make([]byte, mib); !asleep.Match(stacks[:runtime.Stack(stacks, true)]); runtime.Gosched() {
		insist(time.Since(began) < time.Minute, "no rank has fallen asleep")
	}
}

// whileBothCompute starts a long transfer, and lets look see its buffer while neither rank makes a call.
func whileBothCompute(t *testing.T, cfg *mpi.Config, look func(buf []byte)) {
	posted, sent, seen := make(chan bool, 1), make(chan bool, 1), make(chan bool)
	duet(t, cfg, func(c *mpi.Comm) {
		<-posted
		r := mpi.Isend(c, content(1, 8*mib), 1, 0)
		sent <- true
		<-seen
		waited(r)
	}, func(c *mpi.Comm) {
		buf := got(mpi.Alloc[byte](c, 8*mib)) // where the race detector does not mind the look
		r := mpi.Irecv(c, buf, 0, 0)
		posted <- true
		<-sent
		err := attempt(func() { look(buf) })
		close(seen)
		sure(err)
		waited(r)
		holds(buf, 1)
	})
}

func arrives(buf []byte) {
	for began := time.Now(); !bytes.Equal(buf, content(1, len(buf))); runtime.Gosched() {
		insist(time.Since(began) < time.Minute, "the data has not arrived")
	}
}

func TestTransferGoesOnWhileBothRanksCompute(t *testing.T) {
	t.Run("shared memory", func(t *testing.T) { whileBothCompute(t, nil, arrives) })
	t.Run("UDP", func(t *testing.T) { whileBothCompute(t, overUDP(t, mpi.Config{}, ctl.Mishaps{}), arrives) })
}

func TestNoProgressLeavesTransfersToCalls(t *testing.T) {
	whileBothCompute(t, &mpi.Config{NoProgress: true}, func(buf []byte) {
		t.Run("meanwhile, with progress", func(t *testing.T) { whileBothCompute(t, nil, arrives) })
		insist(bytes.Count(buf, []byte{0}) == len(buf), "data has arrived")
	})
}

func TestIdleJobBurnsNoProcessor(t *testing.T) {
	used := func() time.Duration {
		var usage syscall.Rusage
		sure(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	duet(t, nil, func(c *mpi.Comm) {
		earnRings(c, 1)
		r := mpi.Irecv(c, []byte{}, 1, 0)
		// Whatever earlier tests have left to the collector ends in time, and a rank that spins never does.
		const period = 200 * time.Millisecond
		for try, burnt := 0, period; burnt > period/20; try++ {
			insist(try < 20, "an idle job used %v of processor time in %v", burnt, period)
			before := used()
			time.Sleep(period)
			burnt = used() - before
		}
		cue(c, 1)
		waited(r)
	}, func(c *mpi.Comm) {
		earnRings(c, 0)
		awaitCue(c, 0)
		sure(mpi.Send(c, []byte{}, 0, 0))
	})
}

func TestSleepingRanksAreWoken(t *testing.T) {
	const rounds = 10
	t.Run("by a ring", func(t *testing.T) {
		play(t, 2, nil, func(c *mpi.Comm) {
			earnRings(c, 1-c.Rank())
			for round := range 2 * rounds {
				if round%2 == c.Rank() {
					letOthersFallAsleep()
					cue(c, 1-c.Rank())
				} else {
					awaitCue(c, 1-c.Rank())
				}
			}
		})
	})
	for name, rings := range map[string]int{"by room in a ring": 0, "by room in the shared queue": mpi.Off} {
		t.Run(name, func(t *testing.T) {
			play(t, 2, &mpi.Config{NoProgress: true, Rings: rings}, func(c *mpi.Comm) {
				earnRings(c, 1-c.Rank())
				for i, buf := 0, make([]byte, 100); i < 500*rounds; i++ {
					if c.Rank() == 0 {
						sure(mpi.Send(c, content(i, 100), 1, 0))
						continue
					}
					if i%500 == 0 {
						letOthersFallAsleep()
					}
					got(mpi.Recv(c, buf, 0, 0))
					holds(buf, i)
				}
			})
		})
	}
	t.Run("by partitions", func(t *testing.T) {
		onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
			buf := []int{0}
			duet(t, cfg, func(c *mpi.Comm) {
				r := got(mpi.PsendInit(c, buf, 1, 1, 0))
				for buf[0] = range rounds {
					if sure(r.Start()); buf[0]%2 == 0 {
						letOthersFallAsleep()
					}
					sure(r.Pready(0))
					waited(r)
				}
			}, func(c *mpi.Comm) {
				in := []int{-1}
				r := got(mpi.PrecvInit(c, in, 1, 0, 0))
				for round := range rounds {
					if round%2 == 1 {
						letOthersFallAsleep()
					}
					sure(r.Start())
					waited(r)
					insist(in[0] == round, "round %d brought %d", round, in[0])
				}
			})
		})
	})
}
