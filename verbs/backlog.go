package verbs

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/softhca/softhca/internal/ring"
)

// backlog holds the events that a channel has moved out of its pipe; see [ring.ChannelMarker].
// They are older than any that are still in the pipe. The pipe is read only under its lock.
type backlog struct {
	mu      sync.Mutex
	events  []*CQ       // oldest first; those of closed queues are passed over
	byCQ    map[*CQ]int // how many of events each open queue has
	waiting int         // the sum of those
	marked  bool        // the pipe holds the marker
	stopped bool        // the pipe is closed
}

// take returns the queue of the oldest event, or nil if there is none.
func (ch *CompChannel) take() (cq *CQ, open bool) {
	b := &ch.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return nil, false
	}
	if b.waiting > 0 {
		cq = b.pop()
	}
	for more := true; cq == nil && more; {
		cq, more = ch.readEvent()
	}
	ch.keepReadiness()
	return cq, true
}

// collect empties the pipe into the backlog. If closed is not nil, the events of that queue go.
func (ch *CompChannel) collect(closed *CQ) {
	b := &ch.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return
	}
	for range ch.pipe.fd.PipeLength() / ring.EventSize {
		ch.moveEvent()
	}
	b.drop(closed)
	ch.keepReadiness()
}

// keepReadiness leaves the pipe readable just if there is an event, or the daemon has gone.
func (ch *CompChannel) keepReadiness() {
	b, lost := &ch.backlog, ch.device.client.Err() != nil
	for more := !lost; more && b.marked && b.waiting == 0; {
		more = ch.moveEvent()
	}
	if !b.marked && (b.waiting > 0 || lost) {
		b.marked = true
		ch.pipe.signal.Signal(uint64(ring.ChannelMarker))
	}
}

func (ch *CompChannel) moveEvent() (more bool) {
	cq, more := ch.readEvent()
	if cq != nil {
		ch.backlog.push(cq)
	}
	return more
}

// readEvent reads one word, if the pipe has one. cq is nil for the marker and for a stale event.
func (ch *CompChannel) readEvent() (fired *CQ, read bool) {
	var word [ring.EventSize]byte
	if ch.pipe.fd.Read(word[:]) != len(word) {
		return nil, false
	}
	event := ring.Event(binary.NativeEndian.Uint64(word[:]))
	if event == ring.ChannelMarker {
		ch.backlog.marked = false
	} else if cq := ch.device.findCQ(event); cq != nil {
		cq.withReader(func(r *ring.Reader) {
			if r.Fresh(event) {
				fired = cq
			}
		})
	}
	return fired, true
}

func (b *backlog) push(cq *CQ) {
	b.events = append(b.events, cq)
	b.byCQ[cq]++
	b.waiting++
}

// pop needs an event to be waiting.
func (b *backlog) pop() *CQ {
	oldest := slices.IndexFunc(b.events, func(cq *CQ) bool { return b.byCQ[cq] > 0 })
	cq := b.events[oldest]
	b.byCQ[cq]--
	b.waiting--
	if b.waiting == 0 {
		b.events = b.events[:0] // so that its room is used again
	} else {
		b.events = b.events[oldest+1:]
	}
	return cq
}

func (b *backlog) drop(closed *CQ) {
	b.waiting -= b.byCQ[closed]
	delete(b.byCQ, closed)
	if len(b.events) > 2*b.waiting {
		b.events = slices.DeleteFunc(b.events, func(cq *CQ) bool { return b.byCQ[cq] == 0 })
	}
}
