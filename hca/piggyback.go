package hca

import (
	"slices"
	"time"
)

// answersWithin is how soon after a message a program must send, for that to count as its answer.
const answersWithin = 50 * time.Microsecond

// piggyback lets an acknowledgement wait for the program's answer, and leave in the same
// system call, which halves the calls of a ping-pong. It waits only while answers do come.
type piggyback struct {
	heard   time.Duration // when the last request came, until it has been answered
	answers bool          // the last one was answered in time
	held    bool
}

// holdAck reports whether q's acknowledgement can wait.
func (a *adapter) holdAck(q *queuePair) bool {
	p := &q.piggyback
	switch {
	case !q.machine.OwesOnlyAck():
		return false
	case p.heard != 0 && (p.held || !p.answers): // a stream
		p.heard, p.answers = a.now, false
		return false
	}
	if p.heard = a.now; p.answers && !p.held {
		p.held, a.holding = true, append(a.holding, q)
	}
	return p.held
}

func (p *piggyback) waits() bool { return p.held && p.answers && p.heard != 0 }

// sending notes that a request leaves.
func (p *piggyback) sending(now time.Duration) {
	if p.heard != 0 {
		p.heard, p.answers = 0, now-p.heard < answersWithin
	}
}

// releaseAcks sends those that have waited in vain, or all: a control call may close their queue pairs.
func (a *adapter) releaseAcks(all bool) {
	if len(a.holding) == 0 {
		return
	}
	a.holding = slices.DeleteFunc(a.holding, func(q *queuePair) bool {
		p := &q.piggyback
		if p.waits() && !all && a.now-p.heard < answersWithin {
			return false
		}
		if p.held, p.answers = false, p.answers && p.heard == 0; q.isFar() && !q.unplugged {
			a.answer(q)
		}
		return true
	})
}
