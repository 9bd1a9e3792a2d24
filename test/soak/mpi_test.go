//go:build linux

package soak

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
)

// mpiMost is well past the eager limits.
const mpiMost = 256 << 10

type rank struct {
	*client
	world       *mpi.Comm
	left, right int
	out, in     []byte
}

func runRank(c *client) {
	fmt.Printf(rankLine, os.Getpid())
	c.end = must(strconv.Atoi(os.Getenv("PMI_RANK")))
	ctx := context.Background()
	device := must(verbs.Open(ctx, "", &verbs.Config{Socket: c.sockets[c.end%2]}))
	world := must(mpi.Init(ctx, &mpi.Config{Devices: []*verbs.Device{device}}))
	r := &rank{
		client: c, world: world, left: (c.end + mpiRanks - 1) % mpiRanks, right: (c.end + 1) % mpiRanks,
		out: make([]byte, mpiMost), in: make([]byte, mpiMost),
	}
	var window *mpi.Win[byte]
	if c.seed&1 == 0 {
		window = must(mpi.WinAllocate[byte](world, mpiMost))
	} else {
		window = must(mpi.WinCreate(world, make([]byte, mpiMost)))
	}
	counters := must(mpi.WinAllocate[uint64](world, mpiRanks))
	for round := uint64(0); ; round++ {
		r.pointToPoint(round)
		r.collectives(round)
		r.putAndGet(round, window)
		r.fetchAndAdd(round, counters)
		c.endRound()
	}
}

// pointToPoint sends several messages with one tag, which must keep their order whatever their protocols.
func (r *rank) pointToPoint(round uint64) {
	const burst, most = 4, mpiMost / 2
	var sends [burst]mpi.Request
	for i := range sends {
		data := r.fill(message{"send", r.end, round*burst + uint64(i)}, make([]byte, most))
		sends[i] = mpi.Isend(r.world, data, r.right, 0)
	}
	for i := range uint64(burst) {
		status := must(mpi.Recv(r.world, r.in, mpi.AnySource, 0))
		r.verify(message{"send", r.left, round*burst + i}, r.in[:status.Count], most)
	}
	check(mpi.WaitAll(sends[:]...))
}

func (r *rank) collectives(round uint64) {
	m := message{"bcast", int(round % mpiRanks), round}
	data := r.in[:r.size(m, mpiMost)]
	if m.from == r.end {
		r.fill(m, r.in)
	}
	check(mpi.Bcast(r.world, data, m.from))
	r.verify(m, data, mpiMost)

	n := r.size(message{"allreduce", 0, round}, mpiMost/8)
	terms, sums := make([]uint64, n), make([]uint64, n)
	for i := range terms {
		terms[i] = (round + uint64(i)) << r.end
	}
	check(mpi.Allreduce(r.world, terms, sums, mpi.Sum[uint64]()))
	for i, sum := range sums {
		if sum != (round+uint64(i))*(1<<mpiRanks-1) {
			wrong("sum %d of round %d is %d", i, round, sum)
		}
	}
	r.count(8 * n)
}

func (r *rank) putAndGet(round uint64, window *mpi.Win[byte]) {
	own, lefts := message{"put", r.end, round}, message{"put", r.left, round}
	data := r.fill(own, r.out)
	check(window.Fence(0))
	check(window.Put(data, r.right, 0))
	check(window.Fence(0))
	r.verify(lefts, window.Local()[:r.size(lefts, mpiMost)], mpiMost)
	check(window.Get(r.in[:len(data)], r.right, 0))
	check(window.Fence(0))
	r.verify(own, r.in[:len(data)], mpiMost)
}

// fetchAndAdd contends for rank 0's lock, under which each rank has a counter.
func (r *rank) fetchAndAdd(round uint64, counters *mpi.Win[uint64]) {
	check(counters.Lock(mpi.Exclusive, 0, 0))
	old := must(counters.FetchAndOp(1, 0, r.end, mpi.Sum[uint64]()))
	check(counters.Unlock(0))
	if old != round {
		wrong("the counter is %d in round %d", old, round)
	}
	r.count(8)
}
