//go:build linux

package mpi_test

import (
	"bytes"
	"math/bits"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"weak"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestUnexpectedMessagesTakeBoundedMemory(t *testing.T) {
	const count, size = 4000, 8 * kib
	var trace bytes.Buffer
	data := content(0, size)
	duet(t, &mpi.Config{Trace: &trace}, func(c *mpi.Comm) {
		awaitCue(c, 1)
		var sends []mpi.Request
		for tag := range count {
			sends = append(sends, mpi.Isend(c, data, 1, tag))
		}
		cue(c, 1)
		sure(mpi.WaitAll(sends...))
		awaitCue(c, 1)
		sure(mpi.Send(c, data, 1, count))
	}, func(c *mpi.Comm) {
		before := liveHeap()
		cue(c, 0)
		awaitCue(c, 0)
		grown := liveHeap() - before
		insist(grown < count*size/4, "%d B of unexpected messages take %d B", count*size, grown)
		buf := make([]byte, size)
		for tag := range count {
			isStatus(got(mpi.Recv(c, buf, 0, mpi.AnyTag)), 0, tag, size)
		}
		cue(c, 0)
		got(mpi.Recv(c, buf, 0, count))
	})
	if eager := strings.Count(trace.String(), ": eager, unexpected"); eager < 100 || eager > 140 {
		t.Errorf("%d messages were eager and unexpected; want about 1 MiB of them", eager)
	}
	if !strings.Contains(trace.String(), "to rank 1 with tag 4000: eager") {
		t.Error("the sender did not get its credit back")
	}
}

func TestCacheIsBounded(t *testing.T) {
	const size = 64 * kib
	for name, test := range map[string]struct{ limit, buffers, misses, kept int }{
		"all fit":   {0, 8, 8, 8},
		"three fit": {3 * size, 8, 16, 3},
		"off":       {mpi.Off, 8, 16, 0},
		"very many": {0, 200, 400, 128},
	} {
		t.Run(name, func(t *testing.T) {
			var trace bytes.Buffer
			duet(t, &mpi.Config{CacheLimit: test.limit, Rings: mpi.Off, Trace: &trace}, func(c *mpi.Comm) {
				buffers, pointers := make([]*[size]byte, test.buffers), make([]weak.Pointer[[size]byte], test.buffers)
				for i := range buffers {
					buffers[i] = new([size]byte)
					pointers[i] = weak.Make(buffers[i])
				}
				for i := range 2 * test.buffers {
					sure(mpi.Send(c, buffers[i%test.buffers][:], 1, 0))
				}
				clear(buffers)
				runtime.GC()
				runtime.GC()
				kept := 0
				for _, p := range pointers {
					if p.Value() != nil {
						kept++
					}
				}
				insist(kept == test.kept, "%d buffers are kept alive; want %d", kept, test.kept)
			}, func(c *mpi.Comm) {
				for i, buf := 0, make([]byte, size); i < 2*test.buffers; i++ {
					got(mpi.Recv(c, buf, 0, 0))
				}
			})
			outside(t, func() {
				hits, misses := tally(&trace, 0, "cache hits"), tally(&trace, 0, "misses")
				insist(misses == test.misses && hits == 2*test.buffers-misses, "%d hits and %d misses", hits, misses)
			})
		})
	}
}

func TestBufferTooLongForTheCacheEvictsNothing(t *testing.T) {
	var trace bytes.Buffer
	short, long := make([]byte, 64*kib), make([]byte, 2*mib)
	duet(t, &mpi.Config{CacheLimit: mib, Trace: &trace}, func(c *mpi.Comm) {
		for _, buf := range [][]byte{short, long, short} {
			sure(mpi.Send(c, buf, 1, 0))
		}
	}, func(c *mpi.Comm) {
		for range 3 {
			got(mpi.Recv(c, make([]byte, 2*mib), 0, 0))
		}
	})
	outside(t, func() { insist(tally(&trace, 0, "cache hits") == 1, "%s", &trace) })
}

func TestIdleRegistrationsGiveWayUnderMemlock(t *testing.T) {
	const size, limit = 128 * kib, 4 * mib
	cfg := &mpi.Config{Devices: []*verbs.Device{verbstest.New(t, &hca.Config{Memlock: limit}).Open("")}}
	play(t, 1, cfg, func(c *mpi.Comm) {
		for _, need := range []func() error{
			func() error { return mpi.Free(c, got(mpi.Alloc[byte](c, limit/2))) },
			func() error { return got(mpi.WinAllocate[byte](c, limit/2)).Free() },
			func() error { return got(mpi.WinCreate(c, make([]byte, limit/2))).Free() },
		} {
			for sent, free := 0, limit*5/8; sent < free; sent += 2 * size {
				got(mpi.Sendrecv(c, make([]byte, size), 0, 0, make([]byte, size), 0, 0))
			}
			sure(need())
		}
	})
}

// limited gives each of two ranks a host of its own, with a memlock limit.
func limited(t *testing.T, limit uint64) *mpi.Config {
	var cfg mpi.Config
	for range 2 {
		cfg.Devices = append(cfg.Devices, verbstest.NewRoCE(t, &hca.Config{Memlock: limit}).Open(""))
	}
	return &cfg
}

func TestPacketsWaitForEachOtherUnderMemlock(t *testing.T) {
	const count, size = 500, 512
	duet(t, limited(t, mib), func(c *mpi.Comm) {
		var sends []mpi.Request
		for i := range count {
			sends = append(sends, mpi.Isend(c, content(i, size), 1, 0))
		}
		sure(mpi.WaitAll(sends...))
	}, func(c *mpi.Comm) {
		for i, buf := 0, make([]byte, size); i < count; i++ {
			got(mpi.Recv(c, buf, 0, 0))
			holds(buf, i)
		}
	})
}

func TestRanksTalkWithTheMemlockLimitFull(t *testing.T) {
	play(t, 2, limited(t, mib), func(c *mpi.Comm) {
		for size := mib; size > 0; {
			if _, err := mpi.Alloc[byte](c, size); err != nil {
				size /= 2
			}
		}
		for _, size := range []int{8, 4 * kib, mib} {
			buf, other := make([]byte, size), 1-c.Rank()
			got(mpi.Sendrecv(c, content(c.Rank(), size), other, 0, buf, other, 0))
			holds(buf, other)
		}
	})
}

func TestCompleteRequestsCanBeCollectedAfterTheEnd(t *testing.T) {
	var requests [2][]mpi.Request
	play(t, 2, nil, func(c *mpi.Comm) {
		for range 70 { // with two buffers each, more than the cache keeps
			r := mpi.Iallreduce(c, make([]int, 5000), make([]int, 5000), mpi.Sum[int]())
			for complete := false; !complete; {
				var err error
				_, complete, err = r.GetStatus()
				sure(err)
			}
			requests[c.Rank()] = append(requests[c.Rank()], r)
		}
	})
	rig.Check(t, mpi.WaitAll(requests[0]...))
}

func TestCacheForgetsMemoryThatIsUnmapped(t *testing.T) {
	device := verbstest.New(t, rig.HostConfig()).Open("")
	play(t, 2, &mpi.Config{Devices: []*verbs.Device{device}}, func(c *mpi.Comm) {
		pd := got(device.AllocPD())
		defer pd.Close()
		for seed := range 10 {
			mr := got(pd.AllocMR(mib, verbs.AccessLocalWrite))
			if c.Rank() == 0 {
				copy(mr.Bytes(), content(seed, mib))
				sure(mpi.Send(c, mr.Bytes(), 1, 0))
			} else {
				got(mpi.Recv(c, mr.Bytes(), 0, 0))
				holds(mr.Bytes(), seed)
			}
			sure(mr.Close())
		}
	})
}

func TestAllocAndFree(t *testing.T) {
	var trace bytes.Buffer
	play(t, 2, &mpi.Config{Trace: &trace, CacheLimit: mpi.Off}, func(c *mpi.Comm) {
		other := 1 - c.Rank()
		for round := range 3 {
			memory := got(mpi.Alloc[byte](c, 2*mib))
			insist(bytes.Count(memory, []byte{0}) == 2*mib, "it is not zeroed")
			copy(memory, content(round+c.Rank(), mib))
			got(mpi.Sendrecv(c, memory[:mib], other, 0, memory[mib:], other, 0))
			holds(memory[mib:], round+other)

			for _, r := range []mpi.Request{
				got(mpi.SendInit(c, memory, other, 0)), mpi.Irecv(c, memory[5:6], other, 1), mpi.Irecv(c, memory[5:9], mpi.AnySource, 1, mpi.Vector(2, 1, 2)), mpi.Issend(c, memory[:1], other, 2),
			} {
				failsWith(mpi.Free(c, memory), errInvalid, "in use")
				sure(r.Cancel())
				waited(r)
				r.Free()
			}
			failsWith(mpi.Free(c, memory[1:]), errInvalid)
			sure(mpi.Free(c, memory))
			failsWith(mpi.Free(c, memory), errInvalid, "freed")
		}
		sure(mpi.Free(c, got(mpi.Alloc[float64](c, 0))))
		failsWith(errorOf(mpi.Alloc[int](c, -1)), errInvalid)
		failsWith(errorOf(mpi.Alloc[int](c, 1<<61)), errInvalid)
		failsWith(errorOf(mpi.Alloc[*int](c, 1)), errInvalid, "pointer")
	})
	outside(t, func() { insist(tally(&trace, 0, "misses") == 0, "%s", &trace) })
}

func TestSteadyTrafficAllocatesNothing(t *testing.T) {
	if rig.Strict() {
		t.Skip("each post is a call to the daemon")
	}
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector moves the buffers of system calls to the heap")
	}
	const runs = 200
	play(t, 2, nil, func(c *mpi.Comm) {
		other := 1 - c.Rank()
		earnRings(c, other)
		// The count is the whole process's, so it covers both ranks.
		measure := func(what string, size int, round func()) {
			for range 50 {
				round()
			}
			if c.Rank() == 0 {
				n := testing.AllocsPerRun(runs, round)
				insist(n == 0, "%s of %d elements allocates %v times", what, size, n)
				return
			}
			for range runs + 1 {
				round()
			}
		}
		for _, size := range []int{1, 1000, 32 * kib} {
			out, in := make([]float64, size), make([]float64, size+1)
			measure("Send and Recv", size, func() {
				if c.Rank() == 0 {
					sure(mpi.Send(c, out, other, 0))
				}
				if got(mpi.Recv(c, in, other, 0)); c.Rank() == 1 {
					sure(mpi.Ssend(c, out, other, 0))
				}
			})
			measure("a window of Isend and Irecv", size, func() {
				var requests [64]mpi.Request
				for i := range 32 {
					requests[i] = mpi.Irecv(c, in, other, 0)
				}
				for i := range 32 {
					requests[32+i] = mpi.Isend(c, out, other, 0)
				}
				sure(mpi.WaitAll(requests[:]...))
			})
			measure("SendrecvReplace", size, func() { got(mpi.SendrecvReplace(c, out, other, 0, other, 0)) })
			send, receive := got(mpi.SendInit(c, out, other, 0)), got(mpi.RecvInit(c, in, other, 0))
			measure("a persistent request", size, func() {
				sure(mpi.StartAll(receive, send))
				sure(mpi.WaitAll(receive, send))
			})
			send, receive = got(mpi.PsendInit(c, out, 1, other, 0)), got(mpi.PrecvInit(c, in[:size], 1, other, 0))
			measure("a partitioned request", size, func() {
				sure(mpi.StartAll(receive, send))
				sure(send.Pready(0))
				sure(mpi.WaitAll(receive, send))
			})
		}
	})
}

func TestHundredsOfRanksConnectOnlyToTheirPartners(t *testing.T) {
	ranks := 512
	if testing.Short() {
		ranks = 64
	}
	var trace bytes.Buffer
	play(t, ranks, &mpi.Config{Trace: &trace}, func(c *mpi.Comm) {
		sum := []int{c.Rank()}
		sure(mpi.Allreduce(c, sum, sum, mpi.Sum[int]()))
		insist(sum[0] == ranks*(ranks-1)/2, "the sum is %d", sum[0])
	})
	outside(t, func() {
		// The allreduce has a partner in each round, and the barrier at the end up to two.
		for rank, most := 0, 3*bits.Len(uint(ranks-1)); rank < ranks; rank += 7 {
			n := tally(&trace, rank, "connections")
			insist(n > 0 && n <= most, "rank %d has %d connections; want at most %d", rank, n, most)
		}
	})
}
