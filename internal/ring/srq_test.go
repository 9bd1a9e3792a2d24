package ring

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/softhca/softhca/ib"
)

// testSRQ is a shared receive queue whose WRIDs count from 0.
type testSRQ struct {
	SharedQueue
	t        *testing.T
	arena    Arena
	supplier *Supplier
	posted   uint64
}

func newSRQ(t *testing.T, depth uint32) *testSRQ {
	layout := SRQLayout{Offset: line, Depth: depth, SGE: 2}
	arena := newArena(layout.Offset + layout.Size())
	return &testSRQ{SharedQueue: arena.SRQ(layout), t: t, arena: arena, supplier: arena.Supplier(layout)}
}

// fill posts until the queue is full, and returns how many that took.
func (q *testSRQ) fill() (n int) {
	for ; q.supplier.Put(q.posted, []ib.SGE{{Addr: q.posted}}); n++ {
		q.posted++
	}
	return n
}

func (q *testSRQ) take(wrid uint64, claimant QueueID) (r Receive) {
	q.t.Helper()
	if !q.Peek(&r) || !q.Claim(&r, claimant) || r.WRID != wrid || !slices.Equal(r.SGList, []ib.SGE{{Addr: wrid}}) {
		q.t.Fatalf("got %+v, want to claim receive %d", r, wrid)
	}
	return r
}

func TestOneClaimantWins(t *testing.T) {
	q := newSRQ(t, 2)
	var slow Receive
	want(t, "found in an empty queue", q.Peek(&slow), false)
	q.fill()
	q.Peek(&slow)
	for wrid := range uint64(20) { // its slot comes round again, with another receive
		q.supplier.free(q.take(wrid, 1).Position)
		q.fill()
		want(t, "the late claim", q.Claim(&slow, 2), false)
	}
}

func TestStoppedClaimantKeepsOnlyItsSlot(t *testing.T) {
	q := newSRQ(t, 3)
	want(t, "room", q.fill(), 3)
	held := q.take(0, 7)
	for wrid := uint64(1); wrid < 100; wrid++ {
		q.supplier.free(q.take(wrid, 1).Position)
		want(t, "room", q.fill(), 1)
	}
	var r Receive
	want(t, "held by another", q.Claimed(held.Position, 1, &r), false)
	want(t, "held by its claimant", q.Claimed(held.Position, 7, &r), true)
	want(t, "the receive", r, held)
	q.supplier.free(held.Position)
	q.supplier.free(held.Position)
	want(t, "room", q.fill(), 1)
}

// A claimant that stops before it stores the hint may store it any number of laps later.
func TestSharedQueueAgainstAModel(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		depth := 1 + random.IntN(9)
		q := newSRQ(t, uint32(depth))
		var held, hints []uint64
		for next, steps := uint64(0), 0; steps < 1000; steps++ {
			waiting := int(q.posted - next)
			switch step := random.IntN(4); {
			case step == 0:
				want(t, "room", q.fill(), depth-waiting-len(held))
			case step == 1 && len(held) > 0:
				i := max(random.IntN(len(held)), random.IntN(len(held))) // old ones linger
				q.supplier.free(held[i])
				held = slices.Delete(held, i, i+1)
			case step == 2 && len(hints) > 0:
				q.shared.head = hints[random.IntN(len(hints))]
			case waiting == 0:
				want(t, "found in an empty queue", q.Peek(new(Receive)), false)
			default:
				r := q.take(next, 1)
				want(t, "behind it", q.Behind(&r), waiting-1)
				next, held, hints = next+1, append(held, r.Position), append(hints, r.Position+1)
			}
		}
	}
}

func TestLimitIsCrossedBelowIt(t *testing.T) {
	q := newSRQ(t, 4)
	q.fill()
	q.SetLimit(2)
	for wrid, crosses := range []bool{false, false, true, true} {
		r := q.take(uint64(wrid), 1)
		want(t, "crosses", q.CrossesLimit(&r), crosses)
	}
}

// Whatever its owner writes there, those who take from a queue finish, and stay within it.
func FuzzPeek(f *testing.F) {
	f.Add(uint16(0), slices.Repeat([]byte{0xff}, 1000))
	f.Add(uint16(2*line), []byte{0, 0, 0, 0, 0, 0, 0, 0x80})
	f.Add(uint16(3*line+20), []byte{0xff, 0xff, 0xff, 0xff})
	f.Add(uint16(3*line), slices.Repeat([]byte{0, 0, 0, 0, 0xff, 0xff, 0xff, 0x7f}, 100))
	f.Fuzz(func(t *testing.T, at uint16, garbage []byte) {
		q := newSRQ(t, 4)
		q.fill()
		copy(q.arena[line+int(at)%(len(q.arena)-line):], garbage)
		var r Receive
		for claims := uint64(0); q.Peek(&r) && q.Claim(&r, 1); claims++ {
			if claims > q.mask || len(r.SGList) > 2 {
				t.Fatalf("claim %d gave %d entries", claims, len(r.SGList))
			}
		}
	})
}
