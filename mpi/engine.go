package mpi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

const (
	sendDepth = 128
	// maxFlying bounds the signaled requests of all peers together, which share one completion queue.
	maxFlying = 1024
	// sharedBuffers take the packets of all peers that have no ring.
	sharedBuffers    = 64
	sharedBufferSize = sharedPayload + slotSize
)

// job is what a rank needs of whoever started it.
type job interface {
	// publish makes the rank's card known, and returns once all ranks have.
	publish(rank int, card string) error
	card(rank int) (string, error)
	// leave returns once all ranks have called it.
	leave() error
	// watch connects a rank that has yet to start to its deadlock monitor.
	watch(e *engine)
	// stalled says that the rank has been blocked for a while.
	stalled(rank int)
	// failed hears why the rank can go no further, and must not call back.
	failed(why error)
	abort(status int, why error)
}

// engine is all of one rank's state. Whoever holds its lock makes progress for all.
type engine struct {
	mu        sync.Mutex
	contended atomic.Int32 // goroutines that wait for mu
	err       error        // why every call fails

	Config
	job        job
	rank, size int
	host       string
	manner     manner
	crowded    bool // rank 0 is among too many processes, which all ranks know alike
	emulated   bool // its host is one of a fabric's, where the real machine's cores must not choose an algorithm
	habit      spin.Habit

	device         *verbs.Device
	pd             *verbs.PD
	channel        *verbs.CompChannel
	sendCQ, recvCQ *verbs.CQ
	srq            *verbs.SRQ
	inbox, words   *verbs.MR // the shared receive buffers; a word for each flight
	listener       *rdmacm.Listener
	token          uint64 // that a rank must show to connect
	owned          []io.Closer
	pinned         map[*verbs.MR]struct{} // regions that may go before the rest

	peers      []*peer // by rank in the world; nil until needed
	byQPN      map[verbs.QPN]*peer
	rings      []*peer // whose rings are polled
	watched    []*peer // who write to this rank's memory, and must wake it
	backlog    []*peer // who have output that waits
	ringsGiven int
	connecting int
	cells      cells

	comms map[uint64]*Comm
	matcher
	meetings  []*operation // rendezvous in progress, by number
	freeSeats []uint32
	runnable  []*schedule
	polled    []*partitioned
	attached  attachment
	cache     cache

	wire
	bundle     bundle
	operations pool[operation]
	rendezvous pool[rendezvous]
	outgoing   pool[outgoing]
	atomics    pool[pendingAtomic]
	schedules  []*schedule
	requests   uint64 // so far
	unheard    unheard
	scratch    scratch

	polls          uint64
	sent, received uint64 // packets
	landed         uint64 // flights
	unmatched      int    // messages that the rank has sent, less those that it has matched or seen withdrawn
	woken          alarm
	sleepers       queue[sleeper]
	spareSleepers  pool[sleeper]
	curious        bool          // sleepers are to record their callers
	nap            time.Duration // of the driver
	kick           chan struct{}
	tally          tally

	waiters      int       // calls that have slept, and have not returned
	blockedSince time.Time // as the driver has seen it; zero unless the rank is blocked
	blockedAt    uint64    // the stamp since then
	hasPolled    bool      // since the driver last probed other hosts
	relay        *relay    // nil in a Run
	final        finalizing

	jobDone <-chan struct{} // of the context whose end aborts the job
	ctx     context.Context // ends when the rank does
	stop    context.CancelFunc
	workers sync.WaitGroup
	leaving bool // peers may disconnect, so the rank posts nothing more
}

func (e *engine) lock() {
	if !e.mu.TryLock() {
		e.queueForLock()
	}
}

func (e *engine) queueForLock() {
	e.contended.Add(1)
	e.mu.Lock()
	e.contended.Add(-1)
}

func (e *engine) unlock() { e.mu.Unlock() }

func (e *engine) locked(do func()) {
	e.lock()
	defer e.unlock()
	do()
}

// alarm is the condition on which blocked calls sleep.
type alarm struct {
	cond sync.Cond
	// asleep leaves out those that have been woken and have yet to run, which look no different from outside.
	asleep int
}

func (a *alarm) Wait() {
	a.asleep++
	a.cond.Wait()
}

func (a *alarm) Broadcast() {
	a.asleep = 0
	a.cond.Broadcast()
}

// keep has an object closed with the engine, unless making it failed.
func keep[T io.Closer](e *engine, object T, err error) (T, error) {
	if err == nil {
		e.owned = append(e.owned, object)
	}
	return object, err
}

func (e *engine) allocate(size int, access verbs.Access) (*verbs.MR, error) {
	mr, err := e.cache.allocMR(size, access)
	return keep(e, mr, err)
}

func (e *engine) unpin(mr *verbs.MR) {
	delete(e.pinned, mr)
	_ = mr.Close() // it has no windows
}

func (e *engine) newCQ(depth int) (*verbs.CQ, error) {
	cq, err := e.device.CreateCQ(verbs.CQInitAttr{CQE: depth, Channel: e.channel})
	return keep(e, cq, err)
}

// open makes the queues that all peers share.
func (e *engine) open() error {
	pd, err := e.device.AllocPD()
	if e.pd, err = keep(e, pd, err); err != nil {
		return err
	}
	e.cache.pd, e.cache.limit = e.pd, e.CacheLimit
	channel, err := e.device.CreateCompChannel()
	if e.channel, err = keep(e, channel, err); err != nil {
		return err
	}
	// A connection that fails completes its unsignaled requests too.
	if e.sendCQ, err = e.newCQ(maxFlying + 4*sendDepth); err != nil {
		return err
	}
	if e.recvCQ, err = e.newCQ(sharedBuffers); err != nil {
		return err
	}
	if e.inbox, err = e.allocate(sharedBuffers*sharedBufferSize, verbs.AccessLocalWrite); err != nil {
		return err
	}
	if e.words, err = e.allocate(maxFlying*8, verbs.AccessLocalWrite); err != nil {
		return err
	}
	// A rank cannot do without these, and later its buffers may fill the memlock limit.
	if err = cmp.Or(e.addChunks(), e.addCells()); err != nil {
		return err
	}
	srq, err := e.pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: sharedBuffers})
	e.srq, err = keep(e, srq, err)
	for i := 0; i < sharedBuffers && err == nil; i++ {
		err = e.repost(i)
	}
	return err
}

// fail ends the rank's part in the job. The first reason stands. Once it has returned, nothing touches the user's memory.
func (e *engine) fail(why error) {
	if e.err != nil {
		return
	}
	if e.err = why; !errors.Is(why, errFinalized) {
		e.job.failed(why)
	}
	for _, p := range e.byQPN {
		if p.state == connected {
			_ = p.qp.Modify(verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState) // it fails only if the daemon has gone
		}
	}
	e.woken.Broadcast()
}

// broke is fail for an error from the verbs.
func (e *engine) broke(err error) {
	e.fail(e.errorf(errors.Join(ErrAborted, err), "%v", err))
}

// close releases all that the rank holds.
func (e *engine) close() {
	e.locked(func() {
		if e.leaving = true; e.err == nil {
			e.err = errFinalized
			e.woken.Broadcast()
		}
	})
	e.stop()
	e.workers.Wait()
	e.lock()
	defer e.unlock()
	e.cache.clear()
	for mr := range e.pinned {
		e.unpin(mr)
	}
	for _, object := range slices.Backward(e.owned) {
		_ = object.Close() // nothing uses it any more
	}
	e.owned = nil
}
