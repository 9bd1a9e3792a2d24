package mpi

import (
	"github.com/softhca/softhca/verbs"
)

// Put writes origin into a rank's window (MPI_Put). origin must not change until the epoch ends, or a flush.
func (w *Win[T]) Put(origin []T, rank, offset int) error {
	return w.access(verbs.OpRDMAWrite, bytesOf(origin), rank, offset)
}

// Get reads a rank's window into origin (MPI_Get), which must not be touched until the epoch ends, or a flush.
func (w *Win[T]) Get(origin []T, rank, offset int) error {
	return w.access(verbs.OpRDMARead, bytesOf(origin), rank, offset)
}

func (w *window) access(opcode verbs.Opcode, data []byte, rank, offset int) error {
	e := w.comm.engine
	e.lock()
	t, remote, err := w.locate(rank, offset, len(data))
	if t != nil {
		if p := w.comm.peer(rank); opcode == verbs.OpRDMAWrite && len(data) <= e.InlineLimit && p.state == connected && e.fits(p, 1) {
			e.write(p, data, remote, &t.flying)
			err = e.err
		} else {
			err = e.transfer(p, opcode, data, remote, &t.flying)
		}
		e.wr[0].Inline = nil // or it would keep the program's array alive
		w.started(rank)
	}
	e.unlock()
	return err
}

// makeRoom returns once a request can be posted to p.
func (e *engine) makeRoom(p *peer) error {
	if e.hasRoom(p, 1) {
		return e.err
	}
	e.reach(p)
	return e.await(nil, func() bool { return e.hasRoom(p, 1) })
}

// transfer starts a read or a write, which counter counts until it is complete.
func (e *engine) transfer(p *peer, opcode verbs.Opcode, data []byte, remote verbs.RemoteAddr, counter *int) error {
	var r *region
	step := chunkSize
	if len(data) > chunkSize {
		if r, _ = e.cache.acquire(data, opcode == verbs.OpRDMARead); r != nil { // or else it is copied
			step = pieceSize
			defer e.cache.release(r)
		}
	}
	for at := 0; at < len(data); at += step {
		if err := e.makeRoom(p); err != nil {
			return err
		}
		var f *flight
		switch piece := data[at:min(at+step, len(data))]; {
		case r != nil:
			f = e.newFlight()
			f.region = r
			r.users++
			e.setList(r.sge(piece))
		case opcode == verbs.OpRDMARead:
			f = e.withChunk(len(piece))
			f.result = piece
		default:
			e.write(p, piece, plus(remote, at), counter)
			continue
		}
		f.counter = counter
		*counter++
		e.post(p, opcode, plus(remote, at), f)
	}
	return e.err
}

// settle waits until nothing that counter counts is in flight.
func (e *engine) settle(counter *int) error {
	if *counter > 0 {
		e.reap()
	}
	if *counter == 0 {
		return e.err
	}
	return e.await(nil, func() bool { return *counter == 0 })
}

// startAtomic starts a fetch-add or a compare-swap, whose old value goes to result unless that is nil.
func (e *engine) startAtomic(p *peer, opcode verbs.Opcode, remote verbs.RemoteAddr, compare, operand uint64, result []byte, counter *int) error {
	if err := e.makeRoom(p); err != nil {
		return err
	}
	f, wr := e.newFlight(), &e.wr[0]
	f.result, f.counter = result, counter
	*counter++
	e.setList(e.words.SGE(8*int(f.id-1), 8))
	wr.Compare, wr.Swap, wr.Add = compare, operand, operand
	e.post(p, opcode, remote, f)
	return e.err
}

// atomic is startAtomic, and waits for the old value.
func (e *engine) atomic(p *peer, opcode verbs.Opcode, remote verbs.RemoteAddr, compare, operand uint64) (uint64, error) {
	a := e.atomics.get()
	err := e.startAtomic(p, opcode, remote, compare, operand, bytesAt(&a.old), &a.flying)
	if err == nil {
		err = e.settle(&a.flying)
	}
	if err != nil {
		return 0, err
	}
	defer e.atomics.put(a)
	return a.old, nil
}

// pendingAtomic is on the heap, because a flight points to it.
type pendingAtomic struct {
	old    uint64
	flying int
}
