package ring

import "slices"

type heldCompletion struct {
	Completion
	track *Track
}

// heldQueue has the completions that the reader moved out of the rings to get at those of
// a work queue that was going. They are older than all that are still in the rings.
//
// Dropping a work queue costs only as much as it has completions: they stay in entries,
// and are passed over, until they are half of them.
type heldQueue struct {
	entries []heldCompletion
	count   int // of the entries whose work queues are still followed
}

func (h *heldQueue) push(c *Completion, t *Track) {
	h.entries = append(h.entries, heldCompletion{*c, t})
	t.held = append(t.held, c.Position)
	h.count++
}

// pop needs a count above 0.
func (h *heldQueue) pop() (*Completion, *Track) {
	for h.entries[0].track.ID == 0 {
		h.entries = h.entries[1:]
	}
	oldest := &h.entries[0]
	h.entries, oldest.track.held = h.entries[1:], oldest.track.held[1:]
	h.count--
	return &oldest.Completion, oldest.track
}

// drop removes the completions of t, whose ID has been cleared.
func (h *heldQueue) drop(t *Track) {
	h.count -= len(t.held)
	t.held = nil
	if len(h.entries) > 2*h.count {
		h.entries = slices.DeleteFunc(h.entries, func(e heldCompletion) bool { return e.track.ID == 0 })
	}
}
