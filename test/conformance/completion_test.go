//go:build linux

package conformance

import (
	"context"
	"os"
	"syscall"

	"github.com/softhca/softhca/verbs"
)

// notifier is a completion channel with two queues: the end's own, and a marker's.
type notifier struct {
	*verbs.CompChannel
	e        *end
	markerCQ *verbs.CQ
	marker   *verbs.QP
}

// notify gives an unconnected end a queue with a channel, and connects the world.
func (e *end) notify() *notifier {
	ch, err := e.Device.CreateCompChannel()
	e.w.keep(ch, err)
	attr := verbs.CQInitAttr{CQE: 256, Channel: ch}
	n := &notifier{CompChannel: ch, e: e, markerCQ: e.newCQ(attr)}
	n.marker = e.newQP(verbs.QPInitAttr{SendCQ: n.markerCQ, RecvCQ: n.markerCQ})
	e.w.ok(n.marker.Connect(n.marker.Endpoint(), nil))
	e.w.ok(n.marker.Modify(verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState))
	e.CQ = e.newCQ(attr)
	e.QP = e.newQP(verbs.QPInitAttr{})
	e.w.connect()
	return n
}

// wantEvents counts the end's events so far. Events come in order, so one from the
// marker shows, without a wait, that there are no more.
func (n *notifier) wantEvents(want int) {
	w := n.e.w
	w.Helper()
	w.ok(n.markerCQ.ReqNotify(false))
	w.ok(errOf(n.marker.PostRecv(verbs.RecvWR{})))
	for got := 0; ; got++ {
		cq, err := n.GetCQEvent(w.ctx)
		if w.ok(err); cq == n.markerCQ {
			w.equal("the number of events", got, want)
			return
		}
	}
}

func solicited(wr verbs.SendWR) verbs.SendWR {
	wr.Flags |= verbs.SendSolicited
	return wr
}

// waiters starts goroutines that each wait for one completion.
func waiters(ctx context.Context, cq *verbs.CQ, count int) <-chan error {
	results := make(chan error, count)
	for range count {
		go func() { results <- errOf(cq.Wait(ctx, make([]verbs.WC, 1))) }()
	}
	return results
}

var completionCases = []testCase{
	{"Poll returns at most what fits", setup{}, func(w *world, a, b *end) {
		for range 5 {
			a.post(a.small(write))
		}
		w.checkLanes()
		for _, step := range []struct{ room, want int }{{0, 0}, {2, 2}, {8, 3}, {8, 0}} {
			wcs := make([]verbs.WC, step.room)
			n, err := a.CQ.Poll(wcs)
			w.ok(err)
			for i := range n {
				wcs[i] = a.defined(wcs[i])
			}
			w.equal("what was polled", wcs[:n], a.sendsDue[:step.want])
			a.sendsDue = a.sendsDue[n:]
		}
	}},
	{"sends and receives may have separate queues", setup{finds: "small-cq", unconnected: true}, func(w *world, a, b *end) {
		recvCQ := b.newCQ(verbs.CQInitAttr{CQE: 1})
		b.QP = b.newQP(verbs.QPInitAttr{SendCQ: b.CQ, RecvCQ: recvCQ})
		w.connect()
		b.transfer(b.small(write))
		b.receive(b.MR.SGE(0, 8))
		a.post(a.small(send))
		a.drain()
		b.checkIdle()
		b.CQ = recvCQ
	}},
	{"arming gives one event, for the next completion", setup{unconnected: true}, func(w *world, a, b *end) {
		ch := b.notify()
		b.receive(b.MR.SGE(0, 8))
		a.post(a.small(send))
		w.checkLanes()
		w.ok(b.CQ.ReqNotify(false))
		w.ok(b.CQ.ReqNotify(false))
		ch.wantEvents(0)
		a.transfer(a.small(send))
		a.transfer(a.small(send))
		ch.wantEvents(1)
		w.ok(b.CQ.ReqNotify(false))
		b.transfer(b.small(write))
		ch.wantEvents(1)
	}},
	{"solicited-only waits for a solicited receive or a failure", setup{unconnected: true}, func(w *world, a, b *end) {
		ch := b.notify()
		for _, op := range []verbs.Opcode{send, sendImm, writeImm} {
			w.ok(b.CQ.ReqNotify(true))
			a.transfer(a.small(op))
			a.transfer(solicited(a.small(write)))
			b.transfer(solicited(b.small(op)))
			ch.wantEvents(0)
			a.transfer(solicited(a.small(op)))
			ch.wantEvents(1)
		}
		w.ok(b.CQ.ReqNotify(true))
		b.receive()
		b.moveTo(verbs.StateErr)
		b.failReceives(flushed)
		ch.wantEvents(1)
	}},
	{"arming for any completion beats solicited-only", setup{unconnected: true}, func(w *world, a, b *end) {
		ch := b.notify()
		for _, first := range []bool{true, false} {
			w.ok(b.CQ.ReqNotify(first))
			w.ok(b.CQ.ReqNotify(!first))
			a.transfer(a.small(send))
			ch.wantEvents(1)
		}
	}},
	{"a wait that is cancelled loses nothing", setup{unconnected: true}, func(w *world, a, b *end) {
		ch := b.notify()
		w.ok(b.CQ.ReqNotify(false))
		ctx, cancel := context.WithCancel(w.ctx)
		results, events := waiters(ctx, b.CQ, 2), make(chan error)
		go func() { events <- errOf(ch.GetCQEvent(ctx)) }()
		a.transfer(a.small(write))
		cancel()
		for _, err := range []error{<-results, <-results, <-events} {
			w.is(err, context.Canceled)
		}
		a.transfer(a.small(send))
		ch.wantEvents(1)
	}},
	{"each of several waiters gets a completion", setup{}, func(w *world, a, b *end) {
		const count = 6
		results := waiters(w.ctx, b.CQ, count)
		for _, batch := range []int{1, 3, 2} {
			for range batch {
				b.receive()
				a.post(a.request(send, 0, 0, 0))
			}
			for range batch {
				w.ok(<-results)
			}
			b.forget()
			w.settle()
		}
	}},
	{"closing wakes waiters", setup{unconnected: true}, func(w *world, a, b *end) {
		ch, err := b.Device.CreateCompChannel()
		w.ok(err)
		cq := b.newCQ(verbs.CQInitAttr{CQE: 1, Channel: ch})
		results, events := waiters(w.ctx, cq, 2), make(chan error)
		go func() { events <- errOf(ch.GetCQEvent(w.ctx)) }()
		w.connect()
		w.ok(cq.Close())
		w.ok(ch.Close())
		for _, err := range []error{<-results, <-results, <-events} {
			w.is(err, os.ErrClosed)
		}
	}},
	{"a queue holds exactly its depth", setup{cqe: 5, finds: "small-cq"}, func(w *world, a, b *end) {
		for range 3 {
			fill(a, 3, 2)
			w.settle()
		}
	}},
	{"overrun by sends", setup{cqe: 5}, overrun(6, 0)},
	{"overrun by receives", setup{cqe: 5, finds: "small-cq"}, overrun(0, 6)},
	{"overrun by sends and receives together", setup{cqe: 5, finds: "small-cq"}, overrun(3, 3)},
}

// fill leaves completions unpolled in e's queue.
func fill(e *end, sends, receives int) {
	for range sends {
		e.post(e.small(write))
	}
	for range receives {
		e.receive()
		e.peer.post(unsignaled(e.peer.request(send, 0, 0, 0)))
	}
	e.w.checkLanes()
}

func overrun(sends, receives int) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		bystander := a.newQP(verbs.QPInitAttr{})
		w.ok(bystander.Connect(bystander.Endpoint(), nil))
		// A poster that sees no room leaves the last request to the daemon.
		last := min(receives, 1)
		fill(a, sends-1+last, receives-last)
		a.backlog, b.backlog = true, true
		if last == 1 {
			a.receive()
			b.post(b.request(send, 0, 0, 0))
			b.drain()
		}
		fill(a, 1-last, 0)

		for range 2 {
			w.is(errOf(a.CQ.Poll(make([]verbs.WC, 8))), syscall.EOVERFLOW, "5 entries")
		}
		w.is(<-waiters(w.ctx, a.CQ, 1), syscall.EOVERFLOW)
		w.is(a.QP.Explain(), verbs.StatusFatalErr, "overran")
		w.is(bystander.Explain(), verbs.StatusFatalErr, "overran")
		whys := a.wantEvents(verbs.AsyncEvent{Type: verbs.EventCQErr, CQ: a.CQ},
			a.event(verbs.EventQPFatal), verbs.AsyncEvent{Type: verbs.EventQPFatal, QP: bystander})
		for _, why := range whys {
			w.says(why, "5 entries overran")
		}
		w.is(a.CQ.Resize(100), syscall.EINVAL, "overrun")
		w.is(errOf(a.PD.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: a.CQ, RecvCQ: a.CQ})), syscall.EINVAL, "overrun")
		w.ok(bystander.Modify(verbs.QPAttr{}, verbs.AttrState))
		w.is(bystander.Connect(bystander.Endpoint(), nil), syscall.EINVAL, "overrun")
		a.forget()
		a.CQ = a.newCQ(verbs.CQInitAttr{CQE: 1})
	}
}
