package mpi

import (
	"time"

	"github.com/softhca/softhca/internal/stall"
	"github.com/softhca/softhca/verbs"
)

const (
	// While the program makes progress itself, the driver only looks in, ever less often.
	shortestNap = time.Millisecond
	busyNap     = 8 * time.Millisecond
	// stalledAfter is how long nothing must move before a blocked rank says so.
	stalledAfter = 250 * time.Millisecond
	longestNap   = stall.HintEvery
	// probeEvery is how often a rank that is blocked or polls checks that other hosts are there.
	probeEvery = time.Second
)

// listenForEvents turns completion events into wake-ups.
func (e *engine) listenForEvents() {
	for {
		if _, err := e.channel.GetCQEvent(e.ctx); err != nil {
			if e.ctx.Err() == nil {
				e.locked(func() { e.broke(err) })
			}
			return
		}
		e.locked(e.rouse)
	}
}

// rouse has someone look for work.
func (e *engine) rouse() {
	if e.sleepers.head != nil {
		e.woken.Broadcast()
	} else {
		e.kickDriver()
	}
}

// nudge is for a caller who leaves work behind, or goes to sleep. It has the driver look soon.
func (e *engine) nudge() {
	if e.nap > shortestNap {
		e.kickDriver()
	}
}

func (e *engine) kickDriver() {
	e.nap = 0
	select {
	case e.kick <- struct{}{}:
	default:
	}
}

// drive makes progress while the program does not.
//
// A write that crosses with the news that its receiver sleeps wakes nobody. So the
// driver also looks by the clock, at intervals that double while nothing happens.
func (e *engine) drive() {
	timer := time.NewTimer(shortestNap)
	defer timer.Stop()
	var polls uint64
	for probed := time.Now(); ; {
		select {
		case <-e.ctx.Done():
			return
		case <-e.kick:
		case <-timer.C:
		}
		e.lock()
		limit := longestNap
		switch {
		case e.err != nil:
		case e.leaving: // peers may still be waking it, and wait for those sends to complete
			_ = e.recvCQ.ReqNotify(false) // polling finds a queue that has failed
			for e.err == nil && e.takeShared() {
			}
		case e.sleepers.head != nil:
			e.progress(true)
		case e.polls != polls:
			limit = busyNap
		case !e.NoProgress:
			for e.err == nil && (e.progress(true) || e.arm()) {
				if e.nap = 0; e.contended.Load() > 0 { // the program is back
					break
				}
			}
		}
		stalled := e.noteStall()
		if (e.hasPolled || stalled && time.Since(e.blockedSince) >= probeEvery) && time.Since(probed) >= probeEvery && e.err == nil && !e.leaving {
			probed, e.hasPolled = time.Now(), false
			e.probePeers()
		}
		polls, e.nap = e.polls, min(max(2*e.nap, shortestNap), limit)
		timer.Reset(e.nap)
		e.unlock()
		if stalled && !e.NoDeadlockCheck {
			e.job.stalled(e.rank)
		}
	}
}

// noteStall times how long the rank has been blocked with no packet coming or going, and reports whether that is long.
func (e *engine) noteStall() bool {
	switch {
	case e.waiters == 0 && e.sleepers.head == nil:
		e.blockedSince, e.curious = time.Time{}, false
		return false
	case e.blockedSince.IsZero() || e.blockedAt != e.stamp():
		e.blockedSince, e.blockedAt, e.curious = time.Now(), e.stamp(), false
	case time.Since(e.blockedSince) >= stalledAfter/4:
		e.askSleepers()
	}
	return time.Since(e.blockedSince) >= stalledAfter
}

// stamp changes with every packet.
func (e *engine) stamp() uint64 { return e.sent + e.received }

// probePeers finds out whether the other hosts are still there, which only a request can.
func (e *engine) probePeers() {
	for _, p := range e.peers {
		switch {
		case p == nil || p.local:
		case p.state == unconnected && (p.posts.head != nil || p.ward):
			e.reach(p)
		case p.signaled == p.completed && e.hasRoom(p, 1):
			e.write(p, nil, verbs.RemoteAddr{}, nil)
		}
	}
	e.reap()
}
