// Package spin decides how long a waiter polls before it sleeps, and what it
// does with the processor meanwhile.
package spin

import (
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/softhca/softhca/internal/sys"
)

const (
	// pollsPerClockRead keeps the clock, which costs several polls, off the fast path.
	pollsPerClockRead = 32
	// busyFor is how long to poll without a system call, for a peer on another core.
	busyFor = 20 * time.Microsecond
	// trialFor is the same for work that passes through the daemon: a few context switches.
	trialFor          = 10 * time.Microsecond
	mostBetweenTrials = 128
	// giveUpAfter is several times the cost of sleeping and being woken.
	giveUpAfter = 200 * time.Microsecond
	// goschedEvery lets the process's other goroutines run. Each call may wake a thread,
	// so it is too costly for every poll, and is left out while a waiter spins alone.
	goschedEvery = 25 * time.Microsecond
	// lateYield shows that the core went to someone who does not yield it back.
	lateYield = 750 * time.Microsecond

	sharedWaitsToMove = 4
	// moveOneIn breaks the symmetry, or both would move and meet again.
	moveOneIn = 8
	moveEvery = 2 * time.Millisecond

	shortestRest = 2 * time.Millisecond
	longestRest  = time.Second
)

var origin = time.Now()

// Now returns the monotonic time since the process began.
func Now() time.Duration { return time.Since(origin) }

// For waits for a moment that is too short to sleep, and touches no shared memory.
func For(d time.Duration) {
	for end := Now() + d; Now() < end; {
	}
}

// A Waiter paces one wait. Its zero value is ready for a peer that executes its own requests.
type Waiter struct {
	// Habit is for work that has to pass through the daemon, which may need this very core.
	Habit *Habit
	// Costly says that each poll is a system call, beside which a look at the clock is cheap.
	Costly bool

	polls              int
	began, lastGosched time.Duration
	yielding, company  bool
}

// Again is called after each empty poll, and reports whether to poll again rather than sleep.
func (w *Waiter) Again() bool {
	if w.polls++; w.polls == 1 && w.Habit != nil {
		w.yielding = w.Habit.yieldsAtOnce()
	} else if !w.yielding && !w.Costly && w.polls%pollsPerClockRead != 0 {
		return true
	}
	return w.look()
}

// lastToLook is when the process's latest wait began, by which an earlier one learns that it has company.
var lastToLook atomic.Int64

var oneProcessor = runtime.GOMAXPROCS(0) == 1

func (w *Waiter) look() bool {
	now := Now()
	if w.began == 0 {
		w.began, w.lastGosched, w.company = now, now, oneProcessor
		lastToLook.Store(int64(now))
	} else if !w.company && lastToLook.Load() != int64(w.began) {
		w.company = true
		lastToLook.Store(0) // so that the other finds out too
	}
	switch waited := now - w.began; {
	case waited > giveUpAfter:
		return false
	case w.company && now-w.lastGosched > goschedEvery:
		w.lastGosched = now
		runtime.Gosched()
		return true
	case w.yielding:
		return yield(now)
	case waited < busyFor && (w.Habit == nil || waited < trialFor):
		return true
	}
	w.yielding = true
	again := yield(now)
	if w.Habit != nil {
		w.Habit.trialFailed()
	} else {
		noteNeighbour(now)
	}
	return again
}

// A Habit learns, for one kind of wait, whether to yield. A needless yield costs a
// system call and often two context switches, and a missing one keeps the awaited
// process off its core. So now and then a wait tries doing without.
type Habit struct {
	yields  atomic.Int32 // waits to go before the next trial
	backoff atomic.Int32 // what yields was last set to; negative during a trial
}

func (h *Habit) yieldsAtOnce() bool {
	if h.yields.Load() > 0 {
		h.yields.Add(-1)
		return true
	}
	if backoff := h.backoff.Load(); backoff != 0 {
		h.backoff.Store(min(-backoff, 0)) // 0 if the last trial did not fail
	}
	return false
}

func (h *Habit) trialFailed() {
	backoff := min(max(-2*h.backoff.Load(), 2), mostBetweenTrials)
	h.backoff.Store(backoff)
	h.yields.Store(backoff)
}

// Two processes that yield to each other on one core stay there while another core
// idles, for the kernel moves only tasks that have not run lately. It shows as
// several waits in a row whose first yield let someone else poll in vain.
var sharedWaits, nextMove atomic.Int64

func noteNeighbour(yielded time.Duration) {
	now := Now()
	if now-yielded < busyFor/2 {
		sharedWaits.Store(0)
	} else if sharedWaits.Add(1) >= sharedWaitsToMove && rand.N(moveOneIn) == 0 && now > time.Duration(nextMove.Load()) {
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
