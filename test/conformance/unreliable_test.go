//go:build linux

package conformance

import (
	"fmt"
	"slices"

	"github.com/softhca/softhca/verbs"
)

var (
	uc, ud        = setup{kind: verbs.UC}, setup{kind: verbs.UD}
	ucOps         = ops{write, writeImm, send, sendImm}
	udOps         = ops{send, sendImm}
	unreliableOps = map[verbs.QPType]ops{verbs.UC: {send, write}, verbs.UD: {send}}
)

// sendFaults fail the send queue alone, whose queue pair goes on receiving, and can recover.
var sendFaults = []struct {
	name   string
	ops    map[verbs.QPType]ops
	status verbs.Status
	says   string
	spoil  spoiler
}{
	{"bad lkey", unreliableOps, verbs.StatusLocProtErr, "never set", func(_, _ *end, wr *verbs.SendWR) { wr.SGList[0].LKey = 0 }},
	{"no such operation", map[verbs.QPType]ops{verbs.UC: {read, fetchAdd, compareSwap, sendInv}, verbs.UD: {write, writeImm, read, fetchAdd, sendInv, localInv}},
		verbs.StatusLocQPOpErr, "no such operation", func(_, _ *end, _ *verbs.SendWR) {}},
	{"over the MTU", map[verbs.QPType]ops{verbs.UD: {send}}, verbs.StatusLocLenErr, "4097 B is over the port's MTU of 4096",
		func(_, _ *end, wr *verbs.SendWR) { wr.SGList[0].Length = 4097 }},
	{"closed address handle", map[verbs.QPType]ops{verbs.UD: {send}}, verbs.StatusLocQPOpErr, "has been closed",
		func(a, b *end, wr *verbs.SendWR) {
			a.w.ok(wr.UD.AH.Close())
			a.aim(a.path.av, b.QP.Num())
		}},
	{"address handle in another domain", map[verbs.QPType]ops{verbs.UD: {send}}, verbs.StatusLocQPOpErr, "another protection domain",
		func(a, _ *end, wr *verbs.SendWR) {
			ah, err := a.newPD().CreateAH(a.path.av)
			a.w.keep(ah, err)
			wr.UD.AH = ah
		}},
}

// drops succeed at the sender, and change nothing at the receiver.
var drops = []struct {
	name  string
	ops   map[verbs.QPType]ops
	says  string
	spoil spoiler
}{
	{"no receive", map[verbs.QPType]ops{verbs.UC: {send, writeImm}, verbs.UD: udOps}, "no receive posted",
		func(a, b *end, _ *verbs.SendWR) { b.reconnect(a.QP.Endpoint(), nil) }},
	{"wrong QPN", unreliableOps, "has no qp 0x999", misaddressed(func(to *verbs.Endpoint) { to.QPN = 0x999 })},
	{"wrong LID", unreliableOps, "LID, 77", misaddressed(func(to *verbs.Endpoint) { to.LID = 77 })},
	{"wrong GID", unreliableOps, "GID 2001::", misaddressed(func(to *verbs.Endpoint) { to.GID = verbs.GID{0x20, 0x01} })},
	{"peer of another type", unreliableOps, "is of type RC", func(a, b *end, _ *verbs.SendWR) { a.meet(b, verbs.RC) }},
	{"peer in RESET", unreliableOps, "is in RESET", func(_, b *end, _ *verbs.SendWR) { b.moveTo(verbs.StateReset) }},
	{"peer in ERR", unreliableOps, "is in ERR", func(_, b *end, _ *verbs.SendWR) {
		b.moveTo(verbs.StateErr)
		b.failReceives(flushed)
	}},
	{"bad rkey", ucWrites, "is an lkey", func(_, b *end, wr *verbs.SendWR) { wr.Remote.RKey = verbs.RKey(b.MR.LKey()) }},
	{"region lacks the right", ucWrites, "without AccessRemoteWrite", regionLacks(verbs.AccessRemoteWrite).spoil},
	{"queue pair lacks the right", ucWrites, "lack AccessRemoteWrite", queuePairLacks(verbs.AccessRemoteWrite).spoil},
}

var ucWrites = map[verbs.QPType]ops{verbs.UC: {write, writeImm}}

// deep is more than the daemon flushes in a few turns.
const deep = 8000

func unreliableCases() []testCase {
	cases := []testCase{
		{"UC sizes", uc, copies(0, 1, 8, 4095, 4096, 4097, 12289)},
		{"UC sizes over many turns", setup{kind: verbs.UC, size: 4*mib + kib}, copies(4*mib + 1)},
		{"UC needs no agreement on PSNs", uc, func(w *world, a, b *end) {
			expecting(100)(a, b, nil)
			a.postHeld(a.request(write, 0, 9000, 0))
			a.transfer(a.small(send))
		}},
		{"UC keeps the receive of a message that it drops", uc, func(w *world, a, b *end) {
			b.receive(b.MR.SGE(0, 8))
			wr := a.small(writeImm)
			wr.Remote.RKey = 0
			a.postDropped(wr, "never set")
			w.says(b.lastDrop(), "never set")
			a.postHeld(a.small(send))
			a.transfer(a.small(send))
		}},
		{"recovery runs nothing that was posted before it", setup{kind: verbs.UC, cqe: deep, cap: verbs.QPCap{MaxSendWR: deep, MaxSendSGE: 1}},
			func(w *world, a, b *end) {
				a.pause(false) // so that the whole queue is there when the first request fails
				a.postFailing(verbs.StatusLocQPOpErr, append([]verbs.SendWR{a.small(read)}, slices.Repeat([]verbs.SendWR{a.small(write)}, deep-1)...)...)
				a.moveTo(verbs.StateRTS)
				w.eventually("SQE", func() bool { return a.query().State == verbs.StateSQE })
				a.moveTo(verbs.StateRTS)
			}},
		{"UC send too long for its receive", uc, badReceive(verbs.StatusLocLenErr, "does not fit", func(b *end) verbs.SGE { return b.MR.SGE(0, 7) })},
	}
	for _, s := range []setup{uc, ud} {
		add := func(name string, op verbs.Opcode, run func(w *world, a, b *end)) {
			cases = append(cases, testCase{fmt.Sprint(s.kind, " ", name, ": ", op), s, run})
		}
		add("receive in another domain", send,
			badReceive(verbs.StatusLocProtErr, "another protection domain", func(b *end) verbs.SGE { return b.foreign().SGE(0, 48) }))
		add("SQD holds new requests", send, func(w *world, a, b *end) {
			a.transfer(a.small(send))
			a.pause(true)
			a.wantEvents(a.event(verbs.EventSQDrained))
			held := a.small(send)
			a.submit(held)
			b.transfer(b.request(send, 512, 8, 512))
			b.receive(b.MR.SGE(0, 48))
			a.moveTo(verbs.StateRTS)
			a.expectHeld(held)
		})
		for _, f := range sendFaults {
			for _, op := range f.ops[s.kind] {
				add(f.name, op, func(w *world, a, b *end) {
					bad := unsignaled(a.small(op))
					f.spoil(a, b, &bad)
					failAndRecover(a, b, bad, f.status, f.says)
				})
			}
		}
		for _, d := range drops {
			for _, op := range d.ops[s.kind] {
				add(d.name, op, func(w *world, a, b *end) {
					b.receive(b.MR.SGE(0, 48))
					wr := a.small(op)
					d.spoil(a, b, &wr)
					wr.UD = a.path.UDDest
					state := b.query().State
					a.postDropped(wr, d.says)
					w.equal("the states", [2]verbs.QPState{a.query().State, b.query().State}, [2]verbs.QPState{verbs.StateRTS, state})
					b.wantEvents()
				})
			}
		}
	}
	return cases
}

func failAndRecover(a, b *end, bad verbs.SendWR, status verbs.Status, says string) {
	a.receive(a.MR.SGE(512, 48))
	b.receive(b.MR.SGE(0, 48))
	b.receive(b.MR.SGE(256, 48))
	good, behind := a.small(send), unsignaled(a.small(send))
	a.expect(good)
	a.expectFailure(status, bad, behind)
	a.submit(good, bad, behind)
	a.failed(verbs.StateSQE, status, says)
	a.postFailing(flushed, a.small(send))
	b.post(b.small(send))
	a.w.settle()

	a.moveTo(verbs.StateRTS)
	a.w.ok(a.QP.Explain())
	if facts[bad.Opcode].local {
		a.post(a.small(send))
	} else {
		a.postHeld(a.small(send)) // the failed request has left a gap in the PSNs
	}
	a.transfer(a.small(send))
	a.wantEvents()
}

// badReceive is the one fault that an unreliable receiver does not survive.
func badReceive(status verbs.Status, says string, entry func(b *end) verbs.SGE) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		b.receive(entry(b))
		b.receive()
		wr := a.small(send)
		w.ledger[byDaemon]++
		a.expectSent(wr)
		a.submit(wr)
		b.failReceives(status)
		b.failed(verbs.StateErr, status, says)
		w.equal("the sender's state", a.query().State, verbs.StateRTS)
		b.wantEvents()
	}
}
