package mpi

// mode says what an operation is.
type mode uint8

const (
	standard mode = iota
	synchronous
	buffered
	ready
	receiving
	composite // its task does the work
)

// operation is a send, a receive, or something made of those, from its start until its result has been taken.
type operation struct {
	link   link[operation] // among posted receives, or those with data to move
	comm   *Comm
	peer   *peer // nil for any source
	rank   int   // the peer's in comm, as it was given
	header header
	user   buffer
	data   []byte // the user's bytes, or a packed copy
	mode   mode
	order  uint64
	task   task
	held   *region // by a persistent request

	serial     uint64 // of its Request, or 0
	active     bool   // that has not given its result yet
	persistent bool
	detached   bool      // nobody will take its result
	attached   bool      // its data counts against the space for buffered sends
	parent     *schedule // or nil

	outcome
}

// outcome is what each start of an operation begins anew.
type outcome struct {
	steps                 int // still to take
	meeting               *rendezvous
	from                  *peer
	tag                   int32
	size                  int
	err                   error
	finished, borrowed    bool // borrowed: data is a copy
	cancelling, cancelled bool
}

// task is an operation that is more than one message.
type task interface {
	start()
	// awaited returns the ranks that it waits for, and what it is.
	awaited() (ranks []int, what string)
	free()
}

func (op *operation) other() *peer {
	if op.mode == receiving {
		return op.from
	}
	return op.peer
}

func (op *operation) isOfFinalize() bool {
	check := op.header.check
	if s, is := op.task.(*schedule); is {
		check = s.header.check
	}
	return agreement(check).call() == finalizeCall
}

// Status describes a message (MPI_Status).
type Status struct {
	_           [0]func()
	Source, Tag int
	Count       int // in elements of the receive's type
	Cancelled   bool
}

func emptyStatus() Status { return Status{Source: AnySource, Tag: AnyTag} }

func (op *operation) status() Status {
	source, tag, count := op.envelope()
	return Status{Source: source, Tag: tag, Count: count, Cancelled: op.cancelled}
}

func (op *operation) envelope() (source, tag, count int) {
	switch {
	case op.mode == receiving && op.rank == ProcNull:
		return ProcNull, AnyTag, 0
	case op.mode != receiving || op.from == nil:
		return AnySource, AnyTag, 0
	}
	if source, count = op.rank, op.size; source == AnySource {
		source = op.comm.group.rankOf(op.from.rank)
	}
	if size := op.user.element.size; size > 1 {
		count /= size
	}
	return source, int(op.tag), count
}

// start begins an operation, or a persistent one again.
func (e *engine) start(op *operation) {
	switch {
	case op.mode == composite:
		op.task.start()
	case op.rank == ProcNull:
		e.finish(op)
	case op.mode == buffered:
		op.err = e.sendBuffered(op)
		e.finish(op)
	case op.mode == receiving:
		e.stage(op)
		e.postReceive(op)
	default:
		e.stage(op)
		e.startSend(op)
	}
}

// stage gives op its data in one piece.
func (e *engine) stage(op *operation) {
	if op.user.datatype == nil {
		op.data = op.user.bytes
		return
	}
	if op.held == nil { // or else it keeps its own
		op.data = e.scratch.get(op.user.size())
	}
	if op.borrowed = true; op.mode != receiving {
		op.user.pack(op.data)
	}
}

func (e *engine) startSend(op *operation) {
	if op.mode != synchronous && e.sendAtOnce(op.peer, &op.header, op.data) {
		e.finish(op)
		return
	}
	op.steps = 1
	e.enqueue(op.peer, op)
	e.flush(op.peer)
}

// step notes that one of the things that op waits for has happened.
func (e *engine) step(op *operation) {
	if op.steps--; op.steps == 0 {
		e.finish(op)
	}
}

func (e *engine) finish(op *operation) {
	if e.final.begun && !op.isOfFinalize() {
		e.final.activity++
	}
	if op.meeting != nil {
		e.unseat(op)
	}
	if op.borrowed {
		e.giveBack(op)
	}
	if op.finished = true; op.parent != nil {
		op.parent.childFinished()
	}
	if op.detached {
		e.discard(op)
	} else if op.err != nil && op.active {
		e.unheard.add(Request{e, op, op.serial})
	}
	if e.sleepers.head != nil {
		e.woken.Broadcast()
	}
}

func (e *engine) giveBack(op *operation) {
	if op.mode == receiving {
		op.user.unpack(op.data[:op.size])
	} else if op.attached {
		e.attached.release(len(op.data))
	}
	if op.held == nil {
		e.scratch.put(op.data)
	}
}

// discard releases an operation that is not under way.
func (e *engine) discard(op *operation) {
	if op.task != nil {
		op.task.free()
	}
	e.cache.release(op.held)
	e.operations.put(op)
}

// conclude waits for an operation of a blocking call, and releases it.
func (e *engine) conclude(op *operation) (Status, error) {
	if !op.finished {
		if err := e.await(op, func() bool { return op.finished }); err != nil {
			return emptyStatus(), err
		}
	}
	status, err := op.status(), op.err
	if e.discard(op); e.err != nil {
		err = e.err
	}
	return status, err
}

// cancel withdraws op if it has not been matched, and otherwise lets it go on.
func (e *engine) cancel(op *operation) {
	switch {
	case op.finished || op.cancelling:
	case op.mode == receiving:
		if op.from == nil {
			e.postsOf(op).remove(&op.link)
			op.cancelled = true
			e.finish(op)
		}
	case op.meeting != nil:
		op.cancelling = true
		op.steps++ // or a later offer could take its seat before this has left
		e.tell(op.peer, cancelPacket, ticket{sender: op.meeting.seat}, op)
	default:
		op.cancelling = true // in case it becomes an offer
	}
}
