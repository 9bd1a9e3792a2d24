package mpi

import "cmp"

// Message is one that a matched probe has taken, which only Mrecv or Imrecv can receive (MPI_Message).
type Message struct {
	comm    *Comm
	message *message // nil for ProcNull, and once received
	source  int
}

// nullMessage stands in for a nil Message.
var nullMessage = &Message{comm: &Comm{engine: &engine{err: errNilMessage}}, source: ProcNull}

// probe looks for a message, and with wait until there is one. With take it removes that from matching.
func (c *Comm) probe(el *element, source, tag int, wait, take bool) (taken *Message, status Status, found bool, err error) {
	c = c.orNull()
	e := c.engine
	e.lock()
	defer e.unlock()
	op, err := c.prepare(&buffer{element: el}, receiving, source, tag, nil)
	if err != nil {
		return nil, status, false, err
	}
	defer e.discard(op)
	var m *message
	look := func() bool {
		m = e.findUnexpected(op.peer, &op.header)
		return m != nil
	}
	switch {
	case source == ProcNull:
	case wait:
		op.peer.lookAfter()
		err = e.await(op, look)
	case !look():
		op.peer.lookAfter()
		err = e.poll()
		look()
	}
	if err != nil || m == nil && source != ProcNull {
		return nil, status, false, err
	}
	if m != nil {
		op.from, op.tag, op.size = m.peer, m.header.tag, m.size
	}
	if status = op.status(); take {
		if taken = (&Message{c, m, status.Source}); m != nil {
			e.claim(m)
			e.probed.push(&m.ofAll, m)
		}
	}
	return taken, status, true, nil
}

// Probe waits for a message, and describes it without receiving it (MPI_Probe). Its Count is in elements of type T.
func Probe[T any](c *Comm, source, tag int) (Status, error) {
	_, status, _, err := c.probe(elementOf[T](), source, tag, true, false)
	return status, err
}

// Iprobe is Probe that does not wait (MPI_Iprobe).
func Iprobe[T any](c *Comm, source, tag int) (status Status, found bool, err error) {
	_, status, found, err = c.probe(elementOf[T](), source, tag, false, false)
	return status, found, err
}

// Mprobe is Probe that takes the message, so that no other goroutine can receive it (MPI_Mprobe).
func Mprobe[T any](c *Comm, source, tag int) (*Message, Status, error) {
	m, status, _, err := c.probe(elementOf[T](), source, tag, true, true)
	return m, status, err
}

// Improbe is Mprobe that does not wait, and returns nil if there is no message (MPI_Improbe).
func Improbe[T any](c *Comm, source, tag int) (*Message, Status, error) {
	m, status, _, err := c.probe(elementOf[T](), source, tag, false, true)
	return m, status, err
}

func (m *Message) begin(b buffer, datatype []*Datatype) (*operation, error) {
	e := m.comm.engine
	if m.message == nil && m.source != ProcNull {
		return nil, invalid("the message has been received already")
	}
	op, err := m.comm.prepare(&b, receiving, m.source, AnyTag, datatype)
	if err != nil {
		return nil, err
	}
	if m.source == ProcNull {
		e.finish(op)
		return op, nil
	}
	e.stage(op)
	e.probed.remove(&m.message.ofAll)
	e.receive(op, m.message)
	m.message = nil
	return op, nil
}

// Mrecv receives a message that a matched probe has taken (MPI_Mrecv).
func Mrecv[T any](m *Message, buf []T, datatype ...*Datatype) (Status, error) {
	m = cmp.Or(m, nullMessage)
	e := m.comm.engine
	e.lock()
	defer e.unlock()
	op, err := m.begin(bufferOf(buf), datatype)
	if err != nil {
		return Status{}, err
	}
	return e.conclude(op)
}

// Imrecv starts an Mrecv (MPI_Imrecv).
func Imrecv[T any](m *Message, buf []T, datatype ...*Datatype) Request {
	m = cmp.Or(m, nullMessage)
	e := m.comm.engine
	e.lock()
	defer e.unlock()
	return e.request(m.begin(bufferOf(buf), datatype))
}
