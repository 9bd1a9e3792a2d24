package mpi

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/softhca/softhca/verbs"
)

const (
	longestPause = time.Millisecond
	// retryWithin is how long the deadlock monitor waits for a lock to be tried again.
	retryWithin = 100 * time.Millisecond
)

// lockWait is a long wait for a window's lock. No packet ends it, so the waiter has to keep trying.
type lockWait struct {
	waitFor
	refusals int
	over     bool
}

// lockWait returns nil unless s waits for a lock.
func (s *sleeper) lockWait() (w *lockWait) {
	if s.about != nil {
		w, _ = s.about.task.(*lockWait)
	}
	return w
}

// awaitLock tries a lock at pauses that grow. Meanwhile it counts as a sleeper, so that it can be part of a deadlock.
func (e *engine) awaitLock(p *peer, word verbs.RemoteAddr, kind LockType) error {
	w := &lockWait{waitFor: waitFor{what: fmt.Sprintf("the window's lock at rank %d, which another rank holds", p.rank)}}
	s := &sleeper{about: &operation{task: w}}
	runtime.Callers(2, s.callers[:])
	e.sleepers.push(&s.link, s)
	defer func() {
		e.sleepers.remove(&s.link)
		// To the monitor, the end of the wait is a packet that the rank has sent itself.
		w.over, e.sent, e.received = true, e.sent+1, e.received+1
	}()
	for ; ; w.refusals++ {
		e.pause(rand.N(min(time.Duration(lockYields+w.refusals)*10*time.Microsecond, longestPause)))
		if taken, err := e.tryLock(p, word, kind); taken || err != nil {
			return err
		}
	}
}

func (e *engine) pause(d time.Duration) {
	e.unlock()
	time.Sleep(d)
	e.lock()
}

// locksAreHeld reports whether each lock that the rank waits for is refused to a try that begins after this call does.
// An earlier refusal shows nothing: the holder may have let go since, and only then have blocked.
func (e *engine) locksAreHeld() bool {
	needed := map[*lockWait]int{}
	for l := e.sleepers.head; l != nil; l = l.next {
		if w := l.item.lockWait(); w != nil {
			needed[w] = w.refusals + 2 // one try may be under way
		}
	}
	began := time.Now()
	for w, refusals := range needed {
		for w.refusals < refusals {
			if e.pause(longestPause / 4); w.over || time.Since(began) > retryWithin {
				return false
			}
		}
	}
	return true
}
