package ring

import "testing"

// resize moves the queue as the daemon does, with every producer starting afresh.
func (q *testCQ) resize(depth uint32) {
	next := newCQ(q.t, depth, len(q.writers))
	q.directory.MoveTo(next.directory)
	q.arena, q.directory, q.writers = next.arena, next.directory, next.writers
	q.Moved(next.layout)
	for i := range q.writers {
		q.writers[i].Resume()
	}
}

func TestMoveKeepsContentsAndOrder(t *testing.T) {
	for _, depth := range []uint32{7, 64} {
		q := newCQ(t, 8, 2)
		q.push(0, 3, 3, 3, 3, 3, 3, 3) // so that what follows wraps
		q.poll(7)
		q.push(0, 1, 2)
		q.Forget(q.tracks[2]) // leaves one with the reader
		q.push(1, 1, 1)
		q.push(0, 1, 1)
		q.resize(depth)
		want(t, "unpolled", q.directory.Unpolled(), 5)
		q.push(1, 1)
		q.push(0, 1)
		want(t, "full", q.directory.Full(), depth == 7)
		want(t, "completions", q.poll(10), []uint64{100, 101, 102, 103, 104, 105, 106})
		want(t, "unpolled", q.directory.Unpolled(), 0)
	}
}

func TestMoveKeepsArmingAndOverrun(t *testing.T) {
	q := newCQ(t, 1, 1)
	q.Arm(Channel, true)
	arms := q.shared.arms
	q.push(0, 1)
	q.writers[0].Overrun()
	q.resize(8)
	want(t, "arms", q.shared.arms, arms)
	want(t, "overrun", q.overran(), true)
}

// Each ring is within the depth, so only the reader can see the overrun.
func TestForgetHidesNoOverrun(t *testing.T) {
	for name, forgotten := range map[string]QueueID{"an idle queue": 3, "a queue that took part": 2} {
		t.Run(name, func(t *testing.T) {
			q := newCQ(t, 4, 2)
			q.push(0, 1, 1, 1)
			q.push(1, 2, 2)
			q.Forget(q.tracks[forgotten])
			want(t, "overrun", q.overran(), true)
		})
	}
}
