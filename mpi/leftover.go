package mpi

import (
	"fmt"
	"slices"
)

// isHandshake reports whether a header is of the messages by which partitioned requests match.
// Those are the library's own, and stay behind if such a request is made and never used.
func (h *header) isHandshake() bool { return h.context%contexts >= toReceiverContext }

// pendingOperations returns the sends, receives and partitioned requests that are under way. One may be listed twice.
func (e *engine) pendingOperations() (ops []*operation) {
	note := func(op *operation) {
		if op != nil {
			ops = append(ops, op)
		}
	}
	for _, t := range e.polled {
		note(t.op)
	}
	for _, s := range e.runnable {
		note(s.op)
	}
	for _, op := range e.meetings {
		note(op)
	}
	for l := e.anyPosts.head; l != nil; l = l.next {
		note(l.item)
	}
	for _, p := range e.peers {
		if p == nil {
			continue
		}
		note(p.filling.op)
		for l := p.posts.head; l != nil; l = l.next {
			note(l.item)
		}
		for l := p.queue.head; l != nil; l = l.next {
			note(l.item.op)
		}
	}
	return ops
}

// pendingError tells of an operation that nothing can complete any more.
func (e *engine) pendingError() error {
	ops := e.pendingOperations()
	i := slices.IndexFunc(ops, func(op *operation) bool { return !op.header.isHandshake() })
	if i < 0 {
		return nil
	}
	op, remedy := ops[i], "match it, or Cancel it"
	if op.parent != nil {
		op = op.parent.op
	}
	if op.mode == composite {
		remedy = "complete it at all of its ranks"
	}
	ranks, what := e.awaited(op)
	if len(ranks) > 0 {
		what = fmt.Sprintf("rank %d: %s", ranks[0], what)
	}
	return e.errorf(ErrPending, "Finalize finds a request that never completed; it waits for %s; %s", what, remedy)
}

// unreceivedError tells of a message that has arrived, and that the program has not received.
func (e *engine) unreceivedError() error {
	var messages []*message
	for _, q := range []*queue[message]{&e.unexpected, &e.probed} {
		for l := q.head; l != nil; l = l.next {
			switch m := l.item; {
			case m.header.flags&readyFlag != 0:
				return e.notReady(m)
			case m.header.check != 0:
				return e.leftOver(m)
			case !m.header.isHandshake():
				messages = append(messages, m)
			}
		}
	}
	if len(messages) == 0 {
		return nil
	}
	m, more := messages[0], ""
	if len(messages) > 1 {
		more = fmt.Sprintf(", and %d more", len(messages)-1)
	}
	return e.errorf(ErrPending, "Finalize finds a message that was never received: %d B from rank %d with tag %d%s; receive every message that is sent",
		m.size, m.peer.rank, m.header.tag, more)
}
