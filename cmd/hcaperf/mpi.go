package main

import (
	"bytes"
	"errors"
	"slices"

	"github.com/softhca/softhca/mpi"
)

// mpiWindow is how many messages mpi_bw has in flight, unless a slowdown makes that take too long.
const mpiWindow = 64

// mpiTest is a test whose processes are the ranks of a launcher.
type mpiTest struct {
	name   string
	figure figure
	unit   int // of which its size must be a multiple
	// prepare returns one round, and what checks its data afterwards.
	prepare func(world *mpi.Comm, size, window int) (round, check func() error, err error)
}

var mpiTests = []mpiTest{
	{"mpi_lat", oneWay, 1, preparePingPong},
	{"mpi_bw", bandwidth, 1, prepareWindow},
	{"mpi_allreduce", roundTrip, 8, prepareAllreduce},
	{"mpi_put", roundTrip, 1, preparePut},
}

func mpiTestNames() (names []string) {
	for _, t := range mpiTests {
		names = append(names, t.name)
	}
	return names
}

func isMPITest(name string) bool { return slices.Contains(mpiTestNames(), name) }

// messageOf returns what a rank sends.
func messageOf(rank, size int) []byte {
	message := make([]byte, size)
	for i := range message {
		message[i] = byte(1 + rank + i + i>>8*7)
	}
	return message
}

var errWrongData = errors.New("the data that arrived is wrong")

func checkFrom(rank int, got []byte, applies bool) func() error {
	return func() error {
		if applies && !bytes.Equal(got, messageOf(rank, len(got))) {
			return errWrongData
		}
		return nil
	}
}

func preparePingPong(world *mpi.Comm, size, _ int) (round, check func() error, err error) {
	rank := world.Rank()
	out, in := messageOf(rank, size), make([]byte, size)
	return func() (err error) {
		if rank == 0 {
			err = mpi.Send(world, out, 1, 0)
		}
		if rank < 2 && err == nil {
			_, err = mpi.Recv(world, in, 1-rank, 0)
		}
		if rank == 1 && err == nil {
			err = mpi.Send(world, out, 0, 0)
		}
		return err
	}, checkFrom(1-rank, in, rank < 2), nil
}

func prepareWindow(world *mpi.Comm, size, window int) (round, check func() error, err error) {
	rank := world.Rank()
	out, in, requests := messageOf(rank, size), make([]byte, size), make([]mpi.Request, window)
	return func() error {
		if rank > 1 {
			return nil
		}
		for i := range requests {
			if rank == 0 {
				requests[i] = mpi.Isend(world, out, 1, 0)
			} else {
				requests[i] = mpi.Irecv(world, in, 0, 0)
			}
		}
		if err := mpi.WaitAll(requests...); err != nil {
			return err
		} else if rank == 1 {
			return mpi.Send(world, out[:0], 0, 1)
		}
		_, err := mpi.Recv(world, in[:0], 1, 1)
		return err
	}, checkFrom(0, in, rank == 1), nil
}

func prepareAllreduce(world *mpi.Comm, size, _ int) (round, check func() error, err error) {
	out, in := make([]float64, size/8), make([]float64, size/8)
	for i := range out {
		out[i] = float64(i + world.Rank())
	}
	return func() error { return mpi.Allreduce(world, out, in, mpi.Sum[float64]()) }, func() error {
		for i, n := 0, world.Size(); i < len(in); i++ {
			if in[i] != float64(i*n+n*(n-1)/2) {
				return errWrongData
			}
		}
		return nil
	}, nil
}

// preparePut has rank 0 put and flush, and the others do nothing.
func preparePut(world *mpi.Comm, size, _ int) (round, check func() error, err error) {
	win, err := mpi.WinAllocate[byte](world, size)
	if err != nil {
		return nil, nil, err
	}
	rank, out := world.Rank(), messageOf(0, size)
	return func() error {
			if rank != 0 {
				return nil
			}
			if err := win.Put(out, 1, 0); err != nil {
				return err
			}
			return win.Flush(1)
		}, func() error {
			err := errors.Join(win.UnlockAll(), mpi.Barrier(world))
			if err == nil {
				err = checkFrom(0, win.Local(), rank == 1)()
			}
			return errors.Join(err, win.Free())
		}, win.LockAll(mpi.NoCheck)
}
