//go:build linux

package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

func (e *end) event(kind verbs.EventType) verbs.AsyncEvent {
	return verbs.AsyncEvent{Type: kind, QP: e.QP}
}

// wantEvents takes all of the device's asynchronous events, in any order, and returns their explanations.
func (e *end) wantEvents(want ...verbs.AsyncEvent) (whys []string) {
	w := e.w
	w.Helper()
	ended, cancel := context.WithCancel(w.ctx)
	cancel() // events that are there already still come
	for {
		got, err := e.Device.GetAsyncEvent(ended)
		if errors.Is(err, context.Canceled) {
			break
		}
		w.ok(err)
		i := slices.IndexFunc(want, func(e verbs.AsyncEvent) bool {
			return e.Type == got.Type && e.QP == got.QP && e.CQ == got.CQ && e.SRQ == got.SRQ && e.Port == got.Port
		})
		if i < 0 {
			w.Fatalf("got the event %+v, want %+v", got, want)
		}
		want, whys = slices.Delete(want, i, i+1), append(whys, fmt.Sprint(got.Why))
	}
	if len(want) > 0 {
		w.Fatalf("the events %+v are missing", want)
	}
	return whys
}

func (e *end) pause(notify bool) {
	e.w.Helper()
	e.w.ok(e.QP.Modify(verbs.QPAttr{State: verbs.StateSQD, EnSQDAsyncNotify: notify}, verbs.AttrState|verbs.AttrEnSQDAsyncNotify))
}

// readable asks poll(2) about a channel, which waits up to ms milliseconds.
func (w *world) readable(ch *verbs.CompChannel, ms int) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(ch.Fd()), Events: unix.POLLIN}}, ms)
		if !errors.Is(err, unix.EINTR) {
			w.ok(err)
			return n == 1
		}
	}
}

// fireAndClose makes a queue on the channel, has it raise an event, and closes it.
func (n *notifier) fireAndClose() {
	w := n.e.w
	cq := n.e.newCQ(verbs.CQInitAttr{CQE: 256, Channel: n.CompChannel})
	qp := n.e.newQP(verbs.QPInitAttr{SendCQ: cq, RecvCQ: cq})
	w.ok(qp.Connect(qp.Endpoint(), nil))
	w.ok(cq.ReqNotify(false))
	w.ok(errOf(qp.PostRecv(verbs.RecvWR{})))
	w.ok(qp.Modify(verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState))
	w.ok(errOf(cq.Wait(w.ctx, make([]verbs.WC, 1))))
	w.ok(errors.Join(qp.Close(), cq.Close()))
}

func TestNoUnreadEventIsLost(t *testing.T) {
	const events = 9000 // more than a pipe holds
	for _, l := range lanes[:2] {
		l.run(t, testCase{"on one queue", setup{unconnected: true}, func(w *world, a, b *end) {
			ch := b.notify()
			for range events {
				w.ok(b.CQ.ReqNotify(false))
				b.post(b.request(write, 0, 0, 0))
				b.drain()
				b.query() // the daemon has raised the event before it answers
			}
			ch.wantEvents(events)
			w.equal("whether the channel is readable", w.readable(ch.CompChannel, 0), false)
		}})
	}
}

func established(w *world, a, b *end) {
	a.walk(verbs.StateRTS, a.attributes())
	b.walk(verbs.StateRTR, b.attributes())
	events := make(chan verbs.AsyncEvent, 1)
	go func() {
		event, _ := b.Device.GetAsyncEvent(w.ctx)
		events <- event
	}()
	a.postHeld(a.small(write))
	w.equal("the event that woke the waiter", <-events, b.event(verbs.EventCommEst))
	a.transfer(a.small(send))
	b.wantEvents()
	w.equal("the state", b.query().State, verbs.StateRTR)
}

var eventCases = []testCase{
	{"the first request to an RC queue pair in RTR", setup{unconnected: true}, established},
	{"the first request to a UC queue pair in RTR", setup{kind: verbs.UC, unconnected: true}, established},
	{"the send queue has drained", setup{}, func(w *world, a, b *end) {
		a.pause(false)
		a.moveTo(verbs.StateRTS)
		begun := a.stall()
		a.pause(true)
		a.refuses(verbs.QPAttr{State: verbs.StateSQD, Timeout: 9}, verbs.AttrTimeout, unix.EBUSY, "still draining")
		a.wantEvents()
		b.stock(1)
		a.expectHeld(begun...)
		w.settle()
		a.wantEvents(a.event(verbs.EventSQDrained))
		w.ok(a.QP.Modify(verbs.QPAttr{Timeout: 9}, verbs.AttrTimeout))
		a.moveTo(verbs.StateRTS)
		a.transfer(a.small(send))
		a.wantEvents()
	}},
	{"a closed object's events are discarded", shared, func(w *world, a, b *end) {
		_, d := w.another()
		d.moveTo(verbs.StateErr)
		b.moveTo(verbs.StateErr)
		w.ok(d.QP.Close())
		b.wantEvents(b.event(verbs.EventQPLastWQEReached))
	}},
	{"a closed queue's events leave its channel", setup{unconnected: true}, func(w *world, a, b *end) {
		ch := b.notify()
		for _, own := range []bool{false, true} {
			ch.fireAndClose()
			if own {
				w.ok(b.CQ.ReqNotify(false))
				a.transfer(a.small(send))
			}
			ch.fireAndClose()
			w.equal("whether the channel is readable", w.readable(ch.CompChannel, 0), own)
		}
		cq, err := ch.PollCQEvent()
		w.ok(err)
		w.equal("whether the open queue's event is left", cq == b.CQ, true)
		w.equal("whether the channel is readable after it", w.readable(ch.CompChannel, 0), false)
	}},
	{"a channel's descriptor can be polled", setup{unconnected: true}, func(w *world, a, b *end) {
		ch := b.notify().CompChannel
		next := func() *verbs.CQ {
			cq, err := ch.PollCQEvent()
			w.ok(err)
			return cq
		}
		for range 3 {
			w.ok(b.CQ.ReqNotify(false))
			w.equal("whether there is an early event", w.readable(ch, 0) || next() != nil, false)
			b.stock(1)
			a.post(a.small(send))
			w.equal("whether the event came", w.readable(ch, int(patience.Milliseconds())) && next() == b.CQ, true)
			w.settle()
		}
	}},
}

// parked counts the goroutines that sleep within a function of package verbs.
func parked(function string) (n int) {
	stacks := make([]byte, 4*mib)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		head, _, _ := strings.Cut(stack, "\n")
		if strings.Contains(stack, function) && (strings.Contains(head, "[select") || strings.Contains(head, "[IO wait")) {
			n++
		}
	}
	return n
}

func TestParkedWaitersHoldNoThreads(t *testing.T) {
	const each = 100
	w, a, _ := anyWorld(t, setup{unconnected: true})
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	threads := pprof.Lookup("threadcreate")
	before, results := threads.Count(), make(chan error, 3*each)
	for range each {
		ch, err := a.Device.CreateCompChannel()
		w.keep(ch, err)
		cq := a.newCQ(verbs.CQInitAttr{CQE: 1})
		go func() { results <- errOf(ch.GetCQEvent(ctx)) }()
		go func() { results <- errOf(cq.Wait(ctx, make([]verbs.WC, 1))) }()
		go func() { results <- errOf(a.Device.GetAsyncEvent(ctx)) }()
	}
	w.eventually("all to park", func() bool { return parked("GetCQEvent")+parked("(*CQ).Wait")+parked("GetAsyncEvent") >= 3*each })
	if made := threads.Count() - before; made >= each/2+runtime.GOMAXPROCS(0) {
		t.Errorf("%d waiters took %d new threads", 3*each, made)
	}
	cancel()
	for range 3 * each {
		w.is(<-results, context.Canceled)
	}
}

func TestHostThatStopsIsFatalOnce(t *testing.T) {
	w := &world{T: t, ctx: t.Context()}
	host, err := hca.Start(nil)
	w.keep(host, err)
	device := w.busyDevice(host)
	w.keep(device, nil)
	ch, err := device.CreateCompChannel()
	w.ok(err)
	w.ok(host.Close())

	event, err := device.GetAsyncEvent(w.ctx)
	w.ok(err)
	w.equal("the event", event.Type, verbs.EventDeviceFatal)
	w.is(errOf(device.GetAsyncEvent(w.ctx)), event.Why)
	w.equal("whether the channel is readable", w.readable(ch, int(patience.Milliseconds())), true)
	w.is(errOf(ch.PollCQEvent()), event.Why)
	w.ok(device.Close())
	w.is(errOf(device.GetAsyncEvent(w.ctx)), os.ErrClosed)
}
