//go:build linux

package conformance

import "github.com/softhca/softhca/verbs"

// stall posts requests that stay outstanding, behind a send that finds no receive.
func (e *end) stall(behind ...verbs.SendWR) []verbs.SendWR {
	e.w.Helper()
	naks := e.w.counters().RNRNAKs
	wrs := append([]verbs.SendWR{e.small(send)}, behind...)
	e.submit(wrs...)
	e.w.eventually("an RNR NAK", func() bool { return e.w.counters().RNRNAKs > naks })
	return wrs
}

var lifecycleCases = []testCase{
	{"ERR flushes all work in order", setup{}, func(w *world, a, b *end) {
		a.post(a.small(write)) // it has finished, and must not be flushed
		a.receive()
		a.receive(a.MR.SGE(0, 8))
		a.expectFailure(flushed, a.stall(unsignaled(a.request(write, 0, 8, 0)), a.small(read), unsignaled(a.small(fetchAdd)))...)
		a.moveTo(verbs.StateErr)
		a.failReceives(flushed)
		w.settle()
		w.is(a.QP.Explain(), flushed, "moved to ERR")
		w.equal("the peer's state", b.query().State, verbs.StateRTS)
	}},
	{"work posted in ERR is flushed", shallow, func(w *world, a, b *end) {
		a.moveTo(verbs.StateErr)
		for range 2 * depth {
			a.postFailing(flushed, unsignaled(a.small(write)), a.small(read))
			w.settle()
			a.receive(a.MR.SGE(0, 8))
			a.failReceives(flushed)
			w.settle()
		}
	}},
	{"deep queues are flushed whole", setup{cqe: 6000, cap: verbs.QPCap{MaxSendWR: 3000, MaxRecvWR: 3000, MaxSendSGE: 1}},
		func(w *world, a, b *end) {
			behind := make([]verbs.SendWR, 2999)
			for i := range behind {
				behind[i] = unsignaled(a.small(write))
				a.receive()
			}
			a.expectFailure(flushed, a.stall(behind...)...)
			a.moveTo(verbs.StateErr)
			a.failReceives(flushed)
		}},
	{"a local fault waits for the requests before it", setup{}, func(w *world, a, b *end) {
		bad := a.small(write)
		bad.SGList[0].LKey = 0
		wrs := a.stall(bad, a.small(write))
		w.equal("the state", a.query().State, verbs.StateRTS)
		b.receive(b.MR.SGE(0, 8))
		a.expectHeld(wrs[0])
		a.expectFailure(verbs.StatusLocProtErr, wrs[1:]...)
	}},
	{"RESET discards work and unpolled completions", setup{}, func(w *world, a, b *end) {
		a.post(a.small(write))
		a.receive(a.MR.SGE(0, 8))
		a.stall(a.request(write, 8, 8, 8))
		a.moveTo(verbs.StateReset)
		b.moveTo(verbs.StateReset)
		w.settle()
		w.connect()
		a.transfer(a.small(send))
		b.transfer(b.request(send, 512, 8, 512))
	}},
	{"a failed connection can be made again", shallow, func(w *world, a, b *end) {
		for range 3 {
			for _, op := range allOps {
				a.transfer(a.small(op))
				b.transfer(b.small(op))
			}
			bad := a.small(write)
			bad.Remote.RKey = 0
			a.postFailing(verbs.StatusRemAccessErr, bad)
			w.settle()
			a.moveTo(verbs.StateReset)
			b.moveTo(verbs.StateReset)
			w.ok(a.QP.Explain())
			w.connect()
		}
	}},
	{"a queue pair can be reconnected to another peer", setup{}, func(w *world, a, b *end) {
		a.transfer(a.small(send))
		b.receive(b.MR.SGE(0, 8)) // the old peer's, which must stay unused
		b.abandon()
		b.QP = b.newQP(verbs.QPInitAttr{})
		a.moveTo(verbs.StateReset)
		w.connect()
		a.transfer(a.request(send, 512, 8, 512))
	}},
	{"SQD holds new requests, and still serves the peer", setup{}, func(w *world, a, b *end) {
		a.moveTo(verbs.StateSQD)
		w.equal("SQDraining", a.query().SQDraining, false)
		held := a.request(write, 512, 8, 512)
		a.submit(held)
		b.transfer(b.small(send))
		a.moveTo(verbs.StateRTS)
		a.expectHeld(held)
		w.settle()
		a.transfer(a.small(write))
	}},
	{"SQD finishes the message that has begun", setup{}, func(w *world, a, b *end) {
		begun := a.stall()
		a.moveTo(verbs.StateSQD)
		held := a.request(write, 512, 8, 512)
		a.submit(held)
		w.equal("SQDraining", a.query().SQDraining, true)
		b.receive(b.MR.SGE(0, 8))
		a.expectHeld(begun...)
		w.settle()
		w.equal("SQDraining", a.query().SQDraining, false)
		a.moveTo(verbs.StateErr)
		a.expectFailure(flushed, held)
	}},
	{"a right that is taken back stops a connection in use", setup{}, func(w *world, a, b *end) {
		a.transfer(a.small(write))
		w.ok(b.QP.Modify(verbs.QPAttr{AccessFlags: verbs.AccessRemoteRead}, verbs.AttrAccessFlags))
		a.transfer(a.small(read))
		a.postFailing(verbs.StatusRemInvReqErr, a.request(write, 0, 8, 0))
	}},
	{"closing a queue pair removes only its own completions", setup{}, func(w *world, a, b *end) {
		other := a.newQP(verbs.QPInitAttr{})
		w.ok(other.Connect(other.Endpoint(), nil))
		for range 3 {
			a.post(a.small(write))
			w.ok(errOf(other.PostSend(verbs.SendWR{Opcode: write, Flags: verbs.SendSignaled})))
			w.ledger[a.route(verbs.SendWR{})]++
		}
		w.checkLanes()
		w.ok(other.Close())
	}},
	{"closing a queue pair drops its posted work", setup{}, func(w *world, a, b *end) {
		a.receive()
		a.stall(a.small(write))
		w.ok(a.QP.Close())
		w.awaitStragglers()
		b.receive(b.MR.SGE(0, 8))
	}},
}
