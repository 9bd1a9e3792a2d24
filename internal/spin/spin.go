// Package spin decides how long a waiter polls before it sleeps, and what it
// does with the processor meanwhile.
package spin

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/softhca/softhca/internal/sys"
)

const (
	// pollsPerClockRead keeps the clock, which costs several polls, off the fast path.
	pollsPerClockRead = 64
	// busyFor is how long to poll without a system call, for a peer on another core.
	busyFor = 20 * time.Microsecond
	// giveUpAfter is several times the cost of sleeping and being woken.
	giveUpAfter = 200 * time.Microsecond
	// goschedEvery lets the process's other goroutines run. Each call may wake a
	// thread, so it is too costly for every poll.
	goschedEvery = 25 * time.Microsecond
	// lateYield shows that the core went to someone who does not yield it back.
	lateYield = 750 * time.Microsecond

	sharedWaitsToMove = 4
	moveEvery         = 5 * time.Millisecond

	shortestRest = 2 * time.Millisecond
	longestRest  = time.Second
)

var origin = time.Now()

// Now returns the monotonic time since the process began.
func Now() time.Duration { return time.Since(origin) }

// A Waiter paces one wait. Its zero value is ready.
type Waiter struct {
	polls              int
	began, lastGosched time.Duration
	yielding           bool
}

// Again is called after each empty poll, and reports whether to poll again rather
// than sleep. With crowded, the awaited work needs a core that may be this one.
func (w *Waiter) Again(crowded bool) bool {
	if w.polls++; !crowded && !w.yielding && w.polls%pollsPerClockRead != 0 {
		return true
	}
	now := Now()
	if w.began == 0 {
		w.began, w.lastGosched = now, now
	}
	switch waited := now - w.began; {
	case waited > giveUpAfter:
		return false
	case now-w.lastGosched > goschedEvery:
		w.lastGosched = now
		runtime.Gosched()
		return true
	case !crowded && waited < busyFor:
		return true
	}
	first := !w.yielding
	w.yielding = true
	again := yield(now)
	if first && !crowded {
		noteNeighbour(now)
	}
	return again
}

// Two processes that yield to each other on one core stay there while another core
// idles, for the kernel moves only tasks that have not run lately. It shows as
// several waits in a row whose first yield let someone else poll in vain.
var sharedWaits, nextMove atomic.Int64

func noteNeighbour(yielded time.Duration) {
	now := Now()
	if now-yielded < busyFor/2 {
		sharedWaits.Store(0)
	} else if sharedWaits.Add(1) >= sharedWaitsToMove && now > time.Duration(nextMove.Load()) {
		sharedWaits.Store(0)
		nextMove.Store(int64(now + moveEvery))
		sys.ChangeCore()
	}
}

// A yield to a process that spins costs its whole time slice, while a sleeper is
// woken ahead of it. So after a late yield the process rests from yielding, and
// for longer each time that it happens again at once.
var restUntil, restFor atomic.Int64

func yield(now time.Duration) bool {
	until, rest := time.Duration(restUntil.Load()), time.Duration(restFor.Load())
	if now < until {
		return false
	}
	sys.Yield()
	after := Now()
	if after-now < lateYield {
		return true
	}
	if now-until < shortestRest {
		rest *= 4
	} else {
		rest = 0
	}
	rest = min(max(rest, shortestRest), longestRest)
	restFor.Store(int64(rest))
	restUntil.Store(int64(after + rest))
	return false
}
