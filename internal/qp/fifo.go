package qp

// fifo is a queue that grows as needed. Its items keep their storage when they are
// reused, so it stops allocating once it has been as long as it will be.
type fifo[T any] struct {
	items       []T // a power of two of them
	head, count int
}

func (q *fifo[T]) at(i int) *T { return &q.items[(q.head+i)&(len(q.items)-1)] }

// spare returns the item that push would add, as its last use left it.
func (q *fifo[T]) spare() *T {
	if q.count == len(q.items) {
		grown := make([]T, max(1, 2*q.count))
		copy(grown[copy(grown, q.items[q.head:]):], q.items[:q.head])
		q.items, q.head = grown, 0
	}
	return q.at(q.count)
}

func (q *fifo[T]) push() { q.count++ }

func (q *fifo[T]) pop() {
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.count--
}
