//go:build linux

package mpi_test

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/softhca/softhca/mpi"
)

func TestPersistentRequestsInEveryMode(t *testing.T) {
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		play(t, 2, cfg, func(c *mpi.Comm) {
			other := 1 - c.Rank()
			sure(c.BufferAttach(mib))
			for _, mode := range sendModes {
				for _, size := range []int{0, 8, 9 * kib, 200 * kib} {
					out, in := make([]byte, size), make([]byte, size)
					send, receive := got(mode.persistent(c, out, other, 1)), got(mpi.RecvInit(c, in, mpi.AnySource, 1))
					isStatus(waited(receive), mpi.AnySource, mpi.AnyTag, 0)
					sure(receive.Start())
					failsWith(mpi.StartAll(send, receive), errInvalid)
					sure(receive.Cancel())
					insist(waited(receive).Cancelled, "it was not cancelled")
					for round := range 5 {
						copy(out, content(2*round+c.Rank(), size))
						sure(receive.Start())
						sure(mpi.Barrier(c))
						sure(send.Start())
						sure(mpi.WaitAll(send))
						isStatus(waited(receive), other, 1, size)
						holds(in, 2*round+other)
					}
					send.Free()
					receive.Free()
				}
			}
		})
	})
}

func TestPersistentRequestRegistersOnce(t *testing.T) {
	for name, datatype := range map[string]*mpi.Datatype{"dense": nil, "strided": mpi.Vector(100, kib, 2*kib)} {
		t.Run(name, func(t *testing.T) {
			var trace bytes.Buffer
			play(t, 2, &mpi.Config{CacheLimit: mpi.Off, Trace: &trace}, func(c *mpi.Comm) {
				buf := make([]byte, 200*kib)
				prepare := mpi.SendInit[byte]
				if c.Rank() == 1 {
					prepare = mpi.RecvInit[byte]
				}
				r := got(prepare(c, buf, 1-c.Rank(), 0, datatype))
				for round := range 20 {
					if c.Rank() == 0 {
						copy(buf, content(round, kib))
					}
					sure(r.Start())
					waited(r)
					holds(buf[:kib], round)
				}
			})
			outside(t, func() {
				for rank := range 2 {
					insist(tally(&trace, rank, "misses") == 1, "rank %d registered %d times", rank, tally(&trace, rank, "misses"))
				}
			})
		})
	}
}

// streamPartitions sends rounds of partitions, in a random order, from rank 0 to the last.
func streamPartitions(c *mpi.Comm, size, sent, received, rounds int) {
	var send, receive mpi.Request
	out, in, last := make([]byte, size), make([]byte, size), c.Size()-1
	if c.Rank() == 0 {
		send = got(mpi.PsendInit(c, out, sent, last, 7))
	}
	if c.Rank() == last {
		receive = got(mpi.PrecvInit(c, in, received, 0, 7))
	}
	defer send.Free()
	defer receive.Free()
	random := rand.New(rand.NewPCG(1, 2))
	for round := range rounds {
		want := content(round, size)
		sure(mpi.StartAll(send, receive))
		if clear(out); send != (mpi.Request{}) {
			for _, i := range random.Perm(sent) {
				copy(out[i*size/sent:(i+1)*size/sent], want[i*size/sent:])
				sure(send.Pready(i))
			}
		}
		if receive != (mpi.Request{}) {
			i := random.IntN(received)
			for !got(receive.Parrived(i)) {
			}
			from, to := i*size/received, (i+1)*size/received
			insist(bytes.Equal(in[from:to], want[from:to]), "partition %d has arrived, and is wrong", i)
			waited(receive)
			holds(in, round)
		}
		waited(send)
	}
}

func TestPartitionsNeedNotBeEqual(t *testing.T) {
	shapes := func(c *mpi.Comm) {
		for _, s := range [][4]int{{0, 2, 3, 3}, {1, 1, 1, 300}, {6000, 4, 6, 20}, {6000, 1, 1000, 3}, {6000, 2000, 3, 3}, {6 * mib, 2, 3, 2}} {
			streamPartitions(c, s[0], s[1], s[2], s[3])
		}
	}
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) { play(t, 2, cfg, shapes) })
	t.Run("self", func(t *testing.T) { play(t, 1, nil, shapes) })
}

func TestPartitionedRequestMatchesAndRegistersOnce(t *testing.T) {
	var trace bytes.Buffer
	play(t, 2, &mpi.Config{CacheLimit: mpi.Off, Trace: &trace}, func(c *mpi.Comm) { streamPartitions(c, 64*kib, 4, 2, 50) })
	outside(t, func() {
		insist(strings.Count(trace.String(), "with tag 7") == 4, "want a send and a receive at each end:\n%s", &trace)
		insist(tally(&trace, 0, "misses") == 1 && tally(&trace, 1, "misses") == 1, "want one registration at each end:\n%s", &trace)
	})
}

func TestPartitionArrivesBeforeTheRestIsReady(t *testing.T) {
	duet(t, nil, func(c *mpi.Comm) {
		r := got(mpi.PsendInit(c, []int{1, 2}, 2, 1, 0))
		sure(r.Start())
		sure(r.Pready(1))
		awaitCue(c, 1)
		sure(r.Pready(0))
		waited(r)
	}, func(c *mpi.Comm) {
		buf := make([]int, 2)
		r := got(mpi.PrecvInit(c, buf, 2, 0, 0))
		insist(got(r.Parrived(0)), "the standard has all partitions of an inactive request arrived")
		sure(r.Start())
		for !got(r.Parrived(1)) {
		}
		insist(buf[1] == 2 && !got(r.Parrived(0)) && !got(mpi.TestAll(r)), "the buffer is %v", buf)
		cue(c, 0)
		waited(r)
	})
}

func TestMisusedPartitions(t *testing.T) {
	play(t, 1, nil, func(c *mpi.Comm) {
		buf := make([]int32, 6)
		failsWith(errorOf(mpi.PsendInit(c, buf, 4, 0, 0)), errInvalid, "equal partitions")
		failsWith(errorOf(mpi.PsendInit(c, buf, 0, 0, 0)), errInvalid)
		failsWith(errorOf(mpi.PrecvInit(c, buf, 1, mpi.AnySource, 0)), errInvalid, "source")
		failsWith(errorOf(mpi.PrecvInit(c, buf, 1, 1, 0)), errInvalid, "source")
		failsWith(errorOf(mpi.PrecvInit(c, buf, 1, 0, mpi.AnyTag)), errInvalid, "tag")

		send, receive := got(mpi.PsendInit(c, buf, 3, 0, 0)), got(mpi.PrecvInit(c, make([]int32, 6), 2, 0, 0))
		failsWith(send.Pready(0), errInvalid, "started")
		sure(mpi.StartAll(send, receive))
		failsWith(receive.Pready(0), errInvalid)
		failsWith(errorOf(send.Parrived(0)), errInvalid)
		failsWith(errorOf(receive.Parrived(2)), errInvalid)
		failsWith(send.Cancel(), errInvalid)
		failsWith(send.Pready(0, 3), errInvalid, "partition is 3")
		failsWith(send.Pready(1, 1), errInvalid, "already")
		sure(send.Pready(0, 1, 2)) // the calls that failed marked none
		sure(mpi.WaitAll(send, receive))

		for kind, other := range map[error]func() (mpi.Request, error){
			mpi.ErrTruncate: func() (mpi.Request, error) { return mpi.PrecvInit(c, make([]int32, 5), 1, 0, 0) },
			mpi.ErrType:     func() (mpi.Request, error) { return mpi.PrecvInit(c, make([]float32, 6), 1, 0, 0) },
		} {
			send, receive = got(mpi.PsendInit(c, buf, 3, 0, 0)), got(other())
			sure(mpi.StartAll(send, receive))
			failsWith(mpi.WaitAll(send), kind)
			failsWith(mpi.WaitAll(receive), kind)
		}

		send, receive = got(mpi.PsendInit(c, buf, 3, mpi.ProcNull, 0)), got(mpi.PrecvInit(c, buf, 2, mpi.ProcNull, 0))
		sure(mpi.StartAll(send, receive))
		sure(send.Pready(0, 1, 2))
		insist(got(receive.Parrived(1)), "a partition from ProcNull has not arrived")
		sure(mpi.WaitAll(send, receive))
	})
}
