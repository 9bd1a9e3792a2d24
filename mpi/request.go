package mpi

import (
	"context"
	"slices"
)

// requestsPerSlab are allocated together.
const requestsPerSlab = 32

// Request is an operation that goes on while the program does other things (MPI_Request).
//
// It is active until a wait or a test has found it complete; those for any or some requests
// then pass over it, as they do over nil. It keeps its result, and needs no Free unless it is persistent.
type Request struct {
	engine *engine
	op     *operation // nil once the result is below, unless it is persistent
	active bool

	cancelled   bool
	source, tag int32
	count       int
	err         error
}

// request returns an active request for an operation, or if that is nil a complete one.
func (e *engine) request(op *operation, err error) *Request {
	if len(e.requests) == 0 {
		e.requests = make([]Request, requestsPerSlab)
	}
	r := &e.requests[0]
	e.requests = e.requests[1:]
	r.engine, r.op, r.err, r.active, r.source, r.tag = e, op, err, true, AnySource, AnyTag
	if op != nil && !op.finished {
		e.nudge()
	}
	return r
}

func (r *Request) complete() bool { return r == nil || !r.active || r.op == nil || r.op.finished }
func (r *Request) isActive() bool { return r != nil && r.active }

// collect makes a complete request inactive, and returns its error.
func (r *Request) collect() error {
	if r == nil {
		return nil
	}
	if op := r.op; r.active && op != nil {
		source, tag, count := op.envelope()
		if r.source, r.tag, r.count, r.cancelled, r.err = int32(source), int32(tag), count, op.cancelled, op.err; !op.persistent {
			r.op = nil
			r.engine.discard(op)
		}
	}
	r.active = false
	return r.err
}

func (r *Request) status() Status {
	return Status{Source: int(r.source), Tag: int(r.tag), Count: r.count, Cancelled: r.cancelled}
}

func (r *Request) wait(ctx context.Context) error {
	// The message of a receive is often the next in its ring.
	if !r.complete() && r.op.mode == receiving && r.op.peer != nil && r.op.peer.in.open && r.engine.mayCutShort() {
		r.engine.takeFromRing(r.op.peer)
	}
	if !r.complete() {
		if err := r.engine.awaitOrEnd(ctx, r.op, r.complete); err != nil {
			return err
		}
	}
	if err := r.collect(); err != nil {
		return err
	}
	return r.engine.failure()
}

// failure returns why the job has ended, unless by Finalize.
func (e *engine) failure() error {
	if e.err == errFinalized { //nolint:errorlint // it is never wrapped
		return nil
	}
	return e.err
}

// Wait waits until the request is complete (MPI_Wait), or returns its result again. If ctx
// ends first the operation goes on, and its buffer is still the library's.
func (r *Request) Wait(ctx context.Context) (Status, error) {
	if r == nil {
		return emptyStatus(), nil
	}
	r.engine.lock()
	defer r.engine.unlock()
	err := r.wait(ctx)
	return r.status(), err
}

// Test is Wait that does not wait (MPI_Test).
func (r *Request) Test() (status Status, complete bool, err error) {
	if complete, err = TestAll(r); !complete {
		return emptyStatus(), false, err
	}
	status, err = r.Wait(context.Background())
	return status, true, err
}

// Cancel withdraws a send or a receive that has not been matched (MPI_Cancel). The request must
// still be waited for, and its Status says whether it was. An eager send is never cancelled.
func (r *Request) Cancel() error {
	if r == nil {
		return nil
	}
	e := r.engine
	e.lock()
	defer e.unlock()
	switch {
	case e.err != nil || r.complete():
		return e.err
	case r.op.mode == composite:
		return invalid("a collective or a partitioned request cannot be cancelled")
	}
	e.cancel(r.op)
	e.flushAll()
	return nil
}

// Free releases a request (MPI_Request_free). One that is under way goes on, and nobody learns its result.
func (r *Request) Free() {
	if r == nil {
		return
	}
	e := r.engine
	e.lock()
	defer e.unlock()
	if op := r.op; !r.complete() {
		op.detached = true
	} else if op != nil && e.err == nil {
		e.discard(op)
	}
	r.op, r.active = nil, false
}

// enter locks the rank of some requests. It returns nil if all are nil.
func enter(requests []*Request) (e *engine, err error) {
	for _, r := range requests {
		switch {
		case r == nil:
		case e == nil:
			e = r.engine
		case e != r.engine:
			return nil, invalid("the requests belong to different ranks")
		}
	}
	if e != nil {
		e.lock()
	}
	return e, nil
}

// WaitAll waits for all of the requests, and returns the first of their errors (MPI_Waitall). [Request.Wait] then gives each Status.
func WaitAll(requests ...*Request) error {
	e, err := enter(requests)
	if e == nil {
		return err
	}
	defer e.unlock()
	for _, r := range requests {
		if r != nil {
			if failure := r.wait(context.Background()); err == nil {
				err = failure
			}
		}
	}
	return err
}

// TestAll is WaitAll if all are complete, and otherwise changes none (MPI_Testall).
func TestAll(requests ...*Request) (complete bool, err error) {
	e, err := enter(requests)
	if e == nil {
		return err == nil, err
	}
	defer e.unlock()
	underWay := func(r *Request) bool { return !r.complete() }
	if slices.ContainsFunc(requests, underWay) {
		if err := e.poll(); err != nil || slices.ContainsFunc(requests, underWay) {
			return false, err
		}
	}
	for _, r := range requests {
		if failure := r.collect(); err == nil {
			err = failure
		}
	}
	return true, err
}

// some finds up to most active requests that are complete, and passes their indices to found. It reports whether any was active.
func some(requests []*Request, wait bool, most int, found func(index int)) (anyActive bool, err error) {
	e, err := enter(requests)
	if e == nil {
		return false, err
	}
	defer e.unlock()
	due := func(r *Request) bool { return r.isActive() && r.complete() }
	settled := func() bool {
		return slices.ContainsFunc(requests, due) || !slices.ContainsFunc(requests, (*Request).isActive)
	}
	switch {
	case settled():
		if most > 1 && e.err == nil { // or those that are always complete would starve the rest
			e.progress(true)
		}
	case wait:
		err = e.await(requests[slices.IndexFunc(requests, (*Request).isActive)].op, settled)
	default:
		err = e.poll()
	}
	if anyActive = slices.ContainsFunc(requests, (*Request).isActive); err != nil {
		return anyActive, err
	}
	for i, r := range requests {
		if most > 0 && due(r) {
			if failure := r.collect(); err == nil {
				err = failure
			}
			found(i)
			most--
		}
	}
	return anyActive, err
}

// WaitAny waits for one of the active requests, and returns its index and its result (MPI_Waitany). With none active, the index is Undefined.
func WaitAny(requests ...*Request) (index int, status Status, err error) {
	index, status = Undefined, emptyStatus()
	_, err = some(requests, true, 1, func(i int) { index, status = i, requests[i].status() })
	return index, status, err
}

// TestAny is WaitAny that does not wait (MPI_Testany). complete is false if there are active requests, and none is complete.
func TestAny(requests ...*Request) (index int, status Status, complete bool, err error) {
	index, status = Undefined, emptyStatus()
	anyActive, err := some(requests, false, 1, func(i int) { index, status = i, requests[i].status() })
	return index, status, index != Undefined || !anyActive, err
}

// WaitSome waits for at least one of the active requests, and returns the indices of all that are
// complete, and the first of their errors (MPI_Waitsome). With none active, it returns none.
func WaitSome(requests ...*Request) (indices []int, err error) {
	_, err = some(requests, true, len(requests), func(i int) { indices = append(indices, i) })
	return indices, err
}

// TestSome is WaitSome that does not wait (MPI_Testsome).
func TestSome(requests ...*Request) (indices []int, err error) {
	_, err = some(requests, false, len(requests), func(i int) { indices = append(indices, i) })
	return indices, err
}
