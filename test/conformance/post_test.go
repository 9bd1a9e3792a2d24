//go:build linux

package conformance

import (
	"errors"
	"syscall"

	"github.com/softhca/softhca/verbs"
)

const depth = 4

var shallow = setup{cap: verbs.QPCap{MaxSendWR: depth, MaxRecvWR: depth, MaxSendSGE: 2, MaxRecvSGE: 2, MaxInlineData: 16}}

var postCases = []testCase{
	{"only signaled requests complete", setup{}, func(w *world, a, b *end) {
		for _, op := range allOps {
			a.transfer(unsignaled(a.small(op)))
			a.transfer(a.small(op))
		}
	}},
	{"SignalAll completes every request", setup{unconnected: true}, func(w *world, a, b *end) {
		a.QP = a.newQP(verbs.QPInitAttr{SignalAll: true})
		w.connect()
		for _, op := range allOps {
			b.receive(b.MR.SGE(0, 8))
			wr := a.small(op)
			a.expect(wr)
			a.submit(unsignaled(wr))
		}
	}},
	{"unsignaled requests keep their slots", shallow, func(w *world, a, b *end) {
		for range depth {
			a.transfer(unsignaled(a.small(send)))
		}
		err := errOf(a.QP.PostSend(a.small(write)))
		w.is(err, syscall.ENOMEM, "signaled", "polled")
		w.is(err, verbs.ErrQueueFull)
	}},
	{"polling a completion frees the slots before it", shallow, func(w *world, a, b *end) {
		for range 3 {
			for range depth - 1 {
				a.post(unsignaled(a.small(write)))
			}
			a.post(a.small(write))
			w.checkLanes()
			w.is(errOf(a.QP.PostSend(a.small(write))), verbs.ErrQueueFull)
			w.settle()
		}
	}},
	{"a list stops at a full send queue", shallow, func(w *world, a, b *end) {
		var batch []verbs.SendWR
		for i := range depth + 2 {
			batch = append(batch, a.request(write, 8*i, 8, 8*i))
		}
		a.expect(batch[:depth]...)
		n, err := a.QP.PostSend(batch...)
		w.is(err, verbs.ErrQueueFull, "send queue is full")
		w.equal("the number posted", n, depth)
	}},
	{"a list stops at a full receive queue", shallow, func(w *world, a, b *end) {
		b.receives = make([]verbs.RecvWR, depth)
		n, err := b.QP.PostRecv(make([]verbs.RecvWR, depth+1)...)
		w.is(err, verbs.ErrQueueFull, "receive queue is full")
		w.equal("the number posted", n, depth)
		a.post(a.request(send, 0, 0, 0))
		a.drain()
		w.is(errOf(b.QP.PostRecv(verbs.RecvWR{})), verbs.ErrQueueFull, "polled")
		b.drain()
		b.receive()
	}},
	{"a list stops at a malformed request", shallow, func(w *world, a, b *end) {
		one, three := a.small(write).SGList, make([]verbs.SGE, 3)
		for i, bad := range []struct {
			wr    verbs.SendWR
			errno syscall.Errno
			says  string
		}{
			{verbs.SendWR{Opcode: write, SGList: three}, syscall.ENOMEM, "3 entries, and the queue pair's MaxSendSGE is 2"},
			{verbs.SendWR{Opcode: write, Inline: make([]byte, 33)}, syscall.ENOMEM, "33 B, and the queue pair's MaxInlineData is 32"},
			{verbs.SendWR{Opcode: write, Inline: []byte{1}, SGList: one}, syscall.EINVAL, "both Inline and SGList"},
			{verbs.SendWR{Opcode: read, Inline: []byte{1}}, syscall.EINVAL, "read cannot have Inline"},
			{verbs.SendWR{}, syscall.EINVAL, "Opcode is 0"},
			{verbs.SendWR{Opcode: 99}, syscall.EINVAL, "Opcode is 99"},
			{verbs.SendWR{Opcode: write, Flags: 1 << 9}, syscall.EINVAL, "0x200"},
		} {
			before := a.request(write, 8*i, 8, 8*i)
			a.expect(before)
			n, err := a.QP.PostSend(before, bad.wr, a.small(write))
			w.is(err, bad.errno, bad.says)
			w.equal("the number posted", n, 1)
			w.equal("whether polling would help", errors.Is(err, verbs.ErrQueueFull), false)
			w.settle()
		}
		n, err := b.QP.PostRecv(verbs.RecvWR{}, verbs.RecvWR{SGList: three}, verbs.RecvWR{})
		w.is(err, syscall.EINVAL, "MaxRecvSGE is 2")
		w.equal("the number posted", n, 1)
	}},
	{"posting too early is refused, and leaves nothing behind", setup{unconnected: true}, func(w *world, a, b *end) {
		w.is(errOf(a.QP.PostRecv(verbs.RecvWR{})), syscall.EINVAL, "in RESET", "INIT")
		for _, state := range []verbs.QPState{verbs.StateReset, verbs.StateInit, verbs.StateRTR} {
			a.walk(state, a.attributes())
			w.is(errOf(a.QP.PostSend(a.small(write))), syscall.EINVAL, "in "+state.String(), "RTS")
		}
		a.walk(verbs.StateRTS, a.attributes())
		b.walk(verbs.StateRTS, b.attributes())
		a.transfer(a.small(read))
	}},
	{"receives posted in INIT are ready for the first send", setup{unconnected: true}, func(w *world, a, b *end) {
		b.walk(verbs.StateInit, b.attributes())
		b.receive(b.MR.SGE(0, 8))
		w.connect()
		a.post(a.small(send))
		w.settle()
		w.equal("the number of RNR NAKs", w.counters().RNRNAKs, uint64(0))
	}},
	{"a queue pair in RTR serves requests", setup{unconnected: true}, func(w *world, a, b *end) {
		a.walk(verbs.StateRTS, a.attributes())
		b.walk(verbs.StateRTR, b.attributes())
		first := a.small(write) // raises an event, which only the daemon can
		a.submit(first)
		a.expectHeld(first)
		a.drain()
		for _, op := range allOps {
			a.transfer(a.small(op))
		}
	}},
}

var retryCases = []testCase{
	{"a late receive gets the message once", setup{}, func(w *world, a, b *end) {
		for i, op := range []verbs.Opcode{send, sendImm, writeImm} {
			naks := w.counters().RNRNAKs
			first, behind := a.request(op, i, 5000, 0), a.request(fetchAdd, 32*kib, 8, 32*kib)
			a.submit(first, behind)
			w.eventually("more RNR NAKs than any finite limit allows", func() bool { return w.counters().RNRNAKs > naks+8 })
			a.checkIdle()
			b.receive(b.MR.SGE(8*kib, 5000))
			a.expectHeld(first, behind)
			w.settle()
			a.transfer(a.small(send)) // back on the lane under test
		}
	}},
	{"inline data may fill the room of the entries", shallow, func(w *world, a, b *end) {
		w.equal("MaxInlineData", a.QP.Cap().MaxInlineData, 32)
		wr := a.small(write)
		wr.SGList, wr.Inline = nil, []byte("thirty-two bytes, in two entries")
		a.transfer(wr)
	}},
	{"a held request keeps its own copy of its lists and inline data", setup{}, func(w *world, a, b *end) {
		inline, listed := a.small(send), a.small(write)
		inline.SGList, inline.Inline = nil, []byte("inline")
		a.submit(inline, listed)
		clear(inline.Inline)
		clear(listed.SGList)
		w.eventually("an RNR NAK", func() bool { return w.counters().RNRNAKs > 0 })
		b.receive(b.MR.SGE(0, 8))
		inline.Inline, listed.SGList = []byte("inline"), a.small(write).SGList
		a.expectHeld(inline, listed)
	}},
	{"RNRRetry counts resends", setup{tune: func(c *verbs.ConnectConfig) { c.RNRRetry, c.MinRNRTimer = 3, 1 }}, func(w *world, a, b *end) {
		a.postFailing(verbs.StatusRNRRetryExcErr, a.small(send))
		w.settle()
		w.equal("the number of RNR NAKs", w.counters().RNRNAKs, uint64(4))
	}},
	{"RetryCount 7 means seven resends", setup{unconnected: true}, func(w *world, a, b *end) {
		a.connect(b.QP.Endpoint(), func(c *verbs.ConnectConfig) { c.Timeout, c.RetryCount = 4, 7 })
		a.postFailing(verbs.StatusRetryExcErr, a.small(write))
		w.settle()
		w.equal("the number of time-outs", w.counters().Timeouts, uint64(8))
		w.is(a.QP.Explain(), verbs.StatusRetryExcErr, "sent 8 times")
	}},
	{"a request outlasts a peer that connects late", setup{unconnected: true}, func(w *world, a, b *end) {
		// The peer has seven more time-outs, half a second, in which to connect.
		a.connect(b.QP.Endpoint(), nil)
		wr := a.small(fetchAdd)
		a.submit(wr)
		w.eventually("a time-out", func() bool { return w.counters().Timeouts > 0 })
		b.connect(a.QP.Endpoint(), nil)
		a.expectHeld(wr)
		w.settle()
		a.transfer(a.small(write))
	}},
}
