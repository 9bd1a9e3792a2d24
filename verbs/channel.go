package verbs

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// eventPipe is where producers announce completions. The runtime's poller waits
// on it, so a sleeper holds no thread.
type eventPipe struct {
	events *os.File
	fd     sys.FD // of events
	signal sys.FD // for this process's own direct lanes
}

func newEventPipe(r, w sys.FD) *eventPipe {
	return &eventPipe{os.NewFile(uintptr(r), "completion events"), r, w}
}

func (p *eventPipe) close() {
	_ = p.events.Close()
	p.signal.Close()
}

func (d *Device) findCQ(e ring.Event) *CQ {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.cqs[e.Handle()]
}

// wakeWaiters serves every CQ.Wait and GetAsyncEvent of the device, until that is closed.
func (d *Device) wakeWaiters() {
	buf := make([]byte, 64*ring.EventSize)
	for {
		n, err := d.waiters.events.Read(buf)
		if err != nil {
			return
		}
		for at := 0; at+ring.EventSize <= n; at += ring.EventSize {
			if event := ring.Event(binary.NativeEndian.Uint64(buf[at:])); event == ring.AsyncEvents {
				offer(d.eventful)
			} else if cq := d.findCQ(event); cq != nil {
				offer(cq.wake)
			}
		}
	}
}

// wakeChannels makes the channels' descriptors readable when the daemon has gone, so
// that a program in its own poll loop finds out.
func (d *Device) wakeChannels() {
	_ = d.control(func() error {
		d.locked(func() {
			for ch := range d.channels {
				ch.pipe.signal.Signal(uint64(ring.AsyncEvents))
			}
		})
		return nil
	})
}

// CompChannel is a completion channel (struct ibv_comp_channel), on which one
// goroutine can wait for many completion queues.
type CompChannel struct {
	handle
	id   ctl.Handle
	pipe *eventPipe
	turn chan struct{} // holds a token while a goroutine reads
	buf  [ring.EventSize]byte

	caller, daemon interrupter // of the goroutine that has the turn
}

// interrupter ends a read of a pipe when a context does. It outlasts the read, so that
// a loop with one context allocates nothing; a reader must expect a stale interruption.
type interrupter struct {
	mu      sync.Mutex
	done    <-chan struct{}
	stop    func() bool
	retired bool
}

func (i *interrupter) watch(ctx context.Context, p *eventPipe) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if done := ctx.Done(); done != nil && done != i.done && !i.retired {
		if i.stop != nil {
			i.stop()
		}
		i.done, i.stop = done, context.AfterFunc(ctx, func() { _ = p.events.SetReadDeadline(time.Unix(0, 1)) })
	}
}

func (i *interrupter) retire() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.retired = true; i.stop != nil {
		i.stop()
	}
}

// CreateCompChannel makes a completion channel (ibv_create_comp_channel).
func (d *Device) CreateCompChannel() (*CompChannel, error) {
	ch := &CompChannel{handle: handle{device: d}, turn: make(chan struct{}, 1)}
	err := d.control(func() error {
		fds, err := d.client.Fetch(ctl.OpCreateChannel, nil, 2, &ch.id)
		if err != nil {
			if errors.Is(err, ctl.ErrDescriptors) {
				_ = d.client.Call(ctl.OpDestroyChannel, ch.id)
			}
			return err
		}
		ch.pipe = newEventPipe(fds[0], fds[1])
		d.locked(func() { d.channels[ch] = struct{}{} })
		return nil
	})
	if err != nil {
		return nil, d.failed(err, "create completion channel")
	}
	return ch, nil
}

// GetCQEvent waits for an event that [CQ.ReqNotify] asked for, and returns its queue
// (ibv_get_cq_event). The event needs no acknowledgement, and removes no completion:
// call ReqNotify again, and then poll until the queue is empty.
func (ch *CompChannel) GetCQEvent(ctx context.Context) (*CQ, error) {
	select {
	case ch.turn <- struct{}{}:
		defer func() { <-ch.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ch.device.releaseSends()
	daemon := ch.device.client.Context()
	ch.caller.watch(ctx, ch.pipe)
	ch.daemon.watch(daemon, ch.pipe)
	for {
		if err := ch.pipe.events.SetReadDeadline(time.Time{}); err != nil {
			return nil, ch.device.failed(errChannelClosed, "get event")
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if daemon.Err() != nil {
			return nil, ch.device.failed(context.Cause(daemon), "get event")
		}
		if n, _ := ch.pipe.events.Read(ch.buf[:]); n == len(ch.buf) {
			if cq := ch.fired(&ch.buf); cq != nil {
				return cq, nil
			}
		}
	}
}

// Fd returns a descriptor that is readable while there may be an event, for a program's
// own poll or epoll loop; take the event with PollCQEvent. It is good until Close, and
// must not be read, closed or made blocking.
func (ch *CompChannel) Fd() uintptr { return uintptr(ch.pipe.fd) }

// PollCQEvent is like GetCQEvent, but returns nil at once if there is no event.
func (ch *CompChannel) PollCQEvent() (cq *CQ, err error) {
	ch.device.releaseSends()
	raw, err := ch.pipe.events.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			for buf := [ring.EventSize]byte{}; cq == nil && sys.FD(fd).Read(buf[:]) == len(buf); {
				cq = ch.fired(&buf)
			}
		})
	}
	switch {
	case cq != nil:
		return cq, nil
	case err != nil:
		return nil, ch.device.failed(errChannelClosed, "get event")
	}
	return nil, ch.device.failed(ch.device.client.Err(), "get event")
}

// fired returns the queue of an event, or nil if that is stale.
func (ch *CompChannel) fired(buf *[ring.EventSize]byte) (fired *CQ) {
	event := ring.Event(binary.NativeEndian.Uint64(buf[:]))
	if cq := ch.device.findCQ(event); cq != nil {
		cq.withReader(func(r *ring.Reader) {
			if r.Fresh(event) {
				fired = cq
			}
		})
	}
	return fired
}

// Close releases the channel (ibv_destroy_comp_channel), and wakes its waiters. It
// fails with EBUSY while a completion queue uses it.
func (ch *CompChannel) Close() error {
	if ch == nil {
		return nil
	}
	d := ch.device
	return d.failed(ch.close(func() error { return d.client.Call(ctl.OpDestroyChannel, ch.id) }, func() {
		d.locked(func() { delete(d.channels, ch) })
		ch.stop()
	}), "close completion channel")
}

func (ch *CompChannel) stop() {
	ch.pipe.close()
	ch.caller.retire()
	ch.daemon.retire()
}
