package mpi

// persist returns an inactive request for an operation that can be started again and again.
func (e *engine) persist(op *operation) Request {
	op.persistent = true
	return e.handleOf(op)
}

func persistent[T any](c *Comm, buf []T, m mode, rank, tag int, datatype []*Datatype) (Request, error) {
	c = c.orNull()
	e, b := c.engine, bufferOf(buf)
	e.lock()
	defer e.unlock()
	op, err := c.prepare(&b, m, rank, tag, datatype)
	if err != nil {
		return Request{}, err
	}
	if m != buffered && m != ready && rank != ProcNull {
		if op.data = b.bytes; b.datatype != nil {
			op.data = make([]byte, b.size())
		}
		op.held = e.register(op, op.data)
	}
	return e.persist(op), nil
}

// SendInit returns a persistent request for a Send (MPI_Send_init). It is inactive until
// [Request.Start], and keeps buf registered until [Request.Free].
func SendInit[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) (Request, error) {
	return persistent(c, buf, standard, dest, tag, datatype)
}

// SsendInit is SendInit for an Ssend (MPI_Ssend_init).
func SsendInit[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) (Request, error) {
	return persistent(c, buf, synchronous, dest, tag, datatype)
}

// BsendInit is SendInit for a Bsend (MPI_Bsend_init).
func BsendInit[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) (Request, error) {
	return persistent(c, buf, buffered, dest, tag, datatype)
}

// RsendInit is SendInit for an Rsend (MPI_Rsend_init).
func RsendInit[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) (Request, error) {
	return persistent(c, buf, ready, dest, tag, datatype)
}

// RecvInit is SendInit for a Recv (MPI_Recv_init).
func RecvInit[T any](c *Comm, buf []T, source, tag int, datatype ...*Datatype) (Request, error) {
	return persistent(c, buf, receiving, source, tag, datatype)
}

// Start starts a persistent request that is inactive (MPI_Start).
func (r Request) Start() error { return StartAll(r) }

// StartAll starts persistent requests, in order (MPI_Startall). If any cannot be, none is.
func StartAll(requests ...Request) error {
	e, err := enter(requests...)
	if e == nil {
		return err
	}
	defer e.unlock()
	if e.err != nil {
		return e.err
	}
	for _, r := range requests {
		if r.engine != nil && (r.isNull() || !r.op.persistent || r.op.active) {
			return invalid("only a persistent request can be started, and only once it has been waited for")
		}
	}
	for _, r := range requests {
		if r.engine != nil && !r.op.active { // it may be given twice
			r.op.active, r.op.outcome = true, outcome{}
			if e.start(r.op); !r.op.finished {
				e.nudge()
			}
		}
	}
	return nil
}
