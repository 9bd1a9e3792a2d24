package mpi

import (
	"bytes"
	"encoding/binary"
	"reflect"

	"github.com/softhca/softhca/verbs"
)

// Accumulate combines origin into a rank's window (MPI_Accumulate). Each element changes atomically,
// and one origin's updates take effect in order. op must be a predefined one, or Replace.
//
// On 64-bit integers these calls are RDMA atomics, one for each element. Other types take a lock at the target, also by RDMA.
func (w *Win[T]) Accumulate(origin []T, rank, offset int, op Op[T]) error {
	return w.accumulate(bytesOf(origin), nil, rank, offset, op.operator)
}

// GetAccumulate is Accumulate that also puts the old values in result, and has done so when it returns
// (MPI_Get_accumulate). With NoOp it is an atomic read, and origin may be nil.
func (w *Win[T]) GetAccumulate(origin, result []T, rank, offset int, op Op[T]) error {
	if op.id == opNone {
		origin = result
	}
	if len(origin) != len(result) {
		return invalid("the origin has %d elements, and the result %d", len(origin), len(result))
	}
	return w.accumulate(bytesOf(origin), bytesOf(result), rank, offset, op.operator)
}

// FetchAndOp is GetAccumulate for one element (MPI_Fetch_and_op).
func (w *Win[T]) FetchAndOp(value T, rank, offset int, op Op[T]) (old T, err error) {
	b := w.borrow(2)
	defer w.giveBack(b)
	both := sliceOf[T](b)
	both[0], both[1] = value, old
	err = w.accumulate(bytesOf(both[:1]), bytesOf(both[1:]), rank, offset, op.operator)
	return both[1], err
}

// CompareAndSwap stores swap if the element has the bits of compare, and returns its old value (MPI_Compare_and_swap).
// T must have no padding.
func (w *Win[T]) CompareAndSwap(compare, swap T, rank, offset int) (old T, err error) {
	b := w.borrow(3)
	defer w.giveBack(b)
	all := sliceOf[T](b)
	all[0], all[1], all[2] = compare, swap, old
	err = w.compareAndSwap(bytesOf(all[:1]), bytesOf(all[1:2]), bytesOf(all[2:]), rank, offset)
	return all[2], err
}

// borrow returns room for n values that would otherwise move to the heap.
func (w *window) borrow(n int) (b []byte) {
	e := w.comm.engine
	e.locked(func() { b = e.scratch.get(n * w.element.size) })
	return b
}

func (w *window) giveBack(b []byte) { w.comm.engine.locked(func() { w.comm.engine.scratch.put(b) }) }

// hasAtomics reports whether the adapter can update the window's elements itself.
func (w *window) hasAtomics() bool {
	kind := reflect.Kind(w.element.signature)
	return w.element.size == 8 && (kind == reflect.Int || kind == reflect.Int64 || kind == reflect.Uint || kind == reflect.Uint64 || kind == reflect.Uintptr)
}

var native = binary.NativeEndian

func (w *window) accumulate(origin, result []byte, rank, offset int, op operator) error {
	e := w.comm.engine
	e.lock()
	defer e.unlock()
	if op.kernel == nil || op.id == opUser {
		return invalid("a window takes only the predefined operations, Replace and NoOp")
	}
	t, remote, err := w.locate(rank, offset, len(origin))
	if t == nil || len(origin) == 0 {
		return err
	}
	p := w.comm.peer(rank)
	if !w.hasAtomics() {
		return w.update(p, t, remote, len(origin), func(current []byte) bool {
			combined := e.scratch.get(len(current))
			op.kernel.apply(combined, current, origin)
			copy(result, current)
			copy(current, combined)
			e.scratch.put(combined)
			return op.id != opNone
		})
	}
	for at := 0; at < len(origin) && err == nil; at += 8 {
		var old []byte
		if result != nil {
			old = result[at : at+8]
		}
		switch op.id {
		case opSum:
			err = e.startAtomic(p, verbs.OpFetchAdd, plus(remote, at), 0, native.Uint64(origin[at:]), old, &t.flying)
		case opNone:
			err = e.startAtomic(p, verbs.OpFetchAdd, plus(remote, at), 0, 0, old, &t.flying)
		default:
			err = e.combineWord(p, plus(remote, at), origin[at:at+8], old, op.kernel)
		}
	}
	if w.started(rank); err != nil || result == nil {
		return err
	}
	return e.settle(&t.flying)
}

// combineWord guesses a word's value until a compare-swap finds the guess right.
func (e *engine) combineWord(p *peer, remote verbs.RemoteAddr, operand, result []byte, k kernel) error {
	word := e.scratch.get(8)
	defer e.scratch.put(word)
	for guess := uint64(0); ; {
		native.PutUint64(word, guess)
		k.apply(word, word, operand)
		old, err := e.atomic(p, verbs.OpCompareSwap, remote, guess, native.Uint64(word))
		if err != nil || old == guess {
			if result != nil {
				native.PutUint64(result, old)
			}
			return err
		}
		guess = old
	}
}

func (w *window) compareAndSwap(compare, swap, result []byte, rank, offset int) error {
	e := w.comm.engine
	e.lock()
	defer e.unlock()
	if w.element.padded {
		return invalid("CompareAndSwap compares bits, and the window's elements have padding, whose bits are arbitrary; fill that with fields")
	}
	t, remote, err := w.locate(rank, offset, len(swap))
	if t == nil {
		return err
	}
	p := w.comm.peer(rank)
	if w.hasAtomics() {
		old, err := e.atomic(p, verbs.OpCompareSwap, remote, native.Uint64(compare), native.Uint64(swap))
		native.PutUint64(result, old)
		return err
	}
	return w.update(p, t, remote, len(swap), func(current []byte) bool {
		copy(result, current)
		copy(current, swap)
		return bytes.Equal(result, compare)
	})
}

// update reads n bytes, and writes them back if change says so, while it holds the target's lock for updates.
func (w *window) update(p *peer, t *target, remote verbs.RemoteAddr, n int, change func(current []byte) bool) error {
	e, lock := w.comm.engine, t.word(updateLockAt)
	if err := e.acquire(p, lock, Exclusive); err != nil {
		return err
	}
	current := e.scratch.get(n)
	defer e.scratch.put(current)
	for _, opcode := range [...]verbs.Opcode{verbs.OpRDMARead, verbs.OpRDMAWrite} {
		if opcode == verbs.OpRDMAWrite && !change(current) {
			break
		}
		if err := e.transfer(p, opcode, current, remote, &t.flying); err != nil {
			return err
		}
		if err := e.settle(&t.flying); err != nil {
			return err
		}
	}
	return e.relinquish(p, lock, Exclusive)
}
