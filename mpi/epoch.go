package mpi

// Assert is what a program promises of a call that synchronises a window. Zero promises nothing.
type Assert uint8

// The assertions. NoStore and NoPut are allowed, and save nothing here.
const (
	// NoCheck says that the matching Post has been called, or that no other lock conflicts. The handshake is
	// then skipped. With Post and Start, both ends must give it.
	NoCheck Assert = 1 << iota
	NoStore
	NoPut
	// NoPrecede says that a Fence ends no epoch, and NoSucceed that it opens none.
	NoPrecede
	NoSucceed
)

// The tags on a window's own communicator.
const (
	postedTag = iota
	completedTag
)

func (w *window) requireNoEpoch(call string) error {
	if err := w.usable(); err != nil {
		return err
	}
	if w.locks > 0 || w.accessing != nil || w.exposing {
		return invalid("%s comes inside an epoch; call Unlock, Complete or Wait first", call)
	}
	return nil
}

// Fence ends an epoch and opens the next, at all ranks (MPI_Win_fence). All accesses before it are then complete.
func (w *Win[T]) Fence(assert Assert) error {
	e := w.comm.engine
	e.lock()
	err := w.requireNoEpoch("Fence")
	if err == nil {
		w.fenced, err = assert&NoSucceed == 0, w.flushAll()
	}
	if e.unlock(); err != nil || assert&(NoPrecede|NoSucceed) == NoPrecede|NoSucceed {
		return err
	}
	return w.comm.synchronise(fenceCall).run()
}

// enter runs a change of state on a window that is usable.
func (w *window) enter(change func() error) error {
	e := w.comm.engine
	e.lock()
	defer e.unlock()
	if err := w.usable(); err != nil {
		return err
	}
	return change()
}

// signal starts an empty message to or from each member of a group.
func (w *window) signal(group *Group, m mode, tag int) []Request {
	requests := make([]Request, group.size)
	for i := range requests {
		requests[i] = initiate(w.comm, []byte(nil), m, group.Translate(i, w.comm.group), tag, nil)
	}
	return requests
}

func (w *window) checkGroup(group *Group) error {
	if group == nil || len(group.keep(w.comm.group, false)) > 0 {
		return invalid("the group must be a part of the window's own")
	}
	return nil
}

// Post opens the rank's own part to a group of origins, until Wait (MPI_Win_post).
func (w *Win[T]) Post(origins *Group, assert Assert) error {
	err := w.enter(func() error {
		if w.exposing {
			return invalid("Post comes before the Wait of an earlier one")
		}
		err := w.checkGroup(origins)
		w.exposing = err == nil
		return err
	})
	if err != nil {
		return err
	}
	requests := w.signal(origins, receiving, completedTag)
	if assert&NoCheck == 0 {
		requests = append(requests, w.signal(origins, standard, postedTag)...)
	}
	w.comm.engine.locked(func() { w.exposed = requests })
	return nil
}

// Start opens an epoch for a group of targets, once they have called Post (MPI_Win_start).
func (w *Win[T]) Start(targets *Group, assert Assert) error {
	err := w.enter(func() error {
		if w.accessing != nil {
			return invalid("Start comes before the Complete of an earlier one")
		}
		if w.locks > 0 {
			return invalid("Start comes inside the epoch of a lock; call Unlock first")
		}
		err := w.checkGroup(targets)
		if err == nil {
			w.accessing, w.fenced = targets, false
		}
		return err
	})
	if err != nil || assert&NoCheck != 0 {
		return err
	}
	return WaitAll(w.signal(targets, receiving, postedTag)...)
}

// Complete ends the epoch of Start, and tells its targets (MPI_Win_complete).
func (w *Win[T]) Complete() error {
	var targets *Group
	err := w.enter(func() error {
		if targets, w.accessing = w.accessing, nil; targets == nil {
			return invalid("Complete needs a Start before it")
		}
		return w.flushAll()
	})
	if err != nil {
		return err
	}
	return WaitAll(w.signal(targets, standard, completedTag)...)
}

// Wait returns once all origins of Post have called Complete (MPI_Win_wait).
func (w *Win[T]) Wait() error {
	_, err := w.endExposure(func(requests ...Request) (bool, error) { return true, WaitAll(requests...) })
	return err
}

// Test is Wait that does not wait, and reports whether they have (MPI_Win_test).
func (w *Win[T]) Test() (bool, error) { return w.endExposure(TestAll) }

func (w *window) endExposure(check func(...Request) (bool, error)) (over bool, err error) {
	var requests []Request
	err = w.enter(func() error {
		if requests = w.exposed; !w.exposing {
			return invalid("Wait and Test need a Post before them")
		}
		return nil
	})
	if err == nil {
		over, err = check(requests...)
	}
	if over {
		w.comm.engine.locked(func() { w.exposing, w.exposed = false, nil })
	}
	return over, err
}

// Flush completes the rank's accesses to one target, at both ends (MPI_Win_flush, and MPI_Win_flush_local).
func (w *Win[T]) Flush(rank int) (err error) {
	e := w.comm.engine
	if e.lock(); uint(rank) < uint(len(w.targets)) && !w.freed {
		err = e.settle(&w.targets[rank].flying)
	} else if err = w.usable(); err == nil && rank != ProcNull {
		err = w.comm.checkRank("target", rank)
	}
	e.unlock()
	return err
}

// FlushAll is Flush for all targets (MPI_Win_flush_all, and MPI_Win_flush_local_all).
func (w *Win[T]) FlushAll() error { return w.enter(w.flushAll) }

func (w *window) flushAll() error {
	for len(w.busy) > 0 {
		last := len(w.busy) - 1
		t := &w.targets[w.busy[last]]
		if t.flying == 0 {
			t.busy, w.busy = false, w.busy[:last]
		} else if err := w.comm.engine.settle(&t.flying); err != nil {
			return err
		}
	}
	return nil
}

// Sync orders the rank's own loads and stores in its part with the accesses of others (MPI_Win_sync).
// A loop that polls that memory calls it each time round.
func (w *Win[T]) Sync() error {
	return w.enter(func() error {
		w.control.Load64(lockAt)
		return w.comm.engine.poll()
	})
}
