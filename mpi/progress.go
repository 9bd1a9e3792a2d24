package mpi

import (
	"context"
	"runtime"
	"time"

	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/sys"
)

// manner is how a rank waits, by who else needs its core.
type manner uint8

const (
	spinning     manner = iota // nobody
	besideDaemon               // a daemon that carries its packets
	amongProcesses
	amongRanks // goroutines
)

const (
	// queuesEvery is how often rings that have traffic let the completion queues have a turn, which cost more to poll.
	queuesEvery = 8
	// pollsPerPause is how long a spinning waiter keeps the lock when nobody asks for it.
	pollsPerPause = 64
	// A goroutine among many sleeps only after both of these.
	leastYields = 16
	yieldFor    = 200 * time.Microsecond
	// A process among many waits for several of them to take their turns, and waking it would cost several switches more.
	crowdedYieldFor = 2 * time.Millisecond
)

// progress does what can be done without waiting, and reports whether anything was. Unless it is
// thorough, it may leave the completion queues for a later call.
func (e *engine) progress(thorough bool) (moved bool) {
	e.polls++
	for _, p := range e.rings {
		moved = e.takeFromRing(p) || moved
	}
	if thorough = thorough || len(e.rings) == 0 || e.polls%queuesEvery == 0; thorough {
		moved = e.takeShared() || moved
	}
	if thorough && (e.flying > 0 || e.polls%(4*queuesEvery) == 0) || e.flying > 0 && !moved {
		moved = e.reap() || moved
	}
	if len(e.backlog)+len(e.runnable)+len(e.polled) > 0 {
		moved = e.advanceWork() || moved
	}
	if moved && e.sleepers.head != nil {
		e.woken.Broadcast()
	}
	return moved
}

func (e *engine) advanceWork() (moved bool) {
	moved = e.flushAll()
	for len(e.runnable) > 0 {
		last := len(e.runnable) - 1
		s := e.runnable[last]
		e.runnable, moved = e.runnable[:last], true
		s.advance()
	}
	for i := len(e.polled) - 1; i >= 0; i-- { // each may remove itself
		if e.polled[i].poll() {
			moved = true
			e.final.activity++
		}
	}
	return moved
}

// poll is progress for a call that must not wait.
func (e *engine) poll() error {
	e.hasPolled = true
	for i := 0; i < ringSlots && e.err == nil && e.progress(true) && len(e.backlog) == 0; i++ {
	}
	if manner := e.manner; manner != spinning { // the caller may be polling in a loop
		e.unlock()
		new(pacer).again(e, max(manner, amongProcesses))
		e.lock()
	}
	return e.err
}

// await makes progress until done, or the rank fails. about says what is waited for.
func (e *engine) await(about *operation, done func() bool) error {
	return e.awaitOrEnd(context.Background(), about, done)
}

// awaitOrEnd is await that also returns when ctx ends.
func (e *engine) awaitOrEnd(ctx context.Context, about *operation, done func() bool) error {
	if e.Trace != nil {
		defer func(began time.Duration) { e.tally.waited += spin.Now() - began }(spin.Now())
	}
	var pace pacer
	slept := false
	for polls := 1; e.err == nil && !done(); polls++ {
		moved := e.progress(e.manner != spinning)
		if moved {
			if pace = (pacer{}); done() {
				break
			}
		}
		if polls%pollsPerPause != 0 && (moved || e.manner == spinning) && e.contended.Load() == 0 {
			continue
		}
		if ctx.Err() != nil {
			e.endWait(slept)
			e.hasPolled = true
			e.nudge()
			return ctx.Err()
		}
		manner := e.manner
		e.unlock()
		again := pace.again(e, manner)
		e.lock()
		if again || e.err != nil || done() {
			continue
		}
		if !slept {
			slept = true
			e.waiters++
		}
		if e.sleep(ctx, about) {
			pace = pacer{}
		}
	}
	e.endWait(slept)
	if len(e.backlog) > 0 {
		e.nudge()
	}
	return e.err
}

func (e *engine) endWait(slept bool) {
	if slept {
		e.waiters--
	}
}

// pacer paces one wait.
type pacer struct {
	spin.Waiter
	yields int
	began  time.Duration
}

// again passes the processor on as the manner asks, and reports whether to poll again rather than sleep.
func (p *pacer) again(e *engine, m manner) bool {
	if m == amongRanks {
		runtime.Gosched()
		if p.yields++; p.yields == leastYields {
			p.began = spin.Now()
		}
		return p.yields <= leastYields || spin.Now()-p.began < yieldFor
	}
	if e.contended.Load() > 0 {
		runtime.Gosched()
	}
	if m == amongProcesses {
		sys.Yield()
		if p.yields++; p.yields == 2 {
			p.began = spin.Now()
		}
		return p.yields <= 2 || spin.Now()-p.began < crowdedYieldFor
	}
	if p.Costly = true; m == besideDaemon {
		p.Habit = &e.habit
	}
	return p.Again()
}

// arm makes whatever comes next cause a completion event, and reports whether something has come already.
func (e *engine) arm() (moved bool) {
	for _, p := range e.watched {
		if !p.armed && e.hasRoom(p, 1) {
			p.armed = true
			p.naps++
			e.writeWord(p, p.naps, plus(p.theirCell, napsAt), nil)
		}
	}
	e.reap()                                                    // so that those writes do not look like news
	_, _ = e.sendCQ.ReqNotify(false), e.recvCQ.ReqNotify(false) // polling finds a queue that has failed
	return e.reap() || e.progress(true)
}

// sleeper is a goroutine that is blocked in a call.
type sleeper struct {
	link    link[sleeper]
	about   *operation
	callers [16]uintptr
	// cancellable says that the call has a context of its own, whose end would not abort the job.
	cancellable bool
}

// askSleepers has blocked calls go to sleep anew, and say where they are.
func (e *engine) askSleepers() {
	if !e.curious {
		e.curious = true
		e.woken.Broadcast()
	}
}

// sleep waits until there may be something to do, and reports whether there was already.
func (e *engine) sleep(ctx context.Context, about *operation) bool {
	landed := e.landed
	if e.arm() || e.err != nil {
		return true
	}
	if e.landed != landed { // one of those may be what the caller waits for
		return false
	}
	s := e.spareSleepers.get()
	s.about = about
	if e.curious { // it takes microseconds
		runtime.Callers(2, s.callers[:])
	}
	if ctx.Done() != nil {
		s.cancellable = ctx.Done() != e.jobDone
		defer context.AfterFunc(ctx, func() { e.locked(e.woken.Broadcast) })()
	}
	e.sleepers.push(&s.link, s)
	e.nudge()
	e.woken.Wait()
	e.sleepers.remove(&s.link)
	e.spareSleepers.put(s)
	return false
}
