//go:build linux

package mpi_test

import (
	"bytes"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/mpi"
)

const errInvalid = syscall.EINVAL

func TestMessagesThatDoNotFitTheirReceives(t *testing.T) {
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		play(t, 2, cfg, func(c *mpi.Comm) {
			other := 1 - c.Rank()
			// deliver sends the other rank bytes, before or after it has started a receive.
			deliver := func(size int, early bool, start func() mpi.Request) (mpi.Status, error) {
				var r mpi.Request
				if !early {
					r = start()
				}
				sure(mpi.Barrier(c))
				send := mpi.Isend(c, content(size, size), other, 4)
				if early {
					got(mpi.Probe[byte](c, other, 4))
					r = start()
				}
				waited(send)
				return r.Wait(t.Context())
			}
			for _, size := range []int{16, 12 * kib, 400 * kib} {
				for _, early := range []bool{false, true} {
					for _, room := range []int{0, 5, size - 1} {
						buf := make([]byte, size)
						s, err := deliver(size, early, func() mpi.Request { return mpi.Irecv(c, buf[:room], other, 4) })
						failsWith(err, mpi.ErrTruncate, "tag 4", "longer buffer")
						isStatus(s, other, 4, room)
						holds(buf[:room], size)
						insist(bytes.Count(buf[room:], []byte{0}) == size-room, "it wrote beyond the receive")
					}
					_, err := deliver(size, early, func() mpi.Request { return mpi.Irecv(c, make([]float64, size), other, 4) })
					failsWith(err, mpi.ErrType, "uint8", "float64")
				}
			}
		})
	})
}

func TestWhichElementTypesMatch(t *testing.T) {
	type (
		celsius float64
		ab      struct {
			A int32
			B float32
		}
		ba struct {
			B float32
			A int32
		}
	)
	play(t, 1, nil, func(c *mpi.Comm) {
		got(mpi.Sendrecv(c, []celsius{1, 2}, 0, 0, make([][2]float64, 1), 0, 0))
		got(mpi.Sendrecv(c, []int{}, 0, 0, make([]bool, 1), 0, 0))
		failsWith(errorOf(mpi.Sendrecv(c, []float64{1, 2, 3}, 0, 0, make([][2]float64, 2), 0, 0)), mpi.ErrType)
		failsWith(errorOf(mpi.Sendrecv(c, []int64{1}, 0, 0, make([]uint64, 1), 0, 0)), mpi.ErrType)
		failsWith(errorOf(mpi.Sendrecv(c, make([]ab, 1), 0, 0, make([]ba, 1), 0, 0)), mpi.ErrType, "struct")
	})
}

func TestReadySendWithNoReceive(t *testing.T) {
	for _, size := range []int{0, 8, mib} {
		duet(t, nil, func(c *mpi.Comm) {
			sure(mpi.Rsend(c, content(0, size), 1, 3))
			sure(mpi.Send(c, content(1, size), 1, 3))
		}, func(c *mpi.Comm) {
			buf := make([]byte, size)
			got(mpi.Probe[byte](c, 0, 3))
			failsWith(errorOf(mpi.Recv(c, buf, 0, 3)), mpi.ErrNotReady, "from rank 0 with tag 3")
			got(mpi.Recv(c, buf, 0, 3))
			holds(buf, 1)
		})
	}
	err := outcomeOf(t, 2, nil, func(c *mpi.Comm) { sure(mpi.Rsend(c, []byte{1}, 1-c.Rank(), 3)) })
	outside(t, func() { failsWith(err, mpi.ErrNotReady) })
}

func TestBadArgumentsChangeNothing(t *testing.T) {
	worlds := make(chan mpi.Request, 1)
	duet(t, nil, func(c *mpi.Comm) {
		buf, freed := make([]byte, 4), got(c.Dup())
		sure(freed.Free())
		for words, err := range map[string]error{
			"destination is 2":  mpi.Send(c, buf, 2, 0),
			"destination is -1": mpi.Ssend(c, buf, mpi.AnySource, 0),
			"source is -7":      errorOf(mpi.Recv(c, buf, -7, 0)),
			"source is 2":       errorOf(mpi.Sendrecv(c, buf, 1, 0, buf, 2, 0)),
			"source is 3":       errorOf(mpi.Probe[byte](c, 3, 0)),
			"tag is -1":         mpi.WaitAll(mpi.Isend(c, buf, 1, mpi.AnyTag)),
			"tag is -2":         errorOf(mpi.RecvInit(c, buf, 1, -2)),
			"tag is 2147483648": mpi.Send(c, buf, 1, mpi.MaxTag+1),
			"*int holds":        mpi.Send(c, []*int{nil}, 1, 0),
			"string holds":      errorOf(mpi.Recv(c, make([]struct{ names [2]string }, 1), 1, 0)),
			"[]uint8 holds":     mpi.Send(c, [][]byte{buf}, 1, 0),
			"hold nothing":      mpi.Send(c, []struct{}{{}}, 1, 0),
			"reaches element 4": mpi.Send(c, buf, 1, 0, mpi.Vector(3, 1, 2)),
			"negative":          mpi.Send(c, buf, 1, 0, mpi.Vector(2, 1, -1)),
			"one datatype":      mpi.Send(c, buf, 1, 0, nil, nil),
			"freed":             mpi.Send(freed, buf, 1, 0),
			"persistent":        mpi.Isend(c, buf, mpi.ProcNull, 0).Start(),
			"different ranks":   mpi.WaitAll(<-worlds, mpi.Isend(c, buf, mpi.ProcNull, 0)),
		} {
			failsWith(err, errInvalid, words)
		}
		cue(c, 1)
	}, func(c *mpi.Comm) {
		got(c.Dup())
		worlds <- mpi.Isend(c, []byte{}, mpi.ProcNull, 0)
		isStatus(got(mpi.Recv(c, make([]byte, 4), 0, mpi.AnyTag)), 0, cueTag, 0)
	})
	for _, ranks := range []int{-1, 0, 2049} {
		outside(t, func() { failsWith(outcomeOf(t, ranks, nil, func(*mpi.Comm) {}), errInvalid, "1 to 2048") })
	}
	outside(t, func() { failsWith(mpi.Run(t.Context(), 1, nil, nil), errInvalid, "needs a function") })
}

func TestNilHandlesCanBeFreed(t *testing.T) {
	outside(t, func() {
		sure(errors.Join((*mpi.Comm)(nil).Free(), (*mpi.Win[int])(nil).Free(), (*mpi.File)(nil).Close()))
	})
}

func TestSettingsFromTheEnvironment(t *testing.T) {
	for _, test := range []struct {
		variable, value string
		cfg             mpi.Config
		size            int
		want            string
	}{
		{"HCAMPI_EAGER_LIMIT", " 64 KiB\t", mpi.Config{}, 64 * kib, "eager"},
		{"HCAMPI_EAGER_LIMIT", "1kib", mpi.Config{}, kib + 1, "rendezvous"},
		{"HCAMPI_EAGER_LIMIT", " Off ", mpi.Config{}, 0, "rendezvous"},
		{"HCAMPI_EAGER_LIMIT", "0", mpi.Config{}, 0, "rendezvous"},
		{"HCAMPI_EAGER_LIMIT", "off", mpi.Config{EagerLimit: 8}, 8, "eager"},
		{"HCAMPI_EAGER_LIMIT", " ", mpi.Config{}, 16 * kib, "eager"},
		{"HCAMPI_EAGER_LIMIT", "9EB", mpi.Config{}, mib, "eager"},
		{"HCAMPI_INLINE_LIMIT", "OFF", mpi.Config{}, 1, "eager by ring\n"},
		{"HCAMPI_RINGS", "0", mpi.Config{}, 1, "eager by send"},
		{"HCAMPI_PROGRESS", " fAlse ", mpi.Config{}, 1, "eager"},
		{"HCAMPI_DEADLOCK_CHECK", "On", mpi.Config{}, 1, "eager"},
	} {
		t.Run(test.variable+"="+test.value, func(t *testing.T) {
			t.Setenv(test.variable, test.value)
			var trace bytes.Buffer
			test.cfg.Trace = &trace
			play(t, 1, &test.cfg, func(c *mpi.Comm) {
				earnRings(c, 0)
				got(mpi.SendrecvReplace(c, make([]byte, test.size), 0, 1, 0, 1))
			})
			if !strings.Contains(trace.String(), "to rank 0 with tag 1: "+test.want) {
				t.Errorf("want %q in:\n%s", test.want, &trace)
			}
		})
	}
	for variable, value := range map[string]string{
		"HCAMPI_EAGER_LIMIT": "Lots", "HCAMPI_REMOTE_EAGER_LIMIT": "-5", "HCAMPI_CACHE_LIMIT": "1 2", "HCAMPI_RINGS": "on", "HCAMPI_PROGRESS": "2", "HCAMPI_TRACE": "Maybe",
	} {
		t.Run(variable+"="+value, func(t *testing.T) {
			t.Setenv(variable, value)
			outside(t, func() { failsWith(outcomeOf(t, 1, nil, func(*mpi.Comm) {}), errInvalid, variable, value) })
		})
	}
}

func TestErrorsThatNobodyWaitsFor(t *testing.T) {
	buf := func() []byte { return make([]byte, 4) }
	for name, test := range map[string]struct {
		first, second func(c *mpi.Comm)
		kind          error
		words         string
	}{
		"refused":    {func(c *mpi.Comm) { mpi.Isend(c, buf(), 7, 0) }, func(c *mpi.Comm) { awaitCue(c, 0) }, errInvalid, "destination is 7"},
		"collective": {func(c *mpi.Comm) { mpi.Ibcast(c, buf(), 7) }, func(*mpi.Comm) {}, errInvalid, "root is 7"},
		"truncated": {
			func(c *mpi.Comm) { mpi.Irecv(c, buf()[:1], 1, 0); cue(c, 1) },
			func(c *mpi.Comm) { awaitCue(c, 0); sure(mpi.Send(c, buf(), 0, 0)) }, mpi.ErrTruncate, "truncated",
		},
		"persistent": {
			func(c *mpi.Comm) { sure(got(mpi.RecvInit(c, buf()[:1], 1, 0)).Start()) },
			func(c *mpi.Comm) { sure(mpi.Send(c, buf(), 0, 0)) }, mpi.ErrTruncate, "truncated",
		},
		"after many that were heard": {func(c *mpi.Comm) {
			for range 200 {
				failsWith(mpi.WaitAll(mpi.Isend(c, buf(), 8, 0)), errInvalid)
			}
			mpi.Isend(c, buf(), 9, 0).Free()
			mpi.Isend(c, buf(), 7, 0)
		}, func(*mpi.Comm) {}, errInvalid, "destination is 7"},
		"behind a deadlock": {
			func(c *mpi.Comm) { mpi.Isend(c, buf(), 1, -5); awaitCue(c, 1) },
			func(c *mpi.Comm) { awaitCue(c, 0) }, mpi.ErrDeadlock, "tag is -5",
		},
	} {
		t.Run(name, func(t *testing.T) {
			err := outcomeOf(t, 2, nil, func(c *mpi.Comm) { [...]func(*mpi.Comm){test.first, test.second}[c.Rank()](c) })
			outside(t, func() {
				failsWith(err, test.kind, "rank 0: a request has failed, and was never waited for", test.words)
			})
		})
	}
}
