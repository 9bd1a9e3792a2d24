package mpi

import "context"

// Request is the handle of an operation that goes on while the program does other things (MPI_Request).
// Copies of it are the same request. The zero value is the null request, which is complete, with an empty Status.
//
// The wait or test that finds a request complete gives its result, once. It is then null or, if it is persistent, inactive,
// and the calls for any or some requests pass over it. It needs no Free unless it is persistent.
type Request struct {
	engine *engine
	op     *operation // which is reused, so that a request allocates nothing
	serial uint64     // op's, for as long as that is this request's
}

// request returns an active request for an operation or, if that is nil, one that is complete with err.
func (e *engine) request(op *operation, err error) Request {
	if op == nil {
		op = e.operations.get()
		op.finished, op.err = true, err
	} else if !op.finished {
		e.nudge()
	}
	op.active = true
	r := e.handleOf(op)
	if op.err != nil {
		e.unheard.add(r)
	}
	return r
}

func (e *engine) handleOf(op *operation) Request {
	e.requests++
	op.serial = e.requests
	return Request{e, op, op.serial}
}

func (r Request) isNull() bool   { return r.op == nil || r.op.serial != r.serial }
func (r Request) isActive() bool { return !r.isNull() && r.op.active }
func (r Request) complete() bool { return !r.isActive() || r.op.finished }

// collect makes a complete request null or inactive, and returns its error. status may be nil.
func (r Request) collect(status *Status) error {
	op := r.op
	if !r.isActive() {
		return nil
	}
	if status != nil {
		*status = op.status()
	}
	err := op.err
	if op.active = false; !op.persistent {
		r.engine.discard(op)
	}
	return err
}

func (r Request) wait(ctx context.Context, status *Status) error {
	// The message of a receive is often the next in its ring.
	if !r.complete() && r.op.mode == receiving && r.op.peer != nil && r.op.peer.in.open && r.engine.mayCutShort() {
		r.engine.takeFromRing(r.op.peer)
	}
	if !r.complete() {
		if err := r.engine.awaitOrEnd(ctx, r.op, r.complete); err != nil {
			return err
		}
	}
	if err := r.collect(status); err != nil {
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

// Wait waits until the request is complete (MPI_Wait). If ctx ends first the operation goes on, and its buffer is still the library's.
func (r Request) Wait(ctx context.Context) (Status, error) {
	status := emptyStatus()
	e, err := enter(r)
	if e != nil {
		defer e.unlock()
		err = r.wait(ctx, &status)
	}
	return status, err
}

// Test is Wait that does not wait (MPI_Test).
func (r Request) Test() (status Status, complete bool, err error) {
	_, status, complete, err = TestAny(r)
	return status, complete, err
}

// GetStatus is Test that leaves a complete request active, and its error for a later wait or test (MPI_Request_get_status).
func (r Request) GetStatus() (status Status, complete bool, err error) {
	e, _ := enter(r)
	if e == nil {
		return emptyStatus(), true, nil
	}
	defer e.unlock()
	if !r.complete() {
		err = e.poll()
	}
	if !r.isActive() || !r.op.finished {
		return emptyStatus(), r.complete(), err
	}
	return r.op.status(), true, err
}

// Cancel withdraws a send or a receive that has not been matched (MPI_Cancel). The request must
// still be waited for, and its Status says whether it was. An eager send is never cancelled.
func (r Request) Cancel() error {
	e, err := enter(r)
	if e == nil {
		return err
	}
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

// Free makes a request null (MPI_Request_free). One that is under way goes on, at the latest in Finalize, and nobody learns its result.
func (r Request) Free() {
	e, _ := enter(r)
	if e == nil {
		return
	}
	defer e.unlock()
	switch op := r.op; {
	case r.isNull():
	case !r.complete() || e.err != nil:
		op.detached, op.serial = true, 0
	default:
		e.discard(op)
	}
}

// enter locks the rank of some requests. It returns nil if all are the zero Request.
func enter(requests ...Request) (e *engine, err error) {
	for _, r := range requests {
		switch {
		case r.engine == nil:
		case e == nil:
			e = r.engine
		case e != r.engine && (e == nullComm.engine || r.engine == nullComm.engine):
			return nil, errNilComm
		case e != r.engine:
			return nil, invalid("the requests belong to different ranks")
		}
	}
	if e != nil {
		e.lock()
		e.endBurst()
	}
	return e, nil
}
