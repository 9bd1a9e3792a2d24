package hca

import (
	"container/heap"
	"time"
)

// timer calls fire from the loop when its time has come.
type timer struct {
	when  time.Duration // 0 while it is not set
	index int
	fire  func()
}

// timers is a heap, soonest first.
type timers []*timer

// set moves t to when, or stops it if that is 0.
func (h *timers) set(t *timer, when time.Duration) {
	if t.when == when {
		return
	}
	if t.when != 0 {
		heap.Remove(h, t.index)
	}
	if t.when = when; when != 0 {
		heap.Push(h, t)
	}
}

// next returns the soonest time, or 0.
func (h *timers) next() time.Duration {
	if len(*h) == 0 {
		return 0
	}
	return (*h)[0].when
}

func (h *timers) expire(now time.Duration) {
	for len(*h) > 0 && (*h)[0].when <= now {
		t := (*h)[0]
		h.set(t, 0)
		t.fire()
	}
}

// earlier returns the sooner of two times, of which 0 means never.
func earlier(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

func (h *timers) Len() int           { return len(*h) }
func (h *timers) Less(i, j int) bool { return (*h)[i].when < (*h)[j].when }

func (h *timers) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (h *timers) Push(item any) {
	t := item.(*timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timers) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return t
}
