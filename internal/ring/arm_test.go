//go:build linux

package ring

import (
	"encoding/binary"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/sys"
)

// listen gives a listener a pipe, and returns a function that empties it.
func (q *testCQ) listen(l Listener) func() []Event {
	r, w, err := sys.NewPipe()
	if err != nil {
		q.t.Fatal(err)
	}
	q.t.Cleanup(func() { sys.CloseAll(r, w) })
	for i := range q.writers {
		q.writers[i].pipes[l] = w
	}
	return func() (events []Event) {
		for word := make([]byte, EventSize); ; {
			if n, _ := syscall.Read(int(r), word); n != EventSize {
				return events
			}
			events = append(events, Event(binary.NativeEndian.Uint64(word)))
		}
	}
}

func TestArming(t *testing.T) {
	const solicited, anyKind = true, false
	for name, c := range map[string]struct {
		arms          []bool
		plain, urgent int // events after plain completions, and then after urgent ones
	}{
		"not armed":           {nil, 0, 0},
		"any":                 {[]bool{anyKind}, 1, 0},
		"twice":               {[]bool{anyKind, anyKind}, 1, 0},
		"solicited":           {[]bool{solicited}, 0, 1},
		"any, then solicited": {[]bool{anyKind, solicited}, 1, 0},
		"solicited, then any": {[]bool{solicited, anyKind}, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			q := newCQ(t, 8, 2)
			events, others := q.listen(Channel), q.listen(Waiters)
			q.push(0, 1) // before the arming, so it gives no event
			for _, solicitedOnly := range c.arms {
				q.Arm(Channel, solicitedOnly)
			}
			q.push(0, 1)
			q.push(1, 2)
			want(t, "events for plain completions", len(events()), c.plain)
			q.writers[0].Announce(true)
			q.writers[1].Announce(true)
			want(t, "events for urgent ones", len(events()), c.urgent)
			want(t, "events for the other listener", len(others()), 0)
		})
	}
}

func TestLateAnnouncementGivesNoEvent(t *testing.T) {
	for _, polled := range []int{0, 1} {
		q := newCQ(t, 8, 1)
		events := q.listen(Channel)
		q.push(0, 1)
		q.poll(1)
		q.pushQuietly(0, 1)
		q.poll(polled)
		q.Arm(Channel, false)
		q.writers[0].Announce(true)
		want(t, "events for a completion from before the arming", len(events()), 0)

		q.pushQuietly(0, 1)
		q.poll(2)
		q.Arm(Channel, false)
		q.writers[0].Announce(false)
		want(t, "events for one that came between two armings", len(events()), 1)
	}
}

func TestOverrunWakesEveryListener(t *testing.T) {
	q := newCQ(t, 1, 1)
	channel, waiters := q.listen(Channel), q.listen(Waiters)
	q.push(0, 1)
	q.Arm(Channel, true)
	q.Arm(Waiters, false)
	want(t, "room", q.pushQuietly(0, 1), false)
	want(t, "events", []int{len(channel()), len(waiters())}, "[1 1]")
}

func TestProducerStoppedBeforeDisarming(t *testing.T) {
	q := newCQ(t, 8, 2)
	events := q.listen(Channel)
	stopAfterSignal := func() {
		armed := q.shared.arms[Channel]
		q.push(0, 1)
		q.shared.arms[Channel] = armed
	}
	fresh := func() (verdicts []bool) {
		for _, e := range events() {
			want(t, "handle", e.Handle(), 9)
			verdicts = append(verdicts, q.Fresh(e))
		}
		return verdicts
	}

	q.Arm(Channel, false)
	stopAfterSignal()
	q.push(1, 2)
	want(t, "two producers signal for one arming", fresh(), "[true false]")

	q.Arm(Channel, false)
	stopAfterSignal()
	want(t, "the next arming", fresh(), "[true]")
	// The reader has disarmed in its place, so the old wish does not widen a new one.
	q.Arm(Channel, true)
	q.push(1, 2)
	want(t, "a plain completion", fresh(), "[]")
	q.writers[1].Announce(true)
	want(t, "an urgent one", fresh(), "[true]")
}

func TestGenerationsWrap(t *testing.T) {
	q := newCQ(t, 8, 1)
	events := q.listen(Channel)
	q.heard = 1<<32 - 2<<armBits
	q.shared.arms[Channel] = q.heard
	for range 4 {
		q.Arm(Channel, false)
		q.push(0, 1)
		e := events()[0]
		want(t, "fresh, once", []bool{q.Fresh(e), q.Fresh(e)}, "[true false]")
	}
}

func TestEventAfterManyArmingsWithNone(t *testing.T) {
	q := newCQ(t, 8, 1)
	events := q.listen(Channel)
	q.shared.arms[Channel] = 1<<31 - 2<<armBits
	for range 4 {
		q.Arm(Channel, false)
	}
	q.push(0, 1)
	want(t, "fresh", q.Fresh(events()[0]), true)
}
