package mpi

import (
	"context"
	"slices"
)

// WaitAll waits for all of the requests, and returns the first of their errors (MPI_Waitall). To learn each Status, call [Request.Wait] on each in its place.
func WaitAll(requests ...Request) error {
	e, err := enter(requests...)
	if e == nil {
		return err
	}
	defer e.unlock()
	for _, r := range requests {
		var failure error
		if r.complete() {
			failure = r.collect(nil)
		} else {
			failure = r.wait(context.Background(), nil)
		}
		if err == nil {
			err = failure
		}
	}
	if err == nil {
		err = e.failure()
	}
	return err
}

// TestAll is WaitAll if all are complete, and otherwise changes none (MPI_Testall).
func TestAll(requests ...Request) (complete bool, err error) {
	e, err := enter(requests...)
	if e == nil {
		return err == nil, err
	}
	defer e.unlock()
	underWay := func(r Request) bool { return !r.complete() }
	if slices.ContainsFunc(requests, underWay) {
		if err := e.poll(); err != nil || slices.ContainsFunc(requests, underWay) {
			return false, err
		}
	}
	for _, r := range requests {
		if failure := r.collect(nil); err == nil {
			err = failure
		}
	}
	return true, err
}

// some passes up to most active requests that are complete to found. It reports whether any was active.
func some(requests []Request, wait bool, most int, found func(index int, status Status)) (anyActive bool, err error) {
	e, err := enter(requests...)
	if e == nil {
		return false, err
	}
	defer e.unlock()
	due := func(r Request) bool { return r.isActive() && r.complete() }
	settled := func() bool {
		return slices.ContainsFunc(requests, due) || !slices.ContainsFunc(requests, Request.isActive)
	}
	switch {
	case settled():
		if most > 1 && e.err == nil { // or those that are always complete would starve the rest
			e.progress(true)
		}
	case wait:
		err = e.await(requests[slices.IndexFunc(requests, Request.isActive)].op, settled)
	default:
		err = e.poll()
	}
	if anyActive = slices.ContainsFunc(requests, Request.isActive); err != nil {
		return anyActive, err
	}
	for i, r := range requests {
		if most > 0 && due(r) {
			var status Status
			if failure := r.collect(&status); err == nil {
				err = failure
			}
			found(i, status)
			most--
		}
	}
	return anyActive, err
}

// WaitAny waits for one of the active requests, and returns its index and its result (MPI_Waitany). With none active, the index is Undefined.
func WaitAny(requests ...Request) (index int, status Status, err error) {
	index, status = Undefined, emptyStatus()
	_, err = some(requests, true, 1, func(i int, s Status) { index, status = i, s })
	return index, status, err
}

// TestAny is WaitAny that does not wait (MPI_Testany). complete is false if there are active requests, and none is complete.
func TestAny(requests ...Request) (index int, status Status, complete bool, err error) {
	index, status = Undefined, emptyStatus()
	anyActive, err := some(requests, false, 1, func(i int, s Status) { index, status = i, s })
	return index, status, index != Undefined || !anyActive, err
}

// WaitSome waits for at least one of the active requests, and returns the index and the Status of each that is
// complete, and the first of their errors (MPI_Waitsome). With none active, it returns none.
func WaitSome(requests ...Request) (indices []int, statuses []Status, err error) {
	_, err = some(requests, true, len(requests), func(i int, s Status) { indices, statuses = append(indices, i), append(statuses, s) })
	return indices, statuses, err
}

// TestSome is WaitSome that does not wait (MPI_Testsome).
func TestSome(requests ...Request) (indices []int, statuses []Status, err error) {
	_, err = some(requests, false, len(requests), func(i int, s Status) { indices, statuses = append(indices, i), append(statuses, s) })
	return indices, statuses, err
}
