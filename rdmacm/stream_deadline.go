package rdmacm

import (
	"net"
	"sync"
	"time"
)

// condition is a sync.Cond that also wakes its waiters at a deadline.
type condition struct {
	sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func (w *condition) overdue() bool { return !w.deadline.IsZero() && time.Until(w.deadline) <= 0 }

func (w *condition) setDeadline(t time.Time) {
	if t.IsZero() {
		if w.deadline = t; w.timer != nil {
			w.timer.Stop()
		}
		return
	}
	// On the timer's own clock, so that setting the machine's cannot part the two.
	left := max(time.Until(t), 0)
	w.deadline = time.Now().Add(left)
	if w.timer == nil {
		w.timer = time.AfterFunc(left, w.wake)
	} else {
		w.timer.Reset(left)
	}
}

func (w *condition) wake() {
	w.L.Lock()
	defer w.L.Unlock()
	w.Broadcast()
}

// SetDeadline sets both deadlines, as in [net.Conn]. A stream stays usable after one has passed.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadline(t, &c.readable, &c.writable) }

// SetReadDeadline sets that of Read, for calls in progress too.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(t, &c.readable) }

// SetWriteDeadline sets that of Write, for calls in progress too.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, &c.writable) }

func (c *Conn) setDeadline(t time.Time, of ...*condition) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() {
		return c.failed("set", net.ErrClosed)
	}
	for _, w := range of {
		w.setDeadline(t)
	}
	return nil
}
