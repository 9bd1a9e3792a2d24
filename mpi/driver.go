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
	var polls, stamp uint64
	for since := time.Now(); ; {
		select {
		case <-e.ctx.Done():
			return
		case <-e.kick:
		case <-timer.C:
		}
		e.lock()
		blocked, limit := e.sleepers.head != nil, longestNap
		switch {
		case e.err != nil:
		case blocked:
			e.progress(true)
		case e.polls != polls:
			limit = busyNap
		case !e.NoProgress || e.leaving:
			for e.err == nil && (e.progress(true) || e.arm()) {
				if e.nap = 0; e.contended.Load() > 0 { // the program is back
					break
				}
			}
		}
		if now := e.stamp(); now != stamp || !blocked {
			stamp, since, e.curious = now, time.Now(), false
		} else if time.Since(since) >= stalledAfter/4 {
			e.askSleepers()
		}
		stalled := time.Since(since) >= stalledAfter
		if stalled && e.nap >= longestNap {
			e.probePeers()
		}
		polls, e.nap = e.polls, min(max(2*e.nap, shortestNap), limit)
		timer.Reset(e.nap)
		if e.unlock(); stalled && !e.NoDeadlockCheck {
			e.job.stalled(e.rank)
		}
	}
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
