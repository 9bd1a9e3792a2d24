package mpi

import (
	"cmp"
	"errors"

	"github.com/softhca/softhca/verbs"
)

// Win is memory that each rank of a communicator opens to the others (MPI_Win). They read, write and
// update it by RDMA, and its owner takes no part. Offsets count elements.
//
// Access needs an epoch: between two calls of Fence, between Start and Complete, or under a lock.
type Win[T any] struct {
	window
	local []T
}

// window is a Win, whatever its elements.
type window struct {
	comm          *Comm // its own
	element       *element
	data, control *verbs.MR
	allocated     *region // data, if WinAllocate made it
	targets       []target
	busy          []int // the targets that may have operations in flight
	locks         int   // the targets at which the rank holds one

	fenced, lockedAll, freed bool
	accessing                *Group    // between Start and Complete
	exposed                  []Request // between Post and Wait
	exposing                 bool
}

// The words of a window's control region.
const (
	lockAt       = 0 // counts shared holders, and has exclusiveBit
	updateLockAt = 8 // held for an update that no atomic can do
	controlSize  = 16
)

// exposure is what the ranks tell each other of their part of a window.
type exposure struct {
	data, control       uint64
	dataKey, controlKey verbs.RKey
	size                int64 // negative if the rank has failed
	elementSize         int64
	signature           signature
}

type target struct {
	exposure
	flying int
	busy   bool
	lock   heldLock
}

// WinCreate makes a window of each rank's buf, which may be empty (MPI_Win_create). Each access
// costs a system call, and atomics go through the daemon, so WinAllocate is several times faster.
func WinCreate[T any](c *Comm, buf []T) (*Win[T], error) {
	return newWin[T](c, len(buf), func(e *engine, w *window) (err error) {
		if w.data, err = e.cache.regMR(bytesOf(buf), windowAccess); err == nil {
			e.pinned[w.data] = struct{}{}
		}
		return err
	})
}

// WinAllocate makes a window of n zeroed elements at this rank (MPI_Win_allocate), which [Win.Local] returns.
func WinAllocate[T any](c *Comm, n int) (*Win[T], error) {
	return newWin[T](c, n, func(e *engine, w *window) (err error) {
		if w.data, err = e.allocElements(w.element, n, windowAccess); err == nil {
			w.allocated = e.cache.adoptShared(w.data) // so that it serves as a buffer too
		}
		return err
	})
}

const windowAccess = verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite | verbs.AccessRemoteAtomic

func newWin[T any](c *Comm, n int, register func(*engine, *window) error) (*Win[T], error) {
	if c == nil {
		return nil, errNilComm
	}
	e, w := c.engine, &Win[T]{window: window{element: elementOf[T]()}}
	if w.element.err != nil {
		return nil, w.element.err
	}
	all := make([]exposure, c.Size())
	var own error
	e.locked(func() {
		dataErr := register(e, &w.window)
		var controlErr error
		if w.control, controlErr = e.cache.allocMR(controlSize, windowAccess); controlErr == nil {
			e.pinned[w.control] = struct{}{}
		}
		if own, all[c.rank].size = errors.Join(dataErr, controlErr), -1; own == nil {
			w.local = sliceOf[T](w.data.Bytes())[:n]
			all[c.rank] = exposure{w.data.Addr(), w.control.Addr(), w.data.RKey(), w.control.RKey(), int64(n * w.element.size), int64(w.element.size), w.element.signature}
		}
	})
	err := planAllgather(c, winCall, nil, all, blocks{}).run()
	for rank, x := range all {
		switch w.targets = append(w.targets, target{exposure: x}); {
		case err != nil:
		case x.size < 0:
			err = cmp.Or(own, invalid("rank %d could not make its part of the window", rank))
		case x.signature != all[0].signature || x.elementSize != all[0].elementSize:
			err = e.errorf(ErrType, "a window has %v in elements of %d B at rank 0, and %v in elements of %d B at rank %d; all must use the same element type",
				all[0].signature, all[0].elementSize, x.signature, x.elementSize, rank)
		}
	}
	if err != nil {
		e.locked(func() { w.release(e) })
		return nil, err
	}
	w.comm = c.derive(0, c.group)
	return w, nil
}

func (w *window) release(e *engine) {
	if w.allocated != nil {
		e.cache.release(w.allocated)
	} else {
		e.unpin(w.data)
	}
	e.unpin(w.control)
	w.allocated = nil
	w.freed = true
}

// Local returns the rank's own part, or nil after Free. That of WinAllocate must not be touched then, or after the rank has ended.
func (w *Win[T]) Local() []T { return w.local }

// Free releases the window, once all ranks have called it (MPI_Win_free). w may be nil.
func (w *Win[T]) Free() error {
	if w == nil {
		return nil
	}
	e := w.comm.engine
	e.lock()
	err := w.requireNoEpoch("Free")
	if err == nil {
		err = w.flushAll()
	}
	if e.unlock(); err != nil {
		return err
	}
	if err := e.whileClosing(func() error { return w.comm.synchronise(winFreeCall).run() }); err != nil {
		return err
	}
	e.locked(func() { w.release(e) })
	w.local = nil
	return w.comm.Free()
}

func (w *window) usable() error {
	if w.freed && w.comm.engine.err == nil {
		return invalid("the window has been freed")
	}
	return w.comm.engine.err
}

// locate checks an access of n bytes, and returns where that begins.
func (w *window) locate(rank, offset, n int) (*target, verbs.RemoteAddr, error) {
	var nowhere verbs.RemoteAddr
	if w.freed || w.comm.engine.err != nil || rank == ProcNull {
		return nil, nowhere, w.usable()
	}
	if uint(rank) >= uint(len(w.targets)) {
		return nil, nowhere, w.comm.checkRank("target", rank)
	}
	t, size := &w.targets[rank], w.element.size
	if uint64(offset) > uint64(t.size) || int64(offset*size+n) > t.size {
		return nil, nowhere, invalid("%d elements at offset %d do not lie in the window of rank %d, which has %d", n/size, offset, rank, int(t.size)/size)
	}
	if t.lock == unlocked && !w.fenced && !w.lockedAll && (w.accessing == nil || w.comm.group.Translate(rank, w.accessing) == Undefined) {
		return nil, nowhere, invalid("no epoch is open for rank %d; call Fence, Start or Lock first", rank)
	}
	return t, verbs.RemoteAddr{Addr: t.data + uint64(offset*size), RKey: t.dataKey}, nil
}

// started has FlushAll cover an access. It follows the posting, which may wait, and so let another goroutine flush.
func (w *window) started(rank int) {
	if t := &w.targets[rank]; !t.busy {
		t.busy, w.busy = true, append(w.busy, rank)
	}
}
