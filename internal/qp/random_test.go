//go:build linux

package qp_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
)

// model is what must become of an end.
type model struct {
	mem      []byte
	changes  []ib.RemoteAddr
	receives []ring.Completion
	offsets  []int // of the receives
}

// plan posts random requests within one half of each region, and executes them in order on the models.
func plan(rng *rand.Rand, from, to *end, half, operations int, models map[*end]*model) {
	target, span := models[to], len(from.mem)/4
	local, remote := models[from].mem, target.mem
	unfenced := false // a fetch may be in flight
	for range operations {
		op, n := ib.Opcode(1+rng.IntN(7)), rng.IntN(span>>rng.IntN(4)>>(rng.IntN(3)/2*rng.IntN(8)))
		if op == ib.OpFetchAdd || op == ib.OpCompareSwap {
			n = 8
		}
		// Changes go to the first part and results to the second, so that only a read
		// followed by a change needs a fence to give a certain outcome.
		here, there := half+rng.IntN(span-n), half+rng.IntN(span-n)&^7
		if op >= ib.OpRDMARead {
			here = half + span + rng.IntN(span-n)
		}
		r := from.post(to, op, here, n)
		cut := rng.IntN(n + 1)
		r.SGList = slices.Concat(from.list(here, cut), from.list(here+cut, n-cut))
		r.Remote.Addr, r.Operand = base+uint64(there), rng.Uint64()
		if op != ib.OpRDMARead && unfenced {
			r.Flags |= ib.SendFence
		}
		unfenced = op == ib.OpRDMARead
		if op != ib.OpRDMARead && op != ib.OpSend && op != ib.OpSendWithImm {
			target.changes = append(target.changes, r.Remote)
		}

		switch old := native.Uint64(remote[there:]); op {
		case ib.OpRDMARead:
			copy(local[here:here+n], remote[there:])
		case ib.OpFetchAdd:
			native.PutUint64(local[here:], old)
			native.PutUint64(remote[there:], old+r.Operand)
		case ib.OpCompareSwap:
			native.PutUint64(local[here:], old)
			if r.Compare = old + rng.Uint64N(2); r.Compare == old {
				native.PutUint64(remote[there:], r.Operand)
			}
		default:
			copy(remote[there:there+n], local[here:])
			if op == ib.OpRDMAWrite {
				continue
			}
			id := uint64(len(target.receives))
			c := ring.Completion{WRID: id, Position: id, Opcode: ib.WCRecv, ByteLen: uint32(n)}
			if op != ib.OpSend {
				c.Flags, c.Imm = uint8(ib.WCWithImm), r.Imm
			}
			if op == ib.OpRDMAWriteWithImm {
				c.Opcode = ib.WCRecvRDMAWithImm
			}
			target.receives, target.offsets = append(target.receives, c), append(target.offsets, there)
		}
	}
}

// schedule is a pair with work in both directions, on a link whose every mishap a seed decides.
type schedule struct {
	*pair
	rng    *rand.Rand
	ends   [2]*end
	models map[*end]*model
	// The chances for each packet.
	loss, duplication, reordering float64
}

func newSchedule(t *testing.T, seed uint64) *schedule {
	rng := rand.New(rand.NewPCG(seed, 0))
	o := options{network: seed%5 != 0, burst: []uint64{0, 2 * mtu, 4 * mtu, 1 << 20}[rng.IntN(4)], size: 48 * mtu}
	pathMTU, operations, worst := ib.MTU256, 16, 0.08
	if seed%50 == 1 { // its messages exceed the first window, and its reads take up to three chunks
		o.size, pathMTU, operations, worst = 4*(320<<10), ib.MTU1024+ib.MTU(rng.IntN(3)), 8, 0.02
	}
	o.attr = func(a, b *ib.QPAttr) {
		for _, way := range [][2]*ib.QPAttr{{a, b}, {b, a}} {
			from, to := way[0], way[1]
			from.PathMTU, from.MaxRdAtomic = pathMTU, 1+rng.IntN(4)
			from.SQPSN = ib.PSN(1<<24 - 1 - rng.IntN(operations)) // each takes a PSN at least, so they wrap
			to.RQPSN, to.MaxDestRdAtomic = from.SQPSN, from.MaxRdAtomic
		}
	}
	s := &schedule{
		pair: newPair(t, o), rng: rng, loss: worst * rng.Float64(), duplication: worst * rng.Float64(), reordering: worst * rng.Float64(),
	}
	s.ends, s.fault = [2]*end{s.a, s.b}, s.mistreat
	s.models = map[*end]*model{s.a: {mem: slices.Clone(s.a.mem)}, s.b: {mem: slices.Clone(s.b.mem)}}
	for i, e := range s.ends {
		plan(rng, e, s.peer(e), i*o.size/2, operations, s.models)
	}
	return s
}

func (s *schedule) mistreat(f *frame) []*frame {
	switch roll := s.rng.Float64(); {
	case roll < s.loss:
		return nil
	case roll < s.loss+s.duplication:
		return []*frame{f, f}
	}
	return []*frame{f}
}

func (s *schedule) play() {
	rng := s.rng
	for s.emit(); len(s.flight) > 0 || s.expire(); s.emit() {
		// Receives come late, so that senders find none at times.
		if e := s.ends[rng.IntN(2)]; len(e.recvs) < len(s.models[e].receives) && rng.IntN(2) == 0 {
			e.postRecv(s.models[e].offsets[len(e.recvs)], int(s.models[e].receives[len(e.recvs)].ByteLen))
		}
		n := min(1+rng.IntN(1<<rng.IntN(7)), len(s.flight))
		for i := range n {
			if rng.Float64() < s.reordering {
				other := i + rng.IntN(len(s.flight)-i)
				s.flight[i], s.flight[other] = s.flight[other], s.flight[i]
			}
		}
		s.deliverBatch(s.flight[:n])
		s.flight = s.flight[n:]

		// A link that stalls has timers fire for packets that are merely late.
		if s.now += time.Duration(rng.IntN(50)) * time.Microsecond; rng.IntN(100) == 0 {
			s.now += timeout >> rng.IntN(6)
		}
		for _, e := range s.ends {
			e.HandleTimeout(s.now)
		}
	}
}

func (s *schedule) check() {
	for _, e := range s.ends {
		m := s.models[e]
		e.wantSent(make([]ib.Status, len(e.sends))...)
		want(s.t, "the receives completed as planned", slices.Equal(e.received, m.receives), true)
		want(s.t, "each write and atomic ran once, in order", slices.Equal(e.changes, m.changes), true)
		wantBytes(s.t, "memory against the model", e.mem, m.mem)
		want(s.t, "the next PSN", e.Attr().SQPSN, s.peer(e).Attr().RQPSN)
		want(s.t, "the PSN has wrapped", e.Attr().SQPSN < 1<<23, true)
	}
}

func TestEveryOperationRunsOnceAndInOrderOnABadLink(t *testing.T) {
	schedules := uint64(10_000)
	if testing.Short() {
		schedules = 200
	}
	var total qp.Stats
	var played, joined uint64
	for seed := range schedules {
		passed := t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newSchedule(t, seed)
			s.play()
			s.check()
			for _, e := range s.ends {
				stats := e.Stats()
				total.Add(&stats, 1)
			}
			played, joined = played+1, joined+uint64(s.joined)
		})
		if !passed {
			return
		}
	}
	for what, count := range map[string]uint64{
		"time-outs": total.Timeouts, "probes": total.Probes, "sequence errors": total.SequenceErrors, "RNR NAKs": total.NAKsReceived[qp.NAKNotReady],
		"duplicates": total.Drops[qp.Duplicate], "stale responses": total.Drops[qp.StaleResponse], "joined packets": joined,
	} {
		if count < played/10 {
			t.Errorf("the link was too kind: %d %s in %d schedules", count, what, played)
		}
	}
}
