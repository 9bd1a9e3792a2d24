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
	name      string
	ops       map[verbs.QPType]ops
	says      string
	spoil     spoiler
	keyed     bool // the reason speaks of the receiver's keys
	notOnRoCE string
}{
	{name: "no receive", ops: map[verbs.QPType]ops{verbs.UC: {send, writeImm}, verbs.UD: udOps}, says: "no receive posted",
		spoil: func(a, b *end, _ *verbs.SendWR) { b.reconnect(a.QP.Endpoint(), nil) }},
	{name: "wrong QPN", ops: unreliableOps, says: "has no qp 0xf00999", spoil: misaddressed(func(to *verbs.Endpoint) { to.QPN = 0xf00999 })},
	{name: "wrong LID", ops: unreliableOps, says: "LID, 77", spoil: misaddressed(func(to *verbs.Endpoint) { to.LID = 77 }), notOnRoCE: noLIDs},
	{name: "wrong GID", ops: unreliableOps, says: "GID 2001::", spoil: misaddressed(func(to *verbs.Endpoint) { to.GID = verbs.GID{0x20, 0x01} })},
	{name: "peer of another type", ops: unreliableOps, says: "is of type RC", spoil: func(a, b *end, _ *verbs.SendWR) { a.meet(b, verbs.RC) }},
	{name: "peer in RESET", ops: unreliableOps, says: "is in RESET", spoil: func(_, b *end, _ *verbs.SendWR) { b.moveTo(verbs.StateReset) }},
	{name: "peer in ERR", ops: unreliableOps, says: "is in ERR", spoil: func(_, b *end, _ *verbs.SendWR) {
		b.moveTo(verbs.StateErr)
		b.failReceives(flushed)
	}},
	{name: "bad rkey", ops: ucWrites, says: "is an lkey", keyed: true,
		spoil: func(_, b *end, wr *verbs.SendWR) { wr.Remote.RKey = verbs.RKey(b.MR.LKey()) }},
	{name: "region lacks the right", ops: ucWrites, says: "without AccessRemoteWrite", keyed: true, spoil: regionLacks(verbs.AccessRemoteWrite).spoil},
	{name: "queue pair lacks the right", ops: ucWrites, says: "lack AccessRemoteWrite", spoil: queuePairLacks(verbs.AccessRemoteWrite).spoil},
}

var ucWrites = map[verbs.QPType]ops{verbs.UC: {write, writeImm}}

// deep is more than the daemon flushes in a few turns.
const deep = 8000

func unreliableCases() []testCase {
	cases := []testCase{
		{"UC sizes", setup{kind: verbs.UC, size: 65 * kib}, copies(0, 1, 8, 4095, 4096, 4097, 12289, 64*kib)},
		{"UC sizes over many turns", setup{kind: verbs.UC, size: 4*mib + kib, host: private}, func(w *world, a, b *end) {
			either(w, copies, wholeOrNothing)(4*mib+1)(w, a, b)
		}},
		{"UC needs no agreement on PSNs", uc, func(w *world, a, b *end) {
			expecting(100)(a, b, nil)
			a.postHeld(a.request(write, 0, 9000, 0))
			a.transfer(a.small(send))
		}},
		{"UC keeps the receive of a message that it drops", uc, func(w *world, a, b *end) {
			b.receive(b.MR.SGE(0, 8))
			wr := a.small(writeImm)
			wr.Remote.RKey = 0
			a.postRefused(wr, "never set")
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
				s.notOnRoCE = d.notOnRoCE
				add(d.name, op, func(w *world, a, b *end) {
					b.receive(b.MR.SGE(0, 48))
					wr := a.small(op)
					d.spoil(a, b, &wr)
					wr.UD = a.path.UDDest
					state := b.query().State
					if d.keyed {
						a.postRefused(wr, d.says)
					} else {
						a.postDropped(wr, d.says)
					}
					w.equal("the states", [2]verbs.QPState{a.query().State, b.query().State}, [2]verbs.QPState{verbs.StateRTS, state})
					b.wantEvents()
				})
			}
		}
	}
	return cases
}

// wholeOrNothing is copies for messages that may overflow a socket, since nothing holds a UC sender back.
func wholeOrNothing(sizes ...int) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		for _, n := range sizes {
			w.ok(b.postRecv(verbs.RecvWR{SGList: []verbs.SGE{b.MR.SGE(0, n)}}))
			var wc [1]verbs.WC
			wr := a.request(send, 0, n, 0)
			w.eventually("the message, or an empty one after it", func() bool {
				a.postUnheard(wr)
				a.drain()
				wr = a.request(send, 0, 0, 0)
				got, err := b.CQ.Poll(wc[:])
				w.ok(err)
				return got > 0
			})
			if w.ok(wc[0].Err()); wc[0].ByteLen != 0 {
				w.equal("the length", wc[0].ByteLen, n)
			} else {
				copy(b.image, b.MR.Bytes()[:n]) // any part may have been placed
			}
			copy(b.image, a.image[:wc[0].ByteLen])
		}
	}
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
		a.postUnheard(a.small(send))
		b.failReceives(status)
		b.failed(verbs.StateErr, status, says)
		w.equal("the sender's state", a.query().State, verbs.StateRTS)
		b.wantEvents()
	}
}
