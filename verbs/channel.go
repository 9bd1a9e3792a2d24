package verbs

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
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
		var channels []*CompChannel
		d.locked(func() { channels = slices.Collect(maps.Keys(d.channels)) })
		for _, ch := range channels {
			ch.collect(nil)
		}
		return nil
	})
}

// CompChannel is a completion channel (struct ibv_comp_channel), on which one
// goroutine can wait for many completion queues.
type CompChannel struct {
	handle
	id      ctl.Handle
	pipe    *eventPipe
	backlog backlog
	armings atomic.Uint32

	turn chan struct{} // holds a token while a goroutine waits on the pipe
	// The rest belongs to the goroutine that has the turn.
	caller, daemon interrupter
	raw            syscall.RawConn
	tryTake        func(uintptr) bool // for raw.Read; made once, so that waiting allocates nothing
	taken          *CQ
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
	ch.backlog.byCQ = map[*CQ]int{}
	ch.tryTake = func(uintptr) bool {
		ch.taken, _ = ch.take()
		return ch.taken != nil
	}
	err := d.control(func() error {
		fds, err := d.client.Fetch(ctl.OpCreateChannel, nil, 2, &ch.id)
		if err != nil {
			if errors.Is(err, ctl.ErrDescriptors) {
				_ = d.client.Call(ctl.OpDestroyChannel, ch.id)
			}
			return err
		}
		ch.pipe = newEventPipe(fds[0], fds[1])
		ch.raw, _ = ch.pipe.events.SyscallConn() // it fails only for a nil file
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
		if ch.raw.Read(ch.tryTake) == nil {
			return ch.taken, nil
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
	cq, open := ch.take()
	switch {
	case cq != nil:
		return cq, nil
	case !open:
		return nil, ch.device.failed(errChannelClosed, "get event")
	}
	return nil, ch.device.failed(ch.device.client.Err(), "get event")
}

// noteArming keeps the pipe from filling up, however many events are left unread.
func (ch *CompChannel) noteArming() {
	armings := ch.armings.Add(1)
	if armings%ring.ChannelCheckEvery == 0 {
		ch.collect(nil)
	}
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
	ch.backlog.mu.Lock()
	ch.backlog.stopped = true
	ch.backlog.mu.Unlock()
	ch.pipe.close()
	ch.caller.retire()
	ch.daemon.retire()
}
