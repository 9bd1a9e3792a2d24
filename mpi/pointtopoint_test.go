//go:build linux

package mpi_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func sizesAroundThresholds() []int {
	sizes := []int{0, 1, 8}
	for _, threshold := range []int{32, 232, 256, 8 * kib, 16 * kib, 64 * kib, 128 * kib, mib} {
		sizes = append(sizes, threshold-1, threshold, threshold+1)
	}
	if testing.Short() {
		return sizes[:len(sizes)-2]
	}
	return append(sizes, 5*mib+3)
}

type sendMode struct {
	name        string
	blocking    func(*mpi.Comm, []byte, int, int, ...*mpi.Datatype) error
	nonblocking func(*mpi.Comm, []byte, int, int, ...*mpi.Datatype) mpi.Request
	persistent  func(*mpi.Comm, []byte, int, int, ...*mpi.Datatype) (mpi.Request, error)
}

var sendModes = []sendMode{
	{"standard", mpi.Send[byte], mpi.Isend[byte], mpi.SendInit[byte]},
	{"synchronous", mpi.Ssend[byte], mpi.Issend[byte], mpi.SsendInit[byte]},
	{"buffered", mpi.Bsend[byte], mpi.Ibsend[byte], mpi.BsendInit[byte]},
	{"ready", mpi.Rsend[byte], mpi.Irsend[byte], mpi.RsendInit[byte]},
}

// sendEveryWay sends in each mode and of each size: blocking to a posted receive, and then not blocking, ahead of the receive.
func sendEveryWay(c *mpi.Comm) {
	sure(c.BufferAttach(16 * mib))
	space, seed := make([]byte, 6*mib), 0
	for _, size := range sizesAroundThresholds() {
		for _, mode := range sendModes {
			for _, blocking := range []bool{true, false} {
				seed++
				buf, posted := space[:size+3], blocking || mode.name == "ready"
				if c.Rank() == 0 {
					if copy(buf, content(seed, size)); posted {
						awaitCue(c, 1)
					}
					if blocking {
						sure(mode.blocking(c, buf[:size], 1, seed))
					} else {
						waited(mode.nonblocking(c, buf[:size], 1, seed))
					}
					clear(buf) // it is the program's again
					continue
				}
				if copy(buf[size:], "end"); !posted {
					isStatus(got(mpi.Probe[byte](c, 0, seed)), 0, seed, size)
				}
				r := mpi.Irecv(c, buf, 0, seed)
				if posted {
					cue(c, 0)
				}
				isStatus(waited(r), 0, seed, size)
				holds(buf[:size], seed)
				insist(string(buf[size:]) == "end", "a %s send of %d B wrote beyond its end", mode.name, size)
			}
		}
	}
	sure(c.BufferDetach())
}

func TestEverySendModeAtEverySize(t *testing.T) {
	for name, cfg := range map[string]*mpi.Config{
		"default":     nil,
		"no inline":   {InlineLimit: mpi.Off},
		"low limits":  {InlineLimit: 40, EagerLimit: 100, Rings: 1, CacheLimit: 100 * kib},
		"no eager":    {EagerLimit: mpi.Off},
		"all eager":   {EagerLimit: 1 << 30},
		"no rings":    {Rings: mpi.Off},
		"no cache":    {CacheLimit: mpi.Off},
		"no progress": {NoProgress: true, NoDeadlockCheck: true},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 2, cfg, func(c *mpi.Comm) {
				earnRings(c, 1-c.Rank())
				sendEveryWay(c)
			})
		})
	}
	for name, host := range map[string]*hca.Config{"no direct lane": {NoDirect: true}, "little to lock": {Memlock: 4 * mib}} {
		t.Run(name, func(t *testing.T) {
			play(t, 2, &mpi.Config{Devices: []*verbs.Device{verbstest.New(t, host).Open("")}}, sendEveryWay)
		})
	}
	for name, limit := range map[string]int{"UDP": 0, "UDP with no eager": mpi.Off} {
		t.Run(name, func(t *testing.T) {
			play(t, 2, overUDP(t, mpi.Config{RemoteEagerLimit: limit}, ctl.Mishaps{}), sendEveryWay)
		})
	}
}

func TestTraceNamesEachProtocol(t *testing.T) {
	type message struct {
		size int
		mode int
		how  string
	}
	for name, test := range map[string]struct {
		cfg      mpi.Config
		remote   bool
		messages []message
	}{
		"rings": {messages: []message{
			{256, 0, "eager by ring, inline"}, {257, 0, "eager by ring"}, {16 * kib, 0, "eager by ring"},
			{16*kib + 1, 0, "rendezvous, copied"}, {64*kib + 1, 0, "rendezvous, zero-copy"},
			{8, 1, "rendezvous, copied"}, {mib, 3, "ready by ring"},
		}},
		"no rings":  {cfg: mpi.Config{Rings: mpi.Off}, messages: []message{{232, 0, "eager by send, inline"}, {233, 0, "eager by send"}}},
		"no inline": {cfg: mpi.Config{InlineLimit: mpi.Off}, messages: []message{{1, 0, "eager by ring"}}},
		"no eager":  {cfg: mpi.Config{EagerLimit: mpi.Off, Rings: mpi.Off}, messages: []message{{8 * kib, 0, "rendezvous, copied"}, {8*kib + 1, 0, "rendezvous, zero-copy"}}},
		"remote":    {remote: true, messages: []message{{64 * kib, 0, "eager by send"}, {64*kib + 1, 0, "rendezvous, zero-copy"}}},
	} {
		t.Run(name, func(t *testing.T) {
			var trace bytes.Buffer
			cfg := &test.cfg
			if cfg.Trace = &trace; test.remote {
				cfg = overUDP(t, *cfg, ctl.Mishaps{})
			}
			play(t, 2, cfg, func(c *mpi.Comm) {
				earnRings(c, 1-c.Rank())
				for tag, m := range test.messages {
					if c.Rank() == 0 {
						awaitCue(c, 1)
						sure(sendModes[m.mode].blocking(c, content(tag, m.size), 1, tag))
					} else {
						r := mpi.Irecv(c, make([]byte, m.size), 0, tag)
						cue(c, 0)
						waited(r)
					}
				}
			})
			for tag, m := range test.messages {
				protocol, _, _ := strings.Cut(m.how, " by")
				for _, line := range []string{
					fmt.Sprintf("rank 0: sends %d B to rank 1 with tag %d: %s\n", m.size, tag, m.how),
					fmt.Sprintf("rank 1: receives %d B from rank 0 with tag %d: %s, expected\n", m.size, tag, protocol),
				} {
					if !strings.Contains(trace.String(), line) {
						t.Errorf("the trace lacks %q:\n%s", line, &trace)
					}
				}
			}
		})
	}
}

func TestOnlyAsManyPeersAsConfiguredGetRings(t *testing.T) {
	var trace bytes.Buffer
	play(t, 5, &mpi.Config{Rings: 2, Trace: &trace}, func(c *mpi.Comm) {
		if c.Rank() > 0 {
			earnRings(c, 0)
			return
		}
		for other := 1; other < c.Size(); other++ {
			earnRings(c, other)
		}
	})
	outside(t, func() { insist(tally(&trace, 0, "rings") == 2, "rank 0 gave %d rings", tally(&trace, 0, "rings")) })
}

func TestSendsToSelf(t *testing.T) {
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		play(t, 1, cfg, func(c *mpi.Comm) {
			sure(c.BufferAttach(8 * mib))
			for seed, size := range sizesAroundThresholds() {
				buf := make([]byte, size)
				for _, mode := range sendModes {
					clear(buf)
					r := mpi.Irecv(c, buf, 0, seed)
					sure(mode.blocking(c, content(seed, size), 0, seed))
					isStatus(waited(r), 0, seed, size)
					holds(buf, seed)
				}
				r := mpi.Isend(c, content(seed+1, size), 0, seed)
				isStatus(got(mpi.Recv(c, buf, mpi.AnySource, mpi.AnyTag)), 0, seed, size)
				waited(r)
				holds(buf, seed+1)
			}
		})
	})
}

func TestSendrecvShiftsRoundARing(t *testing.T) {
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		play(t, 3, cfg, func(c *mpi.Comm) {
			right, left := (c.Rank()+1)%3, (c.Rank()+2)%3
			for tag, size := range sizesAroundThresholds() {
				buf := make([]byte, size)
				isStatus(got(mpi.Sendrecv(c, content(c.Rank(), size), right, tag, buf, left, tag)), left, tag, size)
				holds(buf, left)
				isStatus(got(mpi.SendrecvReplace(c, buf, right, tag, left, mpi.AnyTag)), left, tag, size)
				holds(buf, right)
			}
		})
	})
}

func TestProcNullMovesNothing(t *testing.T) {
	play(t, 1, nil, func(c *mpi.Comm) {
		buf := []byte("kept")
		for _, mode := range sendModes {
			sure(mode.blocking(c, buf, mpi.ProcNull, 0))
			waited(mode.nonblocking(c, buf, mpi.ProcNull, 0))
		}
		persistent := got(mpi.RecvInit(c, buf, mpi.ProcNull, 1))
		sure(persistent.Start())
		m, probed, err := mpi.Mprobe[byte](c, mpi.ProcNull, 1)
		sure(err)
		for _, s := range []mpi.Status{
			got(mpi.Recv(c, buf, mpi.ProcNull, 1)), waited(mpi.Irecv(c, buf, mpi.ProcNull, 1)), waited(persistent), probed, got(mpi.Mrecv(m, buf)),
			got(mpi.Probe[byte](c, mpi.ProcNull, 1)), got(mpi.SendrecvReplace(c, buf, mpi.ProcNull, 1, mpi.ProcNull, 1)),
		} {
			isStatus(s, mpi.ProcNull, mpi.AnyTag, 0)
		}
		insist(string(buf) == "kept", "the buffer holds %q", buf)
	})
}

func TestWildcardsGiveRanksOfTheCommunicator(t *testing.T) {
	play(t, 4, nil, func(world *mpi.Comm) {
		c := got(world.Split(0, -world.Rank()))
		if c.Rank() > 0 {
			sure(mpi.Send(world, []int{-1}, 3, 0))
			sure(mpi.Send(c, []int{c.Rank()}, 0, mpi.MaxTag-c.Rank()))
			return
		}
		buf := make([]int, 2)
		for range 3 {
			s := got(mpi.Recv(c, buf, mpi.AnySource, mpi.AnyTag))
			isStatus(s, buf[0], mpi.MaxTag-buf[0], 1)
		}
		for range 3 {
			got(mpi.Recv(world, buf, mpi.AnySource, mpi.AnyTag))
			insist(buf[0] == -1, "the world got %d", buf[0])
		}
	})
}

func TestSynchronousSendWaitsForItsReceive(t *testing.T) {
	duet(t, nil, func(c *mpi.Comm) {
		r := mpi.Issend(c, []byte{}, 1, 0)
		awaitCue(c, 1)
		insist(!got(mpi.TestAll(r)), "it is complete with no receive")
		cue(c, 1)
		waited(r)
	}, func(c *mpi.Comm) {
		got(mpi.Probe[byte](c, 0, 0))
		cue(c, 0)
		awaitCue(c, 0)
		got(mpi.Recv(c, []byte{}, 0, 0))
	})
}

func TestProbes(t *testing.T) {
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		duet(t, cfg, func(c *mpi.Comm) {
			awaitCue(c, 1)
			sure(mpi.WaitAll(mpi.Isend(c, []int32{1, 2, 3}, 1, 5), mpi.Isend(c, content(1, mib), 1, 5), mpi.Isend(c, content(2, 9), 1, 5)))
		}, func(c *mpi.Comm) {
			_, found, err := mpi.Iprobe[int32](c, mpi.AnySource, mpi.AnyTag)
			first, _, matchedErr := mpi.Improbe[int32](c, 0, 5)
			insist(!found && first == nil && err == nil && matchedErr == nil, "a message was found before any was sent")
			cue(c, 0)
			var s mpi.Status
			for !found {
				s, found, err = mpi.Iprobe[int32](c, mpi.AnySource, mpi.AnyTag)
				sure(err)
			}
			isStatus(s, 0, 5, 3)
			isStatus(got(mpi.Probe[byte](c, 0, 5)), 0, 5, 12)
			first, s, err = mpi.Improbe[int32](c, 0, 5)
			sure(err)
			isStatus(s, 0, 5, 3)
			second, s, err := mpi.Mprobe[byte](c, mpi.AnySource, 5)
			sure(err)
			isStatus(s, 0, 5, mib)

			buf, numbers := make([]byte, mib), make([]int32, 3)
			isStatus(got(mpi.Recv(c, buf, 0, 5)), 0, 5, 9) // it passes over the two that are taken
			isStatus(waited(mpi.Imrecv(second, buf)), 0, 5, mib)
			holds(buf, 1)
			isStatus(got(mpi.Mrecv(first, numbers)), 0, 5, 3)
			insist(slices.Equal(numbers, []int32{1, 2, 3}), "got %v", numbers)
			failsWith(errorOf(mpi.Mrecv(first, numbers)), errInvalid, "received already")
		})
	})
}

func TestDatatypesInMessages(t *testing.T) {
	type particle struct {
		at   [3]float32
		kind uint8
		live bool
	}
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		play(t, 2, cfg, func(c *mpi.Comm) {
			other := 1 - c.Rank()
			sure(c.BufferAttach(mib))
			for _, rows := range []int{1, 5, 40000} {
				matrix, column := make([]float64, 3*rows), mpi.Vector(rows, 1, 3)
				for i := range rows {
					matrix[3*i] = float64(2*i + c.Rank())
				}
				dense := make([]float64, rows)
				sure(mpi.Bsend(c, matrix, other, 0, column))
				isStatus(got(mpi.Recv(c, dense, other, 0)), other, 0, rows)
				sure(mpi.WaitAll(mpi.Irecv(c, matrix[1:], other, 0, column), mpi.Isend(c, dense, other, 0)))
				isStatus(got(mpi.SendrecvReplace(c, matrix, other, 0, other, 0, column)), other, 0, rows)
				for i := range rows {
					row := [3]float64(matrix[3*i:])
					insist(row == [3]float64{float64(2*i + other), float64(2*i + c.Rank()), 0}, "row %d of %d is %v", i, rows, row)
				}
			}

			// A short message fills the first of what is picked.
			cube := make([]int16, 8)
			face := mpi.Irecv(c, cube, other, 0, mpi.Subarray([]int{2, 2, 2}, []int{2, 2, 1}, []int{0, 0, 1}))
			sure(mpi.Send(c, []int16{1, 2, 3, 4, 5}, other, 0, mpi.Indexed([]int{1, 2}, []int{4, 0})))
			isStatus(waited(face), other, 0, 3)
			insist(slices.Equal(cube, []int16{0, 5, 0, 1, 0, 2, 0, 0}), "the cube is %v", cube)

			particles := []particle{{[3]float32{1, 2, 3}, uint8(c.Rank()), true}}
			got(mpi.SendrecvReplace(c, particles, other, 0, other, 0))
			insist(particles[0] == particle{[3]float32{1, 2, 3}, uint8(other), true}, "got %v", particles)
		})
	})
}

func TestBufferedSendsOutliveTheirCalls(t *testing.T) {
	const size = 100 * kib
	duet(t, nil, func(c *mpi.Comm) {
		failsWith(mpi.Bsend(c, []byte{}, 1, 0), mpi.ErrBuffer, "BufferAttach")
		failsWith(c.BufferDetach(), errInvalid, "no buffer")
		failsWith(c.BufferAttach(0), errInvalid)
		sure(c.BufferAttach(2 * (size + mpi.BsendOverhead)))
		failsWith(c.BufferAttach(1), errInvalid, "attached already")
		sure(mpi.Bsend(c, content(0, size), 1, 0))
		sure(mpi.Bsend(c, content(1, size), 1, 0))
		failsWith(mpi.WaitAll(mpi.Ibsend(c, []byte{1}, 1, 0)), mpi.ErrBuffer)
		cue(c, 1)
		sure(c.BufferDetach())
		sure(c.BufferAttach(size + mpi.BsendOverhead))
		sure(mpi.Bsend(c, content(2, size), 1, 0)) // the end of the rank waits for it
	}, func(c *mpi.Comm) {
		awaitCue(c, 0)
		for seed, buf := 0, make([]byte, size); seed < 3; seed++ {
			got(mpi.Recv(c, buf, 0, 0))
			holds(buf, seed)
		}
	})
}
