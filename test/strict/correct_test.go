//go:build linux

package strict

import (
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// habits are those of correct programs, which must get no finding, and keep their bytes.
var habits = []struct {
	name string
	cfg  verbstest.PairConfig
	run  func(w *world) bool
}{
	{"reusing an unsignaled send's buffer once the peer has it", verbstest.PairConfig{}, func(w *world) bool {
		for i := range byte(20) {
			w.receive(w.b, 1, 0, 9000)
			fill(w.a.MR.Bytes()[:9000], i)
			wr := w.request(2, send, 0, 9000)
			wr.Flags = 0
			w.post(wr)
			if w.await(w.b); !holds(w.b.MR.Bytes()[:9000], i) {
				return false
			}
		}
		return true
	}},
	{"reusing inline data", verbstest.PairConfig{}, func(w *world) bool {
		wr := w.request(1, write, 0, 8)
		wr.SGList, wr.Inline = nil, w.a.MR.Bytes()[:8]
		fill(wr.Inline, 'i')
		w.post(wr)
		fill(wr.Inline, 'x')
		w.await(w.a)
		return holds(w.b.MR.Bytes()[:8], 'i')
	}},
	{"one buffer for many receives, and for sends", verbstest.PairConfig{}, func(w *world) bool {
		fill(w.a.MR.Bytes()[:256], 's')
		for i := range 8 {
			w.receive(w.a, 1, i, 200)
			w.receive(w.b, 1, 0, 200)
		}
		fill(w.a.MR.Bytes()[10:20], 'p')
		w.post(w.request(2, send, 0, 100))
		w.await(w.a, w.b)
		w.receive(w.b, 1, 0, 200)
		got := w.b.MR.Bytes()
		return holds(got[:10], 's') && holds(got[10:20], 'p') && holds(got[20:100], 's') && holds(got[100:200], 0)
	}},
	{"receives for writes with immediate data to the same buffer", verbstest.PairConfig{}, func(w *world) bool {
		fill(w.a.MR.Bytes()[:32], 'w')
		w.receive(w.b, 1, 0, 64)
		w.post(w.request(2, verbs.OpRDMAWriteWithImm, 0, 32))
		w.await(w.a, w.b)
		w.receive(w.b, 1, 0, 64)
		return holds(w.b.MR.Bytes()[:32], 'w') && holds(w.b.MR.Bytes()[32:64], 0)
	}},
	{"reading a buffer that the peer has posted", verbstest.PairConfig{}, func(w *world) bool {
		fill(w.b.MR.Bytes()[:64], 'r')
		w.receive(w.b, 1, 0, 64)
		w.post(w.request(2, read, 0, 64))
		w.await(w.a)
		return holds(w.a.MR.Bytes()[:64], 'r')
	}},
	{"sending from where the peer writes", verbstest.PairConfig{}, func(w *world) bool {
		fill(w.a.MR.Bytes()[:64], 'w')
		w.ok(w.b.QP.PostSend(verbs.SendWR{Opcode: write, Flags: verbs.SendSignaled, SGList: []verbs.SGE{w.b.MR.SGE(0, 64)}, Remote: w.a.MR.Remote().At(64)}))
		w.post(w.request(1, write, 0, 64))
		w.await(w.a, w.b)
		return holds(w.b.MR.Bytes()[:64], 'w')
	}},
	{"signalling a few of many sends", verbstest.PairConfig{CQE: 1}, func(w *world) bool {
		for i := range 100 {
			wr := w.request(1, write, 0, 8)
			if i%25 != 24 {
				wr.Flags = 0
			}
			if w.post(wr); wr.Flags != 0 {
				w.await(w.a)
			}
		}
		return true
	}},
}

func TestCorrectProgramsAreLeftAlone(t *testing.T) {
	for _, h := range habits {
		t.Run(h.name, func(t *testing.T) {
			t.Parallel()
			strictly(t, h.cfg, func(w *world) {
				if !h.run(w) {
					w.Error("its data is wrong")
				}
			})
		})
	}
}

func TestNoPoisonStays(t *testing.T) {
	const size = 300 << 10
	for name, end := range map[string]func(w *world){
		"a short message": func(w *world) {
			fill(w.a.MR.Bytes()[:8], 'k')
			w.post(w.request(2, send, 0, 8))
			w.await(w.a, w.b)
		},
		"a write with immediate data": func(w *world) {
			w.post(w.request(2, verbs.OpRDMAWriteWithImm, 0, 0))
			w.await(w.a, w.b)
		},
		"a flush":           func(w *world) { w.moveTo(w.b, verbs.StateErr) },
		"a reset":           func(w *world) { w.moveTo(w.b, verbs.StateReset) },
		"closing the queue": func(w *world) { rig.Check(w, w.b.QP.Close()) },
		"closing the region": func(w *world) {
			rig.Check(w, w.b.MR.Close())
			w.far.TakeFindings()
		},
		"closing the device": func(w *world) {
			rig.Check(w, w.b.Device.Close())
			w.far.TakeFindings()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := places["plain"](t, 0)
			w := newWorld(t, near, far, verbstest.PairConfig{Size: size, Heap: true})
			buffer := w.b.MR.Bytes()
			fill(buffer, 'k')
			if w.receive(w.b, 1, 0, size); buffer[0] == 'k' || buffer[size-1] == 'k' || buffer[size/2] != 'k' {
				t.Fatal("the poison is not at just the two ends")
			}
			if end(w); !holds(buffer, 'k') {
				t.Error("the buffer is not as it was")
			}
		})
	}
}

func TestLiftingPoisonLosesNoStore(t *testing.T) {
	t.Parallel()
	const size, rounds = 32 << 10, 30
	strictly(t, verbstest.PairConfig{}, func(w *world) {
		// The program counts in the part of its receive buffer that no message reaches.
		counter := (*uint64)(unsafe.Pointer(&w.b.MR.Bytes()[size/2]))
		for range rounds {
			w.receive(w.b, 1, 0, size)
			var counting sync.WaitGroup
			var done atomic.Bool
			var want uint64
			*counter = 0
			counting.Go(func() {
				for ; !done.Load(); want += 1 << 16 { // the bytes at its ends stay 0, which is no poison
					atomic.AddUint64(counter, 1<<16)
				}
			})
			w.post(w.request(2, send, 0, 8))
			w.await(w.a, w.b)
			done.Store(true)
			counting.Wait()
			if *counter != want {
				w.Fatalf("the counter is %#x, want %#x", *counter, want)
			}
		}
	})
}

func TestASharedQueueIsPoisonedAndCountsOnce(t *testing.T) {
	t.Parallel()
	const depth = 8
	near, far := places["plain"](t, 0)
	w := newWorld(t, near, far, verbstest.PairConfig{CQE: depth})
	srq, err := w.b.PD.CreateSRQ(verbs.SRQInitAttr{MaxWR: depth})
	w.keep(srq, err)
	buffers := w.b.MR.Bytes()[:64*depth]
	for i := range depth {
		if w.ok(srq.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{w.b.MR.SGE(64*i, 64)}})); buffers[64*i] == 0 {
			t.Fatalf("receive %d has no poison", i)
		}
	}
	var qps []*verbs.QP
	for range 3 {
		sender := near.End(nil)
		qp, err := w.b.PD.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: w.b.CQ, RecvCQ: w.b.CQ, SRQ: srq})
		w.keep(qp, err)
		rig.Check(t, qp.Connect(sender.QP.Endpoint(), nil))
		rig.Check(t, sender.QP.Connect(qp.Endpoint(), nil))
		w.ok(sender.QP.PostSend(verbs.SendWR{Opcode: send, Flags: verbs.SendSignaled}))
		w.await(sender, w.b)
		qps = append(qps, qp)
	}
	for _, qp := range qps {
		rig.Check(t, qp.Close())
	}
	if rig.Check(t, srq.Close()); !holds(buffers, 0) {
		t.Error("poison has outlasted the queue")
	}
}
