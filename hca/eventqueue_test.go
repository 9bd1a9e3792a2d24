package hca

import (
	"maps"
	"testing"

	"github.com/softhca/softhca/ib"
)

// Raising this many through the public API would take many seconds.
func TestUnreadEventsAreAllKeptInBoundedRoom(t *testing.T) {
	first := event{kind: ib.EventQPFatal, object: 1}
	down, up := event{kind: ib.EventPortErr, object: 1}, event{kind: ib.EventPortActive, object: 1}
	var q eventQueue
	q.push(first)
	for range maxOrderedEvents {
		q.push(down)
		q.push(event{kind: ib.EventSRQLimitReached, object: 1})
		q.push(up)
	}
	if q.len() > maxOrderedEvents {
		t.Errorf("the queue has grown to %d entries", q.len())
	}
	q.drop(eventSource{fromSRQ, 1})

	got, last := map[event]int{}, event{}
	for q.len() > 0 {
		last = q.pop()
		got[last]++
	}
	if want := (map[event]int{first: 1, down: maxOrderedEvents, up: maxOrderedEvents}); !maps.Equal(got, want) || last != up {
		t.Errorf("got %v, ending in %v; want %v, ending in %v", got, last, want, up)
	}
	if len(q.bySource) > 0 {
		t.Errorf("an empty queue still knows %d objects", len(q.bySource))
	}
}
