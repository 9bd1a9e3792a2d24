package ring

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
)

func want(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

const queues = 4

// testCQ is a completion queue with all its ends. A completion's WRID is 100 times
// its work queue, from 1, plus its place in that queue.
type testCQ struct {
	*Reader
	t         *testing.T
	directory *Directory
	writers   []Writer
	tracks    [queues + 1]*Track
	counts    [queues + 1]uint64
}

func newCQ(t *testing.T, depth uint32, rings int) *testCQ {
	layout := CQLayout{Offset: line, Handle: 9, Depth: depth}
	first := layout.Offset + CQSize
	arena := newArena(first + uint64(rings)*layout.RingSize())
	q := &testCQ{Reader: arena.Reader(layout), t: t, directory: arena.Directory(layout)}
	for i := range uint64(rings) {
		offset := first + i*layout.RingSize()
		q.directory.AddRing(offset)
		q.writers = append(q.writers, arena.Writer(layout, offset, [Listeners]sys.FD{sys.NoFD, sys.NoFD}))
	}
	for id := QueueID(1); id <= queues; id++ {
		q.tracks[id] = &Track{ID: id}
		q.Follow(q.tracks[id])
	}
	return q
}

func (q *testCQ) pushQuietly(ring int, id QueueID) bool {
	return q.writers[ring].Push(&Completion{WRID: 100*uint64(id) + q.counts[id], Position: q.counts[id], Queue: id}, &q.counts[id])
}

func (q *testCQ) push(ring int, ids ...QueueID) {
	q.t.Helper()
	for _, id := range ids {
		if !q.pushQuietly(ring, id) {
			q.t.Fatalf("ring %d is full", ring)
		}
	}
	q.writers[ring].Announce(false)
}

func (q *testCQ) poll(limit int) (wrids []uint64) {
	q.t.Helper()
	pending, overran := q.Begin()
	if overran {
		q.t.Fatal("the queue has overrun")
	}
	for pending && len(wrids) < limit {
		c, _ := q.Next()
		if c == nil {
			break
		}
		wrids = append(wrids, c.WRID)
	}
	q.End()
	return wrids
}

func (q *testCQ) overran() bool {
	_, overran := q.Begin()
	q.End()
	return overran
}

func TestCompletionArrivesWhole(t *testing.T) {
	q := newCQ(t, 1, 1)
	in := Completion{
		WRID: 1 << 60, Position: 41, Queue: 2, ByteLen: 3, Imm: 4, Flags: uint8(ib.WCWithImm),
		Status: ib.StatusRemOpErr, Opcode: ib.WCRecv, Solicited: true,
	}
	q.writers[0].Push(&in, &q.counts[2])
	q.writers[0].Announce(true)
	q.Begin()
	want(t, "freed before polling", q.tracks[2].Freed(), 0)
	out, track := q.Next()
	want(t, "completion", *out, in)
	q.End()
	want(t, "freed", track.Freed(), 42)
}

func TestWorkQueueKeepsItsOrderAcrossRings(t *testing.T) {
	q := newCQ(t, 16, 3)
	for _, ring := range []int{2, 1, 2, 0, 0, 1} {
		q.push(ring, 1)
	}
	want(t, "polled", q.poll(16), "[100 101 102 103 104 105]")

	// One that is not yet in sight holds back its own queue only.
	q = newCQ(t, 16, 3)
	q.push(0, 1)
	q.poll(1)
	q.pushQuietly(1, 1)
	q.push(0, 2)
	q.pushQuietly(0, 1)
	want(t, "polled", q.poll(16), "[200]")
	q.writers[1].Announce(false)
	want(t, "polled", q.poll(16), "[101 102]")
}

func TestRandomTrafficAgainstAModel(t *testing.T) {
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		depth, rings := 1+rng.IntN(12), 1+rng.IntN(7)
		q := newCQ(t, uint32(depth), rings)
		var model [queues + 1][]uint64
		for range 90 { // few enough for WRIDs to stay apart
			id := QueueID(1 + rng.IntN(queues))
			total := len(slices.Concat(model[:]...))
			want(t, "full", q.directory.Full(), total == depth)
			switch action := rng.IntN(20); {
			case action == 0:
				q.Forget(q.tracks[id])
				q.tracks[id], q.counts[id], model[id] = &Track{ID: id}, 0, nil
				q.Follow(q.tracks[id])
			case action < 14 && total < depth:
				model[id] = append(model[id], 100*uint64(id)+q.counts[id])
				q.push(rng.IntN(rings), id)
			default:
				limit := 1 + rng.IntN(3)
				polled := q.poll(limit)
				want(t, "number polled", len(polled), min(limit, total))
				for _, wrid := range polled {
					want(t, "next of its queue", wrid, model[wrid/100][0])
					model[wrid/100] = model[wrid/100][1:]
				}
			}
			if t.Failed() {
				t.Fatalf("seed %d", seed)
			}
		}
	}
}

func TestOverrunIsJudgedOnTheTotal(t *testing.T) {
	for _, shares := range [][3]int{{5, 0, 0}, {0, 0, 5}, {4, 1, 0}, {2, 2, 1}, {1, 1, 3}} {
		for extra := range 3 {
			q := newCQ(t, 5, 3)
			for ring, n := range shares {
				q.push(ring, slices.Repeat([]QueueID{1}, n)...)
			}
			want(t, "full", q.directory.Full(), true)
			want(t, "overran when just full", q.overran(), false)
			want(t, "room in the ring", q.pushQuietly(extra, 2), shares[extra] < 5)
			q.writers[extra].Announce(false)
			want(t, "overran with one more", q.overran(), true)
			want(t, "overran for good", q.overran(), true)
		}
	}
}

func TestForget(t *testing.T) {
	q := newCQ(t, 5, 2)
	q.push(0, 1, 2, 1, 3, 2)
	q.Forget(q.tracks[1])
	want(t, "full", q.directory.Full(), false)
	q.push(1, 2, 3)
	want(t, "full with those that were kept", q.directory.Full(), true)
	want(t, "polled", q.poll(2), "[200 300]")
	q.Forget(q.tracks[3])
	want(t, "polled", q.poll(5), "[201 202]")

	q.push(0, 1, 2, 2, 2, 2)
	q.Forget(q.tracks[4])
	q.push(0, 2, 2)
	want(t, "overran with those that were kept", q.overran(), true)
}

func TestIdleRingsAreLetGoAndFoundAgain(t *testing.T) {
	const rings = alwaysWatched + 4
	q := newCQ(t, rings, rings)
	for ring := range rings {
		q.push(ring, 1)
	}
	want(t, "polled", len(q.poll(rings)), rings)
	want(t, "rings watched", len(q.watched), rings)
	for range 2*sweepEvery + 1 {
		q.push(3, 2)
		q.poll(1)
	}
	want(t, "rings watched while one is busy", len(q.watched), 1)
	q.push(rings-1, 3)
	want(t, "polled", q.poll(2), "[300]")
}

func TestBusyRingStarvesNoOther(t *testing.T) {
	q := newCQ(t, 16, 4)
	q.push(1, 2)
	q.push(2, 3)
	q.push(3, 4)
	var polled []uint64
	for range 2 * patience {
		q.push(0, 1)
		polled = append(polled, q.poll(1)...)
	}
	want(t, "from the quiet rings", slices.DeleteFunc(polled, func(wrid uint64) bool { return wrid < 200 }), "[200 300 400]")
}

// The stores of Push, in order.
const (
	storedBody = iota
	storedStamp
	storedCount
	storedTail
)

// pushUntil leaves shared memory as a producer does that stops after one store of Push.
func (q *testCQ) pushUntil(ring int, id QueueID, last int) {
	w := &q.writers[ring]
	slot := w.ring.slot(w.next)
	stamp := slot.stamp
	q.pushQuietly(ring, id)
	if last < storedTail {
		w.ring.tail--
	}
	if last < storedCount {
		q.counts[id]--
	}
	if last < storedStamp {
		slot.stamp = stamp
	}
}

func TestStoppedProducerBlocksNoOther(t *testing.T) {
	for last := storedBody; last <= storedTail; last++ {
		for _, watched := range []bool{false, true} {
			t.Run(fmt.Sprint("store ", last, " watched ", watched), func(t *testing.T) {
				q := newCQ(t, 4, 3)
				if watched {
					q.push(2, 3)
					q.poll(1)
				}
				q.pushUntil(2, 1, last)
				var polled []uint64
				for i := range 20 {
					q.push(1, 2)
					polled = append(polled, q.poll(4)...)
					want(t, "the bystander's arrived", slices.Contains(polled, uint64(200+i)), true)
				}

				// It dies, and the daemon takes over its work queue and its ring.
				queue, sequence, found := q.directory.Recover(2)
				want(t, "found by Recover", found, last == storedStamp || last == storedCount)
				if found && q.counts[queue] == sequence {
					q.counts[queue]++
				}
				q.writers[2] = q.arena.Writer(q.layout, uint64(q.shared.rings[2]), q.writers[2].pipes)
				q.push(DaemonRing, 1)
				q.push(2, 1)
				polled = slices.DeleteFunc(append(polled, q.poll(4)...), func(wrid uint64) bool { return wrid >= 200 })
				want(t, "its queue's completions", polled, []uint64{100, 101, 102}[:2+min(last, 1)])
				q.push(0, 2, 2, 2)
				want(t, "full with one to spare", q.directory.Full(), false)
				q.push(0, 2)
				want(t, "full", q.directory.Full(), true)
			})
		}
	}
}

func TestRecoverAloneBringsACompletionToLight(t *testing.T) {
	q := newCQ(t, 4, 3)
	q.pushUntil(2, 1, storedStamp)
	want(t, "polled", q.poll(4), "[]")
	q.directory.Recover(2)
	want(t, "polled", q.poll(4), "[100]")
}

// A poster may reuse a slot the moment it is free, and its completion must then fit.
func TestASlotIsFreedOnlyOnceItsCompletionHasMadeRoom(t *testing.T) {
	q := newCQ(t, 2, 1)
	q.push(0, 1, 1)
	q.Begin()
	q.Next()
	want(t, "full in the middle of a poll", q.directory.Full(), true)
	want(t, "freed in the middle of a poll", q.tracks[1].Freed(), 0)
	q.End()
	want(t, "full after it", q.directory.Full(), false)
	want(t, "freed after it", q.tracks[1].Freed(), 1)
}
