package mpi

import (
	"runtime"

	"github.com/softhca/softhca/verbs"
)

// LockType says who else may hold a lock meanwhile.
type LockType uint8

// The types of lock.
const (
	Shared LockType = iota + 1
	Exclusive
)

// heldLock is a LockType that was taken, or one of these.
type heldLock uint8

const (
	unlocked heldLock = 0
	assumed  heldLock = 0xff // by NoCheck
)

const (
	exclusiveBit = 1 << 32
	// lockYields is how often a waiter for a lock yields before it sleeps.
	lockYields = 16
)

func (t *target) word(at int) verbs.RemoteAddr {
	return verbs.RemoteAddr{Addr: t.control + uint64(at), RKey: t.controlKey}
}

// acquire takes the lock that is a word at p.
func (e *engine) acquire(p *peer, word verbs.RemoteAddr, kind LockType) error {
	for range lockYields {
		if taken, err := e.tryLock(p, word, kind); taken || err != nil {
			return err
		}
		e.unlock()
		runtime.Gosched()
		e.lock()
	}
	return e.awaitLock(p, word, kind)
}

func (e *engine) tryLock(p *peer, word verbs.RemoteAddr, kind LockType) (taken bool, err error) {
	for guess := uint64(0); ; {
		next := guess + 1
		if kind == Exclusive {
			next = exclusiveBit
		}
		old, err := e.atomic(p, verbs.OpCompareSwap, word, guess, next)
		switch {
		case err != nil || old == guess:
			return err == nil, err
		case kind == Exclusive || old >= exclusiveBit:
			e.progress(true) // its holder may be waiting for a message from here
			return false, e.err
		}
		guess = old
	}
}

func (e *engine) relinquish(p *peer, word verbs.RemoteAddr, kind LockType) error {
	held := uint64(1)
	if kind == Exclusive {
		held = exclusiveBit
	}
	_, err := e.atomic(p, verbs.OpFetchAdd, word, 0, -held)
	return err
}

// Lock opens an epoch for one target, once no other rank holds a lock there that conflicts (MPI_Win_lock).
func (w *Win[T]) Lock(kind LockType, rank int, assert Assert) error {
	return w.enter(func() error {
		switch {
		case kind != Shared && kind != Exclusive:
			return invalid("the type of lock is %d; it must be Shared or Exclusive", kind)
		case rank == ProcNull:
			return nil
		case w.lockedAll:
			return invalid("Lock comes inside the epoch of LockAll")
		case w.accessing != nil:
			return invalid("Lock comes inside the epoch of Start; call Complete first")
		}
		return w.lockOne(kind, rank, assert)
	})
}

func (w *window) lockOne(kind LockType, rank int, assert Assert) error {
	if err := w.comm.checkRank("target", rank); err != nil {
		return err
	}
	t := &w.targets[rank]
	if t.lock != unlocked {
		return invalid("this rank holds a lock at rank %d already", rank)
	}
	if t.lock, w.locks, w.fenced = assumed, w.locks+1, false; assert&NoCheck != 0 {
		return nil
	}
	t.lock = heldLock(kind)
	return w.comm.engine.acquire(w.comm.peer(rank), t.word(lockAt), kind)
}

// Unlock completes the accesses of Lock's epoch, and ends that (MPI_Win_unlock).
func (w *Win[T]) Unlock(rank int) error {
	return w.enter(func() error {
		switch {
		case rank == ProcNull:
			return nil
		case uint(rank) >= uint(len(w.targets)) || w.targets[rank].lock == unlocked || w.lockedAll:
			return invalid("Unlock of rank %d needs a Lock of that rank before it", rank)
		}
		return w.unlockOne(rank)
	})
}

func (w *window) unlockOne(rank int) error {
	e, t := w.comm.engine, &w.targets[rank]
	err := e.settle(&t.flying)
	if err == nil && t.lock != assumed {
		err = e.relinquish(w.comm.peer(rank), t.word(lockAt), LockType(t.lock))
	}
	t.lock, w.locks = unlocked, w.locks-1
	return err
}

// LockAll takes a shared lock at every rank (MPI_Win_lock_all). With NoCheck it connects to none.
func (w *Win[T]) LockAll(assert Assert) error {
	return w.enter(func() (err error) {
		if w.locks > 0 || w.accessing != nil {
			return invalid("LockAll comes inside an epoch; call Unlock or Complete first")
		}
		w.lockedAll = true
		for rank := 0; rank < len(w.targets) && err == nil; rank++ {
			err = w.lockOne(Shared, rank, assert)
		}
		return err
	})
}

// UnlockAll completes the accesses of LockAll's epoch, and ends that (MPI_Win_unlock_all).
func (w *Win[T]) UnlockAll() error {
	return w.enter(func() (err error) {
		if !w.lockedAll {
			return invalid("UnlockAll needs a LockAll before it")
		}
		for rank := 0; rank < len(w.targets) && err == nil; rank++ {
			err = w.unlockOne(rank)
		}
		w.lockedAll = false
		return err
	})
}
