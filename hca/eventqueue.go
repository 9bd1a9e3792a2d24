package hca

import (
	"container/list"
	"slices"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ring"
)

// maxOrderedEvents is a few for every queue pair. It bounds the memory of a client that reads no events.
const maxOrderedEvents = 4 * ring.MaxQPs

type event struct {
	kind   ib.EventType
	object uint32 // a handle, or a port's number
	why    error  // may be nil
}

// eventSource is what an event is about. Each kind of object has numbers of its own.
type eventSource struct {
	kind   sourceKind
	number uint32
}

type sourceKind uint8

const (
	fromDevice sourceKind = iota // or one of its ports
	fromCQ
	fromSRQ
	fromQP
)

func (e event) source() eventSource {
	switch e.kind {
	case ib.EventPortActive, ib.EventPortErr, ib.EventDeviceFatal:
		return eventSource{fromDevice, e.object}
	case ib.EventCQErr:
		return eventSource{fromCQ, e.object}
	case ib.EventSRQLimitReached:
		return eventSource{fromSRQ, e.object}
	default:
		return eventSource{fromQP, e.object}
	}
}

// eventQueue holds a client's unread asynchronous events, and loses none. Once it has
// maxOrderedEvents entries, an event that repeats an unread one is counted in that one's
// entry, which moves to the back. So a port's last event still gives its state.
type eventQueue struct {
	entries  list.List                       // of *eventEntry, oldest first
	bySource map[eventSource][]*list.Element // in the same order
}

type eventEntry struct {
	event
	count uint64
}

func entryOf(element *list.Element) *eventEntry { return element.Value.(*eventEntry) }

func (q *eventQueue) len() int { return q.entries.Len() }

func (q *eventQueue) push(e event) {
	if q.bySource == nil {
		q.bySource = map[eventSource][]*list.Element{}
	}
	own, entry := q.bySource[e.source()], &eventEntry{e, 1}
	if q.len() >= maxOrderedEvents {
		for i, element := range slices.Backward(own) {
			if earlier := entryOf(element); earlier.kind == e.kind {
				entry.count += earlier.count
				q.entries.Remove(element)
				own = slices.Delete(own, i, i+1)
				break
			}
		}
	}
	q.bySource[e.source()] = append(own, q.entries.PushBack(entry))
}

// pop needs the queue not to be empty.
func (q *eventQueue) pop() event {
	oldest := q.entries.Front()
	entry := entryOf(oldest)
	entry.count--
	if entry.count > 0 {
		return entry.event
	}
	q.entries.Remove(oldest)
	if rest := q.bySource[entry.source()][1:]; len(rest) > 0 {
		q.bySource[entry.source()] = rest
	} else {
		delete(q.bySource, entry.source())
	}
	return entry.event
}

// drop removes the events of an object, and reports whether it had any.
func (q *eventQueue) drop(source eventSource) bool {
	own := q.bySource[source]
	for _, element := range own {
		q.entries.Remove(element)
	}
	delete(q.bySource, source)
	return len(own) > 0
}
