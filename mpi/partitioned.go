package mpi

import (
	"fmt"
	"slices"

	"github.com/softhca/softhca/verbs"
)

// terms is what each end of a partitioned request tells the other, once.
type terms struct {
	data, flags       uint64
	dataKey, flagsKey verbs.RKey
	size, partitions  int64
	signature         uint64
}

// partitioned is the task of a partitioned request. Each round has a number. The receiver writes that
// to the sender's first flag when it starts, and the sender to one of the receiver's for each partition that is whole.
type partitioned struct {
	op         *operation
	sends      bool
	own, other terms
	handshake  [2]*operation // nil once over
	flags      *verbs.MR
	refusal    error // why the two ends do not fit

	round   uint64
	writes  int // in flight
	done    int // partitions
	invited bool

	// Of a sender.
	marked  []bool
	queue   []int // in the order of their marking
	written int   // bytes of the first that is not done
	filled  []int // bytes, of each of the receiver's partitions
	whole   []int // those that are full, and have yet to be told so
}

// PsendInit returns a persistent request that sends buf in equal partitions (MPI_Psend_init). It is
// matched with a PrecvInit once. After each Start, [Request.Pready] writes each partition straight to the receiver.
func PsendInit[T any](c *Comm, buf []T, partitions, dest, tag int) (Request, error) {
	return c.partition(bufferOf(buf), partitions, standard, dest, tag)
}

// PrecvInit is the other end of PsendInit (MPI_Precv_init). buf must be as long as the sender's, and may have other partitions.
func PrecvInit[T any](c *Comm, buf []T, partitions, source, tag int) (Request, error) {
	return c.partition(bufferOf(buf), partitions, receiving, source, tag)
}

func (c *Comm) partition(b buffer, partitions int, m mode, rank, tag int) (Request, error) {
	c = c.orNull()
	e := c.engine
	e.lock()
	defer e.unlock()
	if m == receiving && (rank == AnySource || tag == AnyTag) {
		return Request{}, invalid("a partitioned receive must name its source and its tag")
	}
	op, err := c.prepare(&b, m, rank, tag, nil)
	if err != nil {
		return Request{}, err
	}
	if count := len(b.bytes) / b.element.size; partitions < 1 || count%partitions != 0 || partitions > max(count, 1<<16) {
		return Request{}, invalid("%d elements do not make %d equal partitions", count, partitions)
	}
	t := &partitioned{op: op, sends: m != receiving, marked: make([]bool, partitions)}
	t.own = terms{size: int64(len(b.bytes)), partitions: int64(partitions), signature: uint64(b.element.signature)}
	if len(b.bytes) > 0 {
		if op.held, err = e.cache.acquire(b.bytes, !t.sends); err != nil {
			return Request{}, err
		}
		data := op.held.remote(b.bytes)
		t.own.data, t.own.dataKey = data.Addr, data.RKey
	}
	if t.flags, err = e.cache.allocMR(8*partitions, verbs.AccessLocalWrite|verbs.AccessRemoteWrite); err != nil {
		e.discard(op)
		return Request{}, err
	}
	e.pinned[t.flags] = struct{}{}
	t.own.flags, t.own.flagsKey = t.flags.Addr(), t.flags.RKey()
	if op.mode, op.task, op.data = composite, t, b.bytes; rank != ProcNull {
		t.shakeHands()
	}
	return e.persist(op), nil
}

func (t *partitioned) shakeHands() {
	e := t.op.comm.engine
	out, in := uint64(toReceiverContext), uint64(toSenderContext)
	if !t.sends {
		out, in = in, out
	}
	for i, part := range [...]struct {
		terms   *terms
		mode    mode
		context uint64
	}{{&t.own, standard, out}, {&t.other, receiving, in}} {
		op, _ := t.op.comm.prepare(&buffer{bytes: bytesAt(part.terms), element: byteElement}, part.mode, t.op.rank, int(t.op.header.tag), nil) // as checked
		op.header.context += part.context
		t.handshake[i] = op
		e.start(op)
	}
	e.watch(t.op.peer)
	e.nudge()
}

// agreed reports whether the handshake is over.
func (t *partitioned) agreed() bool {
	if t.handshake[0] == nil {
		return true
	}
	if !t.handshake[0].finished || !t.handshake[1].finished {
		return false
	}
	e := t.op.comm.engine
	t.endHandshake()
	switch {
	case t.other.signature != t.own.signature && t.own.size > 0:
		t.refusal = e.errorf(ErrType, "its partitioned request is of %v, and that of rank %d of %v", signature(t.own.signature), t.op.rank, signature(t.other.signature))
	case t.other.size != t.own.size:
		t.refusal = e.errorf(ErrTruncate, "its partitioned request has %d B, and that of rank %d has %d B; they must be equal", t.own.size, t.op.rank, t.other.size)
	case t.sends:
		t.filled = make([]int, t.other.partitions)
	}
	return true
}

func (t *partitioned) endHandshake() {
	for i, op := range t.handshake {
		if op != nil && op.finished {
			op.comm.engine.discard(op)
		} else if op != nil {
			op.detached = true
		}
		t.handshake[i] = nil
	}
}

func (t *partitioned) start() {
	e := t.op.comm.engine
	t.round++
	t.done, t.invited, t.queue = 0, false, t.queue[:0]
	clear(t.marked)
	clear(t.filled)
	if t.op.peer == nil {
		e.finish(t.op)
		return
	}
	e.polled = append(e.polled, t)
	t.poll()
}

func (t *partitioned) poll() (moved bool) {
	e := t.op.comm.engine
	if !t.agreed() {
		return false
	}
	if t.op.err = t.refusal; t.refusal == nil {
		if t.sends {
			moved = t.send()
		} else {
			moved = t.receive()
		}
		if t.done < len(t.marked) || t.writes+len(t.whole) > 0 {
			return moved
		}
	}
	e.polled = slices.DeleteFunc(e.polled, func(other *partitioned) bool { return other == t })
	e.finish(t.op)
	return true
}

func (t *partitioned) arrived(partition int) bool { return t.flags.Load64(8*partition) == t.round }

func (t *partitioned) flag(index int) {
	e, p := t.op.comm.engine, t.op.peer
	e.writeWord(p, t.round, verbs.RemoteAddr{Addr: t.other.flags + uint64(8*index), RKey: t.other.flagsKey}, &t.writes)
	e.wake(p)
}

func (t *partitioned) receive() (moved bool) {
	if !t.invited && t.op.comm.engine.hasRoom(t.op.peer, 1) {
		t.invited, moved = true, true
		t.flag(0)
	}
	for ; t.done < len(t.marked) && t.arrived(t.done); t.done++ {
		moved = true
	}
	return moved
}

// canWrite reports whether a sender has something to write that its receiver is ready for.
func (t *partitioned) canWrite() bool {
	return t.filled != nil && (t.done < len(t.queue) || len(t.whole) > 0) && t.arrived(0)
}

func (t *partitioned) send() (moved bool) {
	e := t.op.comm.engine
	for ; t.canWrite() && e.hasRoom(t.op.peer, 1); moved = true {
		if last := len(t.whole) - 1; last >= 0 {
			t.flag(t.whole[last])
			t.whole = t.whole[:last]
		} else {
			t.writePiece()
		}
	}
	return moved
}

// writePiece writes as much of the next partition as lies in one of the receiver's.
func (t *partitioned) writePiece() {
	e, data := t.op.comm.engine, t.op.data
	size, theirSize := len(data)/len(t.marked), len(data)/len(t.filled)
	if size > 0 {
		at := t.queue[t.done]*size + t.written
		theirs := at / theirSize
		piece := data[at:][:min(size-t.written, theirSize-at%theirSize, pieceSize)]
		f := e.newFlight()
		e.setList(t.op.held.sge(piece))
		f.counter = &t.writes
		t.writes++
		e.post(t.op.peer, verbs.OpRDMAWrite, verbs.RemoteAddr{Addr: t.other.data + uint64(at), RKey: t.other.dataKey}, f)
		if t.filled[theirs] += len(piece); t.filled[theirs] == theirSize {
			t.whole = append(t.whole, theirs)
		}
		if t.written += len(piece); t.written < size {
			return
		}
	}
	t.written, t.done = 0, t.done+1
	for theirs := 0; size == 0 && t.done == len(t.marked) && theirs < len(t.filled); theirs++ {
		t.whole = append(t.whole, theirs)
	}
}

func (t *partitioned) awaited() ([]int, string) {
	what := fmt.Sprintf("%d more of its %d partitions", len(t.marked)-t.done, len(t.marked))
	switch unmarked := slices.Index(t.marked, false); {
	case t.handshake[0] != nil:
		what = fmt.Sprint("the other end of its partitioned request with tag ", t.op.header.tag)
	case t.sends && unmarked >= 0:
		return nil, fmt.Sprint("its own Pready of partition ", unmarked)
	case t.sends:
		what = "the Start of the partitioned receive"
	}
	return []int{t.op.peer.rank}, what
}

func (t *partitioned) free() {
	t.endHandshake()
	t.op.comm.engine.unpin(t.flags)
}
