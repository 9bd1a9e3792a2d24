package subnet

import "time"

// ticks are picoseconds, since a byte can take less than ten. They wrap after 213 days, so
// only their differences mean anything.
type ticks int64

const ticksPerNanosecond = 1000

func ticksOf(d time.Duration) ticks { return ticks(d) * ticksPerNanosecond }

func (t ticks) after(other ticks) bool { return t-other > 0 }

// duration rounds up, so that nothing is thought due before it is.
func (t ticks) duration() time.Duration {
	if t > 0 {
		t += ticksPerNanosecond - 1
	}
	return time.Duration(t / ticksPerNanosecond)
}

func later(a, b ticks) ticks {
	if a.after(b) {
		return a
	}
	return b
}

type eventKind uint8

const (
	freed   eventKind = iota // channel can send again
	reached                  // packet's head has crossed channel, into a switch
	ready                    // packet can wait for channel
	landed                   // packet is in its port's adapter
)

type event struct {
	when    ticks
	order   uint32 // among those of one time
	kind    eventKind
	channel *channel
	packet  *Packet
}

func (e *event) before(other *event) bool {
	return other.when.after(e.when) || e.when == other.when && int32(e.order-other.order) < 0
}

// agenda holds what is to happen. Most events are due at once, and bypass the heap, which is
// written out because container/heap would allocate for each.
type agenda struct {
	now     ticks
	heap    []event
	soon    []event
	taken   int // of soon
	ordered uint32
}

func (a *agenda) add(when ticks, kind eventKind, c *channel, p *Packet) {
	a.ordered++
	e := event{when, a.ordered, kind, c, p}
	if !when.after(a.now) {
		a.soon = append(a.soon, e)
		return
	}
	i := len(a.heap)
	for a.heap = append(a.heap, e); i > 0 && e.before(&a.heap[(i-1)/2]); i = (i - 1) / 2 {
		a.heap[i] = a.heap[(i-1)/2]
	}
	a.heap[i] = e
}

func (a *agenda) next() (when ticks, pending bool) {
	switch {
	case len(a.soon) > 0:
		return a.now, true
	case len(a.heap) > 0:
		return a.heap[0].when, true
	}
	return 0, false
}

// take returns the next event, if that is due by end, and moves the time to it.
func (a *agenda) take(end ticks) (e event, due bool) {
	if len(a.soon) > 0 && (len(a.heap) == 0 || a.heap[0].when.after(a.now)) {
		e = a.soon[a.taken]
		if a.taken++; 2*a.taken >= len(a.soon) {
			a.soon, a.taken = a.soon[:copy(a.soon, a.soon[a.taken:])], 0
		}
		return e, true
	}
	if len(a.heap) == 0 || a.heap[0].when.after(end) {
		return e, false
	}
	e = a.heap[0]
	a.now = later(a.now, e.when)
	a.removeFirst()
	return e, true
}

func (a *agenda) removeFirst() {
	n := len(a.heap) - 1
	last, i := a.heap[n], 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && a.heap[child+1].before(&a.heap[child]) {
			child++
		}
		if !a.heap[child].before(&last) {
			break
		}
		a.heap[i] = a.heap[child]
	}
	a.heap[i], a.heap = last, a.heap[:n]
}
