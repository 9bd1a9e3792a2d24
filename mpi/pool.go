package mpi

import "math/bits"

// pool keeps objects for reuse, so that steady traffic allocates nothing.
type pool[T any] struct{ spare []*T }

// mostSpare lets the memory of a burst go.
const mostSpare = 1024

// get returns a zeroed object.
func (p *pool[T]) get() *T {
	last := len(p.spare) - 1
	if last < 0 {
		return new(T)
	}
	item := p.spare[last]
	p.spare = p.spare[:last]
	return item
}

func (p *pool[T]) put(item *T) {
	var zero T
	if *item = zero; len(p.spare) < mostSpare {
		p.spare = append(p.spare, item)
	}
}

// scratch does the same for buffers. Reusing them also keeps their registrations in the cache.
type scratch struct {
	spare [bits.UintSize][][]byte // by the logarithm of their capacity
	kept  int
}

const (
	leastScratch = 64
	mostScratch  = 64 << 20 // in all
)

func (s *scratch) get(n int) []byte {
	class := bits.Len(uint(max(n, leastScratch) - 1))
	last := len(s.spare[class]) - 1
	switch {
	case n > mostScratch:
		return make([]byte, n)
	case last < 0:
		return make([]byte, n, 1<<class)
	}
	b := s.spare[class][last]
	s.spare[class][last], s.spare[class], s.kept = nil, s.spare[class][:last], s.kept-cap(b)
	return b[:n]
}

func (s *scratch) put(b []byte) {
	if class := bits.Len(uint(cap(b) - 1)); b != nil && s.kept+cap(b) <= mostScratch {
		s.spare[class], s.kept = append(s.spare[class], b), s.kept+cap(b)
	}
}

// queue is a list that is threaded through its items, oldest first.
type queue[T any] struct{ head, tail *link[T] }

// link is an item's place in one queue.
type link[T any] struct {
	previous, next *link[T]
	item           *T
}

func (q *queue[T]) push(l *link[T], item *T) {
	if l.previous, l.next, l.item = q.tail, nil, item; q.tail == nil {
		q.head = l
	} else {
		q.tail.next = l
	}
	q.tail = l
}

func (q *queue[T]) remove(l *link[T]) {
	if l.previous == nil {
		q.head = l.next
	} else {
		l.previous.next = l.next
	}
	if l.next == nil {
		q.tail = l.previous
	} else {
		l.next.previous = l.previous
	}
	l.item = nil
}
