//go:build linux

package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/softhca/softhca/verbs"
)

var shared = setup{srq: depth}

// stock posts n receives, each with a place of its own.
func (e *end) stock(n int) {
	e.w.Helper()
	for range n {
		e.receive(e.MR.SGE(kib+64*int(e.w.lastID%512), 64))
	}
}

// wantRoom fills the shared queue, which must take exactly n more.
func (e *end) wantRoom(n int) {
	e.w.Helper()
	e.stock(n)
	e.w.is(e.postRecv(verbs.RecvWR{}), verbs.ErrQueueFull, "polled")
}

func (e *end) wantLimit(limit int) {
	e.w.Helper()
	attr, err := e.SRQ.Query()
	e.w.ok(err)
	e.w.equal("the shared queue", attr, verbs.SRQAttr{MaxWR: e.w.setup.srq, MaxSGE: 4, Limit: limit})
}

// oldestFirst has three queue pairs, each with its own completion queue, take turns.
func oldestFirst(ops ...verbs.Opcode) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		c, _ := w.another()
		e, _ := w.another()
		for lap := range 5 {
			b.wantRoom(depth)
			for i := range depth {
				from := []*end{a, c, e}[(lap+i)%3]
				from.post(from.small(ops[i%len(ops)]))
				from.drain()
			}
			w.settle()
		}
	}
}

// abandoning ends a queue pair whose completions hold slots of the shared queue.
func abandoning(stop func(d *end)) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		c, d := w.another()
		b.wantRoom(depth)
		c.post(c.small(send), c.small(send))
		c.drain()
		stop(d)
		d.forget()
		b.wantRoom(2)
		for range depth {
			a.post(a.small(send))
		}
	}
}

// abandoningHeld ends a queue pair that has taken a receive for a message that it then dropped.
func abandoningHeld(stop func(d *end)) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		c, d := w.another()
		b.wantRoom(depth)
		wr := c.small(writeImm)
		wr.Remote.RKey = 0
		c.postDropped(wr)
		stop(d)
		b.receives = b.receives[1:]
		b.wantRoom(1)
		a.post(a.small(send))
		b.wantEvents()
	}
}

func closeQP(e *end) { e.w.ok(e.QP.Close()) }
func resetQP(e *end) { e.moveTo(verbs.StateReset) }

var srqCases = []testCase{
	{"RC messages take the oldest receive", shared, oldestFirst(send, sendImm, writeImm)},
	{"UC messages take the oldest receive", setup{kind: verbs.UC, srq: depth}, oldestFirst(send, sendImm, writeImm)},
	{"datagrams take the oldest receive", setup{kind: verbs.UD, srq: depth}, oldestFirst(udOps...)},
	{"long messages and lists", shared, func(w *world, a, b *end) {
		copies(0, 4097, 20000)(w, a, b)
		b.receive(b.MR.SGE(0, 3), verbs.SGE{}, b.MR.SGE(100, 5000), b.MR.SGE(9000, 9000))
		a.post(a.request(send, 0, 9000, 0))
	}},
	{"queue pairs may share the completion queue too", shared, func(w *world, a, b *end) {
		c, d := w.another()
		d.CQ = b.CQ
		d.QP = d.newQP(verbs.QPInitAttr{SRQ: b.SRQ})
		c.reconnect(d.QP.Endpoint(), nil)
		d.connect(c.QP.Endpoint(), nil)
		for range 3 * depth {
			a.transfer(a.small(send))
			c.transfer(c.small(sendImm))
		}
	}},
	{"an empty queue makes the sender wait", shared, func(w *world, a, b *end) {
		held := a.stall()
		b.stock(1)
		a.expectHeld(held...)
		w.settle()
		a.transfer(a.small(send))
	}},
	{"an empty queue drops a datagram", setup{kind: verbs.UD, srq: depth}, func(w *world, a, b *end) {
		a.postDropped(a.small(send), "no receive posted")
	}},
	{"completions that stay unpolled keep only their own slots", shared, func(w *world, a, b *end) {
		c, d := w.another()
		b.wantRoom(depth)
		for held := 1; held < depth; held++ {
			c.post(c.small(send))
			c.drain()
			for range 5 * depth {
				a.post(a.small(send))
				a.drain()
				b.wantRoom(0)
				b.drain()
				b.wantRoom(1)
			}
		}
		d.drain()
		b.wantRoom(depth - 1)
	}},
	{"closing a queue pair frees its completions' slots", shared, abandoning(closeQP)},
	{"resetting a queue pair frees its completions' slots", shared, abandoning(resetQP)},
	{"closing a queue pair frees the receive that it holds", setup{kind: verbs.UC, srq: depth}, abandoningHeld(closeQP)},
	{"resetting a queue pair frees the receive that it holds", setup{kind: verbs.UC, srq: depth}, abandoningHeld(resetQP)},
	{"buffers must be in the shared queue's domain", setup{unconnected: true}, func(w *world, a, b *end) {
		pd := b.newPD()
		mr := b.register(pd, b.MR.Bytes(), allRights)
		b.SRQ = b.newSRQ(pd, depth)
		b.QP = b.newQP(verbs.QPInitAttr{SRQ: b.SRQ})
		w.connect()
		b.receive(mr.SGE(0, 8))
		b.receive()
		a.post(a.small(send), a.small(writeImm))
		w.settle()
		b.receive(b.MR.SGE(0, 8))
		a.postFailing(verbs.StatusRemOpErr, a.small(send))
		b.failReceives(verbs.StatusLocProtErr)
		b.failed(verbs.StateErr, verbs.StatusLocProtErr, "another protection domain")
		b.wantEvents(b.event(verbs.EventQPLastWQEReached))
	}},
	{"the limit gives one event, when fewer receives are left", shared, func(w *world, a, b *end) {
		for range 3 {
			b.stock(depth)
			w.ok(b.SRQ.SetLimit(2))
			a.post(a.small(send), a.small(send))
			w.settle()
			b.wantEvents()
			b.wantLimit(2)
			a.postHeld(a.small(send))
			b.wantEvents(verbs.AsyncEvent{Type: verbs.EventSRQLimitReached, SRQ: b.SRQ})
			b.wantLimit(0)
			a.post(a.small(send))
			w.settle()
		}
		w.ok(b.SRQ.SetLimit(depth))
		w.ok(b.SRQ.SetLimit(0))
		a.transfer(a.small(send))
		b.wantEvents()
		w.is(b.SRQ.SetLimit(depth+1), syscall.EINVAL, "Limit is 5")
		w.is(b.SRQ.SetLimit(-1), syscall.EINVAL, "Limit is -1")
	}},
	{"a queue pair in ERR flushes no shared receive, and says that it takes no more", shared, func(w *world, a, b *end) {
		_, d := w.another()
		b.stock(2)
		for range 2 {
			d.moveTo(verbs.StateErr)
			d.moveTo(verbs.StateErr)
			d.wantEvents(d.event(verbs.EventQPLastWQEReached))
			a.post(a.small(send))
			w.settle()
			d.reconnect(d.peer.QP.Endpoint(), nil)
		}
	}},
	{"a queue pair that fails as a sender takes no more either", shared, func(w *world, a, b *end) {
		a.transfer(a.small(send))
		b.stock(1)
		bad := b.small(write)
		bad.SGList[0].LKey = 0
		b.postFailing(verbs.StatusLocProtErr, bad)
		event, err := b.Device.GetAsyncEvent(w.ctx)
		w.ok(err)
		w.equal("the event", []any{event.Type, event.QP.Num()}, []any{verbs.EventQPLastWQEReached, b.QP.Num()})
		c, _ := w.another()
		c.post(c.small(send))
		b.wantEvents()
	}},
	{"posts that are refused", shared, func(w *world, a, b *end) {
		w.is(errOf(b.QP.PostRecv(verbs.RecvWR{})), syscall.EINVAL, "shared receive queue")
		n, err := b.SRQ.PostRecv(verbs.RecvWR{}, verbs.RecvWR{SGList: make([]verbs.SGE, 5)})
		w.is(err, syscall.EINVAL, "MaxSGE is 4")
		w.equal("the number posted", n, 1)
		b.wantRoom(depth - 1)
	}},
	{"concurrent senders each get receives of their own", setup{srq: 16, unconnected: true, tune: func(c *verbs.ConnectConfig) { c.MinRNRTimer = 1 }},
		concurrentSenders},
}

func concurrentSenders(w *world, _, b *end) {
	const senders, each = 3, 300
	var jobs []func() error
	next := map[verbs.QPN]uint64{}
	for range senders {
		c, d := w.another()
		d.QP = b.newQP(verbs.QPInitAttr{SRQ: b.SRQ})
		c.reconnect(d.QP.Endpoint(), w.setup.tune)
		d.connect(c.QP.Endpoint(), w.setup.tune)
		next[d.QP.Num()] = 0
		jobs = append(jobs, func() (err error) {
			for i := uint64(0); i < each && err == nil; i++ {
				data := binary.NativeEndian.AppendUint64(nil, uint64(d.QP.Num())<<32|i)
				err = errors.Join(c.push(verbs.SendWR{Opcode: send, Flags: verbs.SendSignaled, Inline: data}), errOf(c.await()))
				runtime.Gosched()
			}
			return err
		})
	}
	w.ledger[byEither] += senders * each // whoever finds the queue empty leaves the wait to the daemon
	supply := func(slot uint64) error {
		return b.postRecv(verbs.RecvWR{WRID: slot, SGList: []verbs.SGE{b.MR.SGE(8*int(slot), 8)}})
	}
	for slot := range uint64(w.setup.srq) {
		w.ok(supply(slot))
	}
	w.together(append(jobs, func() error {
		for range senders * each {
			wc, err := b.await()
			if err != nil {
				return err
			}
			if got, want := b.MR.Load64(8*int(wc.WRID)), uint64(wc.QPN)<<32|next[wc.QPN]; got != want {
				return fmt.Errorf("receive %d holds %#x, want %#x", wc.WRID, got, want)
			}
			next[wc.QPN]++
			if err := supply(wc.WRID); err != nil {
				return err
			}
		}
		return nil
	})...)
	b.wantRoom(0)
	w.acceptMemory()
}
