package mpi

// address checks a call's peer and tag, and fills in the header of its message. The peer is nil for ProcNull and AnySource.
func (c *Comm) address(h *header, b *buffer, m mode, rank, tag int, datatype []*Datatype) (*peer, error) {
	if c.freed || c.engine.err != nil {
		return nil, c.usable()
	}
	if b.element.err != nil || len(datatype) > 0 {
		if err := b.narrow(datatype); err != nil {
			return nil, err
		}
	}
	if uint(tag) > MaxTag && (tag != AnyTag || m != receiving) {
		return nil, invalid("the tag is %d; it must be 0 to %d, or AnyTag in a receive", tag, MaxTag)
	}
	if c.envelop(h, b.element, tag); m == ready {
		h.flags = readyFlag
	}
	switch {
	case uint(rank) < uint(c.group.size):
		return c.peer(rank), nil
	case rank == ProcNull || rank == AnySource && m == receiving:
		return nil, nil
	case m == receiving:
		return nil, c.checkRank("source", rank)
	}
	return nil, c.checkRank("destination", rank)
}

// prepare returns a send or a receive that has not been started.
func (c *Comm) prepare(b *buffer, m mode, rank, tag int, datatype []*Datatype) (*operation, error) {
	op := c.engine.operations.get()
	p, err := c.address(&op.header, b, m, rank, tag, datatype)
	if err != nil {
		c.engine.operations.put(op)
		return nil, err
	}
	op.comm, op.peer, op.rank, op.mode = c, p, rank, m
	op.user.bytes, op.user.element, op.user.datatype = b.bytes, b.element, b.datatype
	return op, nil
}

// begin starts a send or a receive, whatever stands in its way.
func (c *Comm) begin(b *buffer, m mode, rank, tag int, datatype []*Datatype) (*operation, error) {
	op, err := c.prepare(b, m, rank, tag, datatype)
	if err == nil {
		c.engine.start(op)
	}
	return op, err
}

// plain returns the peer of a call that has nothing special or wrong about it, or nil.
func (c *Comm) plain(el *element, rank, tag int, datatype []*Datatype) *peer {
	if uint(rank) >= uint(c.group.size) || uint(tag) > MaxTag || len(datatype) > 0 || c.freed || c.engine.err != nil || el.err != nil {
		return nil
	}
	return c.engine.peers[c.group.worldRank(rank)]
}

// envelop fills in a header where it lies: the copy of one that has just been written would wait for those stores.
func (c *Comm) envelop(h *header, el *element, tag int) *header {
	h.signature, h.context, h.tag = el.signature, c.context, int32(tag)
	return h
}

func (c *Comm) send(data []byte, el *element, m mode, dest, tag int, datatype []*Datatype) (err error) {
	c = c.orNull()
	e := c.engine
	e.lock()
	if p := c.plain(el, dest, tag, datatype); p != nil && m == standard && e.sendAtOnce(p, c.envelop(new(header), el, tag), data) {
		err = e.err
	} else {
		_, err = c.blocking(&buffer{bytes: data, element: el}, m, dest, tag, datatype)
	}
	e.unlock()
	return err
}

func (c *Comm) receive(data []byte, el *element, source, tag int, datatype []*Datatype) (whole bool, status Status, err error) {
	c = c.orNull()
	e := c.engine
	e.lock()
	if p := c.plain(el, source, tag, datatype); p != nil && e.receiveAtOnce(p, c.envelop(new(header), el, tag), data, eagerPolls) {
		whole, err = true, e.err
	} else {
		status, err = c.blocking(&buffer{bytes: data, element: el}, receiving, source, tag, datatype)
	}
	e.unlock()
	return whole, status, err
}

func (c *Comm) blocking(b *buffer, m mode, rank, tag int, datatype []*Datatype) (Status, error) {
	op, err := c.begin(b, m, rank, tag, datatype)
	if err != nil {
		return Status{}, err
	}
	return c.engine.conclude(op)
}

func (c *Comm) nonblocking(data []byte, el *element, m mode, rank, tag int, datatype []*Datatype) Request {
	c = c.orNull()
	e := c.engine
	e.lock()
	var op *operation
	var err error
	var h header
	switch p := c.plain(el, rank, tag, datatype); {
	case p != nil && m == standard && (e.bundled(p, c.envelop(&h, el, tag), data) || e.sendAtOnce(p, &h, data)):
		err = e.err
	case p != nil && m == receiving:
		op = e.operations.get()
		op.comm, op.peer, op.rank, op.mode = c, p, rank, m
		c.envelop(&op.header, el, tag)
		op.user.bytes, op.user.element, op.data = data, el, data
		e.postReceive(op)
	default:
		op, err = c.begin(&buffer{bytes: data, element: el}, m, rank, tag, datatype)
	}
	r := e.request(op, err)
	e.unlock()
	return r
}

func send[T any](c *Comm, buf []T, m mode, dest, tag int, datatype []*Datatype) error {
	return c.send(bytesOf(buf), elementOf[T](), m, dest, tag, datatype)
}

func initiate[T any](c *Comm, buf []T, m mode, rank, tag int, datatype []*Datatype) Request {
	return c.nonblocking(bytesOf(buf), elementOf[T](), m, rank, tag, datatype)
}

// Send sends buf, or what a datatype picks of it, and returns once that can be reused (MPI_Send).
// Above the eager limit this waits for the receive, so two ranks must not both send first.
func Send[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) error {
	return send(c, buf, standard, dest, tag, datatype)
}

// Ssend is Send that always waits for the receive to be posted (MPI_Ssend).
func Ssend[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) error {
	return send(c, buf, synchronous, dest, tag, datatype)
}

// Bsend is Send that never waits: it keeps a copy in the space of [Comm.BufferAttach] (MPI_Bsend).
func Bsend[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) error {
	return send(c, buf, buffered, dest, tag, datatype)
}

// Rsend is Send for a receive that is known to be posted, and skips the handshake (MPI_Rsend). If it
// is not, that receive fails with ErrNotReady, or else the receiver's Finalize does.
func Rsend[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) error {
	return send(c, buf, ready, dest, tag, datatype)
}

// Recv waits for a message, which may be shorter than buf (MPI_Recv). Messages from one
// sender that match it are received in the order of their sends.
func Recv[T any](c *Comm, buf []T, source, tag int, datatype ...*Datatype) (Status, error) {
	whole, status, err := c.receive(bytesOf(buf), elementOf[T](), source, tag, datatype)
	if whole {
		return Status{Source: source, Tag: tag, Count: len(buf)}, err
	}
	return status, err
}

// Isend starts a Send (MPI_Isend). buf must not change until the request is complete, which reports any error.
func Isend[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) Request {
	return initiate(c, buf, standard, dest, tag, datatype)
}

// Issend starts an Ssend (MPI_Issend).
func Issend[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) Request {
	return initiate(c, buf, synchronous, dest, tag, datatype)
}

// Ibsend starts a Bsend (MPI_Ibsend).
func Ibsend[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) Request {
	return initiate(c, buf, buffered, dest, tag, datatype)
}

// Irsend starts an Rsend (MPI_Irsend).
func Irsend[T any](c *Comm, buf []T, dest, tag int, datatype ...*Datatype) Request {
	return initiate(c, buf, ready, dest, tag, datatype)
}

// Irecv starts a Recv (MPI_Irecv). buf must not be touched until the request is complete, which reports any error.
func Irecv[T any](c *Comm, buf []T, source, tag int, datatype ...*Datatype) Request {
	return initiate(c, buf, receiving, source, tag, datatype)
}

// Sendrecv sends and receives at once, so that it cannot deadlock in a ring (MPI_Sendrecv). A datatype applies to both buffers.
func Sendrecv[S, R any](c *Comm, sendBuf []S, dest, sendTag int, recvBuf []R, source, recvTag int, datatype ...*Datatype) (Status, error) {
	out, in := bufferOf(sendBuf), bufferOf(recvBuf)
	return c.exchange(&out, dest, sendTag, &in, source, recvTag, datatype, false)
}

// SendrecvReplace is Sendrecv with one buffer (MPI_Sendrecv_replace).
func SendrecvReplace[T any](c *Comm, buf []T, dest, sendTag, source, recvTag int, datatype ...*Datatype) (Status, error) {
	out, in := bufferOf(buf), bufferOf(buf)
	return c.exchange(&out, dest, sendTag, &in, source, recvTag, datatype, true)
}

func (c *Comm) exchange(out *buffer, dest, sendTag int, in *buffer, source, recvTag int, datatype []*Datatype, replace bool) (Status, error) {
	c = c.orNull()
	e := c.engine
	e.lock()
	defer e.unlock()
	sending, err := c.prepare(out, standard, dest, sendTag, datatype)
	if err != nil {
		return Status{}, err
	}
	receive, err := c.prepare(in, receiving, source, recvTag, datatype)
	if err != nil {
		return Status{}, err
	}
	if u := &sending.user; u.datatype == nil && (replace || overlap(u.bytes, receive.user.bytes)) {
		u.bytes = e.scratch.get(len(u.bytes))
		defer e.scratch.put(u.bytes)
		copy(u.bytes, out.bytes)
	}
	e.start(sending)
	e.start(receive)
	status, err := e.conclude(receive)
	if _, sendErr := e.conclude(sending); err == nil {
		err = sendErr
	}
	return status, err
}
