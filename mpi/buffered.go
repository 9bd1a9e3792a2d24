package mpi

// BsendOverhead is the space that each buffered message takes besides its data (MPI_BSEND_OVERHEAD).
const BsendOverhead = 128

// attachment is the space for buffered sends.
type attachment struct {
	size, used int
}

func (a *attachment) release(size int) { a.used -= size + BsendOverhead }

// BufferAttach lets the rank's buffered sends, on all communicators, hold up to size bytes
// (MPI_Buffer_attach). The memory is the library's, and is taken only as it is needed.
func (c *Comm) BufferAttach(size int) error {
	c = c.orNull()
	e := c.engine
	e.lock()
	defer e.unlock()
	switch {
	case e.err != nil:
		return e.err
	case size <= 0:
		return invalid("the buffer's size is %d; it must be above 0", size)
	case e.attached.size > 0:
		return invalid("a buffer of %d B is attached already; detach that first", e.attached.size)
	}
	e.attached.size = size
	return nil
}

// BufferDetach waits until all buffered messages have left, and undoes BufferAttach (MPI_Buffer_detach).
func (c *Comm) BufferDetach() error {
	c = c.orNull()
	e := c.engine
	e.lock()
	defer e.unlock()
	if e.attached.size == 0 && e.err == nil {
		return invalid("no buffer is attached")
	}
	e.attached.size = 0
	return e.await(&operation{task: waitFor{what: "the receives of its buffered messages"}}, func() bool { return e.attached.used == 0 })
}

// waitFor only describes a wait.
type waitFor struct {
	ranks []int
	what  string
}

func (waitFor) start()                     {}
func (waitFor) free()                      {}
func (w waitFor) awaited() ([]int, string) { return w.ranks, w.what }

// sendBuffered starts a send of a copy of op's data, which goes on by itself.
func (e *engine) sendBuffered(op *operation) error {
	a, size := &e.attached, op.user.size()
	for a.used+size+BsendOverhead > a.size && e.err == nil && e.progress(true) {
	}
	if a.used+size+BsendOverhead > a.size {
		return e.errorf(ErrBuffer, "a buffered send needs %d B and BsendOverhead, and %d B of the %d B attached are free; attach more with BufferAttach",
			size, max(a.size-a.used, 0), a.size)
	}
	a.used += size + BsendOverhead
	copied := e.operations.get()
	copied.comm, copied.peer, copied.rank, copied.header, copied.user.element = op.comm, op.peer, op.rank, op.header, op.user.element
	copied.data, copied.borrowed, copied.detached, copied.attached = e.scratch.get(size), true, true, true
	op.user.pack(copied.data)
	e.startSend(copied)
	e.nudge()
	return nil
}
