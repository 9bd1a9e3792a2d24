package mpi

import (
	"slices"

	"github.com/softhca/softhca/verbs"
)

// Alloc returns n zeroed elements of registered memory (MPI_Alloc_mem). Peers on the same host
// copy to and from it without a system call. It lasts until [Free] or the end of the rank.
func Alloc[T any](c *Comm, n int) ([]T, error) {
	c = c.orNull()
	e, el := c.engine, elementOf[T]()
	e.lock()
	defer e.unlock()
	mr, err := e.allocElements(el, n, sharedAccess)
	if err != nil {
		return nil, err
	}
	e.cache.adoptShared(mr).allocated = true
	return sliceOf[T](mr.Bytes())[:n], nil
}

func (e *engine) allocElements(el *element, n int, access verbs.Access) (*verbs.MR, error) {
	switch {
	case e.err != nil:
		return nil, e.err
	case el.err != nil:
		return nil, el.err
	case n < 0 || uint64(n) > e.device.Info().MaxMRSize/uint64(el.size):
		return nil, invalid("cannot allocate %d elements of %d B", n, el.size)
	}
	return e.cache.allocMR(max(n, 1)*el.size, access)
}

// Free releases what Alloc returned (MPI_Free_mem), which must not be touched again.
func Free[T any](c *Comm, memory []T) error {
	c = c.orNull()
	e := c.engine
	e.lock()
	defer e.unlock()
	if e.err != nil {
		return e.err
	}
	for _, r := range e.cache.regions {
		switch {
		case !r.allocated || r.start != addressOf(bytesOf(memory)):
		case r.users > 1 || e.inUse(r.mr.Bytes()):
			return invalid("the memory is still in use by a request; wait for that, or free it")
		default:
			e.cache.drop(r)
			return nil
		}
	}
	return invalid("the memory is not what Alloc returned, or has been freed")
}

// inUse reports whether a send or a receive that is under way has some of its buffer in memory.
func (e *engine) inUse(memory []byte) bool {
	uses := func(op *operation) bool { return op != nil && overlap(op.user.bytes, memory) }
	if slices.ContainsFunc(e.meetings, uses) || e.anyPosts.contains(uses) {
		return true
	}
	return slices.ContainsFunc(e.peers, func(p *peer) bool {
		return p != nil && (uses(p.filling.op) || p.posts.contains(uses) || p.queue.contains(func(o *outgoing) bool { return uses(o.op) }))
	})
}

func (q *queue[T]) contains(wanted func(*T) bool) bool {
	for l := q.head; l != nil; l = l.next {
		if wanted(l.item) {
			return true
		}
	}
	return false
}
