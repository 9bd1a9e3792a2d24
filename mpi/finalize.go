package mpi

import (
	"cmp"
	"slices"

	"github.com/softhca/softhca/verbs"
)

// finalizing is a rank's state in Finalize.
type finalizing struct {
	begun bool
	// closing counts the calls of Win.Free and File.Close that are under way. Like Finalize, programs defer them.
	closing int
	pings   int // that have not been answered
	// activity changes whenever one of the program's operations moves on, other than by a send that is over at once.
	activity uint64
}

// whileClosing runs a collective that the program may have deferred, and so may have an error to print after.
func (e *engine) whileClosing(collective func() error) error {
	e.locked(func() { e.final.closing++ })
	defer e.locked(func() { e.final.closing-- })
	return collective()
}

// finalize returns once all ranks have called it, and every operation that can complete has.
func (e *engine) finalize(world *Comm) error {
	var err error
	e.locked(func() {
		err = e.unheardError()
		e.final.begun = true
		e.Rings = Off // one that is offered from here on would never be used
	})
	if err != nil { // other ranks may be waiting for that request
		return err
	}
	if err := e.quiesce(world); err != nil {
		return err
	}
	leftOver, err := e.fallSilent()
	if err != nil {
		return err
	}
	// A rank with something left over goes through this barrier too, so that every rank's Finalize returns.
	err = e.job.leave()
	return cmp.Or(leftOver, err)
}

// quiesce returns once no operation of any rank can move any further. In most jobs no rank has an operation
// pending and as many messages have been received as sent, which one sum over all ranks shows.
//
// Otherwise the ranks go through rounds, in each of which a rank:
//
//  1. pings each peer behind all that it has sent there, and waits for the answers and for its matched transfers;
//  2. learns from all ranks whether any has operations pending, and whether any has moved since the last round began.
//
// After step 2, all that any rank had sent before the round has arrived.
func (e *engine) quiesce(world *Comm) error {
	e.lock()
	e.endBurst()
	pending, unmatched := len(e.pendingOperations()), e.unmatched
	e.unlock()
	pending, unmatched, err := sumOverRanks(world, pending, unmatched)
	if err != nil || pending == 0 && unmatched == 0 {
		return err
	}
	var atLastRound uint64
	for first := true; ; first = false {
		e.lock()
		pending, moved, atThisRound := len(e.pendingOperations()), 0, e.final.activity
		err := e.pingPeers()
		if first || e.final.activity != atLastRound {
			moved = 1
		}
		atLastRound = atThisRound
		e.unlock()
		if err == nil {
			pending, moved, err = sumOverRanks(world, pending, moved)
		}
		if err != nil || pending == 0 || moved == 0 {
			return err
		}
	}
}

// sumOverRanks is Finalize's collective.
func sumOverRanks(world *Comm, a, b int) (sumA, sumB int, err error) {
	sums := []int{a, b}
	s := world.plan(finalizeCall, intElement, operator{kernel: Sum[int]().kernel}, noRoot)
	s.allreduceDoubling(bytesOf(sums), bytesOf(sums))
	err = s.run()
	return sums[0], sums[1], err
}

func (e *engine) pingPeers() error {
	if e.err != nil {
		return e.err
	}
	e.endBurst()
	for _, p := range e.peers {
		if p != nil && (p.posted > 0 || p.queue.head != nil) {
			e.final.pings++
			e.tell(p, pingPacket, ticket{}, nil)
		}
	}
	e.progress(true)
	about := &operation{task: waitFor{what: "its last transfers"}}
	return e.await(about, func() bool { return e.final.pings == 0 && !e.transferring() })
}

// transferring reports whether the rank has work that ends without any further call by any rank.
func (e *engine) transferring() bool {
	return len(e.runnable) > 0 ||
		slices.ContainsFunc(e.meetings, func(op *operation) bool { return op != nil && op.mode == receiving }) ||
		slices.ContainsFunc(e.polled, func(t *partitioned) bool { return t.writes > 0 || t.canWrite() })
}

// fallSilent waits until the rank has nothing in flight. The rank posts nothing after that, since a peer may have closed its QP.
func (e *engine) fallSilent() (leftOver, err error) {
	e.lock()
	defer e.unlock()
	err = e.await(nil, e.drained)
	if e.Trace != nil {
		e.traceSummary()
	}
	if err != nil {
		return nil, err
	}
	e.leaving = true
	e.kickDriver()
	return cmp.Or(e.unheardError(), e.unreceivedError(), e.pendingError()), nil
}

// drained reports whether all has left and has been acknowledged, and no connection is half made.
// This is also the last moment at which a lost host can be noticed: a launcher would wait for it for ever.
func (e *engine) drained() bool {
	for _, p := range e.backlog {
		if p.queue.head != nil || p.owes.credits || p.owes.wakeUp {
			return false
		}
	}
	acknowledged := true
	for _, p := range e.byQPN {
		if p.completed == p.posted {
			continue
		}
		acknowledged = false
		if p.signaled != p.posted && e.hasRoom(p, 1) {
			e.write(p, nil, verbs.RemoteAddr{}, nil)
		}
	}
	return acknowledged && e.connecting == 0
}
