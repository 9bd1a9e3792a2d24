package ring

import (
	"slices"
	"sort"
	"sync/atomic"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
)

const (
	// alwaysWatched rings cost less to poll than to stop and start watching.
	alwaysWatched = 4
	// sweepEvery is the number of polls after which a silent ring stops being watched.
	sweepEvery = 4096
	// patience is how many polls in a row may leave a ring's completions waiting.
	patience = 8
)

// Track is the reader's record of one work queue.
type Track struct {
	ID       QueueID
	QPN      ib.QPN
	Receives *RecvQueue // if it is a queue pair's own receive queue
	SRQ      *Supplier  // where its requests come from, if they are shared

	sequence uint64 // of the next completion
	freed    uint64
	held     []uint64 // the positions of its completions in the reader's heldQueue
}

// Freed returns the position before which the work queue's slots are free again.
// As on hardware, only polling a completion frees its request and those before it.
func (t *Track) Freed() uint64 { return atomic.LoadUint64(&t.freed) }

// departure is a completion that has left its queue, and whose request's slot is still to free.
type departure struct {
	track    *Track
	position uint64
}

// source is the reader's end of one ring.
type source struct {
	cqRing
	next      uint64
	recent    *Track // saves a look-up while one work queue has a run
	isWatched bool
	sweptAt   uint64 // next, at the last sweep
	waited    int
}

// Reader merges the rings of a completion queue. The caller serialises all calls.
// One poll is a Begin, calls to Next, and an End.
type Reader struct {
	arena  Arena
	layout CQLayout
	shared *cqShared

	all     []*source
	watched []*source // in the order of all, so that a send's completion precedes its reply's
	ready   []*source // those that had something at Begin
	turn    int
	polls   uint

	receiving *Track // the receive queue that completed last
	tracks    map[QueueID]*Track
	departed  []departure
	held      heldQueue
	heard     uint32 // the generation of the channel's last event
}

// Reader returns the owner's end of a completion queue.
func (a Arena) Reader(l CQLayout) *Reader {
	return &Reader{arena: a, layout: l, shared: at[cqShared](a, l.Offset), tracks: map[QueueID]*Track{}}
}

// Follow starts to deliver the completions of a new work queue.
func (r *Reader) Follow(t *Track) { r.tracks[t.ID] = t }

// Forget drops the completions of a work queue that will get no more. Others keep their order.
func (r *Reader) Forget(t *Track) {
	id := t.ID
	r.Begin() // an overrun that they were part of still counts
	for _, position := range t.held {
		r.depart(t, position)
	}
	sys.Release64(&r.shared.held, uint64(r.held.count-len(t.held)))
	r.findReady()
	for c, track := r.take(); c != nil; c, track = r.take() {
		if track == t {
			r.depart(t, c.Position)
		} else {
			r.held.push(c, track)
		}
	}
	delete(r.tracks, id)
	t.ID = 0
	r.held.drop(t)
	r.End()
	if r.held.count > int(r.layout.Depth) {
		atomic.OrUint32(&r.shared.attention, overrun)
	}
	if t.SRQ != nil && atomic.LoadUint32(&r.shared.attention)&overrun != 0 {
		t.SRQ.freeClaimsOf(id) // their completions were lost
	}
}

// Moved follows the queue to where the daemon has put it for a resize.
func (r *Reader) Moved(l CQLayout) {
	r.layout, r.shared = l, at[cqShared](r.arena, l.Offset)
	r.all, r.watched, r.ready = nil, nil, nil
}

// Begin starts a poll. It reports whether there may be completions, and whether the queue has overrun.
func (r *Reader) Begin() (pending, overran bool) {
	attention := r.findReady()
	sources := len(r.ready) + min(r.held.count, 1)
	if sources > 1 {
		if r.overfull() {
			attention |= atomic.OrUint32(&r.shared.attention, overrun) | overrun
		}
		r.promoteStarved()
	}
	return sources > 0, attention&overrun != 0
}

func (r *Reader) findReady() (attention uint32) {
	if attention = atomic.LoadUint32(&r.shared.attention); attention&nudged != 0 {
		atomic.AndUint32(&r.shared.attention, ^uint32(nudged))
		r.rewatch(false)
	} else if r.polls++; r.polls%sweepEvery == 0 && len(r.watched) > alwaysWatched {
		r.rewatch(true)
	}
	r.ready, r.turn = r.ready[:0], 0
	for _, s := range r.watched {
		if s.published(s.next) != nil {
			r.ready = append(r.ready, s)
		}
	}
	return attention
}

// rewatch watches every ring that has news. With sweep it lets go of silent ones.
func (r *Reader) rewatch(sweep bool) {
	for count := int(min(atomic.LoadUint32(&r.shared.ringCount), MaxRings)); len(r.all) < count; {
		r.all = append(r.all, &source{cqRing: r.arena.cqRing(r.layout, uint64(r.shared.rings[len(r.all)]))})
	}
	r.watched = r.watched[:0]
	for _, s := range r.all {
		if sweep {
			if s.isWatched && s.sweptAt == s.next {
				s.isWatched = false
				sys.Store32(&s.watched, 0)
			}
			s.sweptAt = s.next
		}
		if !s.isWatched && s.published(s.next) != nil {
			s.isWatched = true
			sys.Store32(&s.watched, 1)
		}
		if s.isWatched {
			r.watched = append(r.watched, s)
		}
	}
}

// overfull reports whether the rings together hold more than the queue may. No
// producer can see that cheaply, and the total only grows between polls.
func (r *Reader) overfull() bool {
	room := int(r.layout.Depth) - r.held.count
	share := uint64(max(room, 0) / len(r.ready))
	if !slices.ContainsFunc(r.ready, func(s *source) bool { return s.published(s.next+share) != nil }) {
		return false
	}
	for _, s := range r.ready {
		room -= sort.Search(len(s.slots), func(i int) bool { return s.published(s.next+uint64(i)) == nil })
	}
	return room < 0
}

func (r *Reader) promoteStarved() {
	for i, s := range r.ready {
		if s.waited++; s.waited > patience && s.waited > r.ready[r.turn].waited {
			r.turn = i
		}
	}
}

// Next delivers a completion, which is valid until End, or returns nil.
func (r *Reader) Next() (c *Completion, t *Track) {
	if r.held.count > 0 {
		c, t = r.held.pop()
		sys.Release64(&r.shared.held, uint64(r.held.count))
	} else if c, t = r.take(); c == nil {
		return nil, nil
	}
	if r.depart(t, c.Position); t.Receives != nil {
		r.receiving = t
	}
	return c, t
}

func (r *Reader) depart(t *Track, position uint64) {
	if last := len(r.departed) - 1; last >= 0 && r.departed[last].track == t && t.SRQ == nil {
		r.departed[last].position = position // it frees all before it
	} else {
		r.departed = append(r.departed, departure{t, position})
	}
}

// Anticipate follows an empty poll. It fetches the buffer that the next message will
// probably fill, so that its data crosses from the sender's core together with its
// completion, and not after it.
func (r *Reader) Anticipate() {
	if t := r.receiving; t != nil && t.ID != 0 {
		if _, sge := t.Receives.First(t.freed); sge.Length != 0 {
			sys.PrefetchRead(uintptr(sge.Addr))
		}
	}
}

// take stays with one ring until it is empty, or its next completion must wait
// for an earlier one of the same work queue in another ring.
func (r *Reader) take() (*Completion, *Track) {
	for stalled := 0; stalled < len(r.ready); {
		s := r.ready[r.turn]
		if slot := s.published(s.next); slot != nil {
			if s.recent == nil || s.recent.ID != slot.Queue {
				s.recent = r.tracks[slot.Queue]
			}
			switch t := s.recent; {
			case t == nil || slot.sequence < t.sequence:
				s.next++
				stalled = 0
				continue
			case slot.sequence == t.sequence:
				s.next++
				s.waited = 0
				t.sequence++
				return &slot.Completion, t
			}
		}
		stalled++
		if r.turn++; r.turn == len(r.ready) {
			r.turn = 0
		}
	}
	return nil, nil
}

// End gives the slots that were read back to their producers, and only then frees
// their requests' slots: a request posted into one must find room for its completion.
func (r *Reader) End() {
	for _, s := range r.ready {
		sys.Release64(&s.head, s.next)
	}
	if r.held.count > 0 {
		sys.Release64(&r.shared.held, uint64(r.held.count))
	}
	for _, d := range r.departed {
		if d.track.SRQ != nil {
			d.track.SRQ.free(d.position)
		} else {
			sys.Release64(&d.track.freed, d.position+1)
		}
	}
	r.departed = r.departed[:0]
}

// Arm asks for one event at the next completion, or at the next urgent one.
// A wish for any completion is not narrowed by a later call.
func (r *Reader) Arm(l Listener, solicitedOnly bool) {
	word := &r.shared.arms[l]
	arm := atomic.LoadUint32(word)
	mode := uint32(armedAny)
	if solicitedOnly && arm&armedAny == 0 {
		mode = armedSolicited
	}
	if l == Channel && arm&(armedAny|armedSolicited) == 0 {
		// Their producers may have yet to announce what is there, or has even been polled.
		r.findReady()
		for _, s := range r.watched {
			sys.Release64(&s.armedAt, max(s.next, atomic.LoadUint64(&s.tail)))
		}
	}
	generation := (arm>>armBits + 1) << armBits
	if l == Channel && int32(generation-r.heard) <= 0 {
		r.heard = generation - 1<<30 // or after 2^29 armings with no event, Fresh would take the next for an old one
	}
	sys.Store32(word, generation|mode)
}

// Fresh reports whether e is the first event that the channel got for its arming.
func (r *Reader) Fresh(e Event) bool {
	generation := uint32(e)
	if int32(generation-r.heard) <= 0 {
		return false
	}
	r.heard = generation
	// Its producer may be slow to disarm.
	for _, mode := range [...]uint32{armedAny, armedSolicited} {
		atomic.CompareAndSwapUint32(&r.shared.arms[Channel], generation|mode, generation)
	}
	return true
}
