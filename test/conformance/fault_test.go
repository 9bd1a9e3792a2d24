//go:build linux

package conformance

import (
	"math"
	"math/bits"

	"github.com/softhca/softhca/verbs"
)

type (
	ops   = []verbs.Opcode
	words = []string
	// spoiler breaks a request that would succeed, or what it depends on.
	spoiler = func(a, b *end, wr *verbs.SendWR)
)

// fault is a row of the standard's table of errors for a reliable connection.
type fault struct {
	name   string
	ops    ops
	spoil  spoiler
	status verbs.Status
	says   words
	// receive is the status of the receive that the message holds, if the responder
	// fails too. Zero means that the responder's state does not change.
	receive verbs.Status
	// event tells the responder of its failure, if the message holds no receive.
	event verbs.EventType
	// saysOnRoCE replaces says there, unless it is nil.
	saysOnRoCE              words
	notOnRoCE, notUnderLoss string
}

const noLIDs = "RoCE has no LIDs"

const flushed = verbs.StatusWRFlushErr

var (
	localOps  = ops{send, write, read, fetchAdd}
	remoteOps = ops{write, writeImm, read, compareSwap}
)

var faults = []fault{
	{name: "rkey as lkey", ops: localOps, status: verbs.StatusLocProtErr, says: words{"is an rkey"},
		spoil: func(a, _ *end, wr *verbs.SendWR) { wr.SGList[0].LKey = verbs.LKey(a.MR.RKey()) }},
	{name: "entry one byte past its region", ops: localOps, status: verbs.StatusLocProtErr, says: words{"ends 1 B past its region"},
		spoil: func(a, _ *end, wr *verbs.SendWR) { wr.SGList[0] = a.MR.SGE(len(a.image)-7, 8) }},
	{name: "entry in another domain", ops: localOps, status: verbs.StatusLocProtErr, says: words{"another protection domain"},
		spoil: func(a, _ *end, wr *verbs.SendWR) { wr.SGList[0].LKey = a.foreign().LKey() }},
	{name: "last entry has no key", ops: ops{write, read}, status: verbs.StatusLocProtErr, says: words{"never set"},
		spoil: func(a, _ *end, wr *verbs.SendWR) { wr.SGList = []verbs.SGE{a.MR.SGE(0, 9000), {Length: 1}} }},
	{name: "result without local write", ops: ops{read, fetchAdd}, status: verbs.StatusLocProtErr, says: words{"without AccessLocalWrite"},
		spoil: func(a, _ *end, wr *verbs.SendWR) { wr.SGList[0].LKey = a.alias(0).LKey() }},
	{name: "atomic result not 8 bytes", ops: atomicOps, status: verbs.StatusLocLenErr, says: words{"4 B", "exactly 8"},
		spoil: func(_, _ *end, wr *verbs.SendWR) { wr.SGList[0].Length = 4 }},
	{name: "one byte over 2 GiB", ops: ops{send, write, read}, status: verbs.StatusLocLenErr, says: words{"2147483649 B", "2 GiB"},
		spoil: func(a, _ *end, wr *verbs.SendWR) {
			wr.SGList = []verbs.SGE{a.MR.SGE(0, 1<<30), a.MR.SGE(0, 1<<30+1)}
		}},
	{name: "MaxRdAtomic of 0", ops: ops{read, fetchAdd}, status: verbs.StatusLocQPOpErr, says: words{"MaxRdAtomic is 0"},
		spoil: func(a, b *end, _ *verbs.SendWR) {
			a.reconnect(b.QP.Endpoint(), func(c *verbs.ConnectConfig) { c.MaxRdAtomic = 0 })
		}},

	{name: "no receive", ops: ops{send, writeImm}, status: verbs.StatusRNRRetryExcErr, says: words{"no receive posted", "RNRRetry is 0"},
		spoil: func(a, b *end, _ *verbs.SendWR) { b.reconnect(a.QP.Endpoint(), nil) }},
	{name: "peer closed", ops: ops{write}, status: verbs.StatusRetryExcErr, says: words{"has no qp", "closed"},
		spoil: func(_, b *end, _ *verbs.SendWR) {
			b.w.ok(b.QP.Close())
			b.QP = b.newQP(verbs.QPInitAttr{})
		}},
	{name: "peer in RESET", ops: ops{write}, status: verbs.StatusRetryExcErr, says: words{"is in RESET"},
		spoil: func(_, b *end, _ *verbs.SendWR) { b.moveTo(verbs.StateReset) }},
	{name: "peer in INIT", ops: ops{write, read}, status: verbs.StatusRetryExcErr, says: words{"is in INIT"},
		spoil: func(_, b *end, _ *verbs.SendWR) {
			b.moveTo(verbs.StateReset)
			b.walk(verbs.StateInit, b.attributes())
		}},
	{name: "peer in ERR", ops: ops{send, write}, status: verbs.StatusRetryExcErr, says: words{"is in ERR"},
		spoil: func(_, b *end, _ *verbs.SendWR) {
			b.moveTo(verbs.StateErr)
			b.failReceives(flushed)
		}},
	{name: "wrong QPN", ops: ops{write}, status: verbs.StatusRetryExcErr, says: words{"has no qp 0xf00999", "QPN is wrong"},
		spoil: misaddressed(func(to *verbs.Endpoint) { to.QPN = 0xf00999 })},
	{name: "wrong LID", ops: ops{write}, status: verbs.StatusRetryExcErr, says: words{"LID, 77"}, notOnRoCE: noLIDs,
		spoil: misaddressed(func(to *verbs.Endpoint) { to.LID = 77 })},
	{name: "peer of another type", ops: ops{send}, status: verbs.StatusRetryExcErr, says: words{"is of type UC"},
		spoil: func(a, b *end, _ *verbs.SendWR) { a.meet(b, verbs.UC) }},
	{name: "wrong GID", ops: ops{send}, status: verbs.StatusRetryExcErr, says: words{"GID 2001:: cannot be reached from GID fe80::"},
		saysOnRoCE: words{"GID 2001:: cannot be reached from GID ::ffff:", "both must be IPv4"},
		spoil:      misaddressed(func(to *verbs.Endpoint) { to.GID = verbs.GID{0x20, 0x01} })},
	{name: "PSN ahead of the peer's", ops: ops{write, fetchAdd}, status: verbs.StatusRetryExcErr, says: words{"expects PSN", "RQPSN"},
		spoil: expecting(1<<24 - 100), notUnderLoss: "the responder tells of the gap only once"},
	{name: "PSN behind the peer's", ops: ops{write, fetchAdd}, status: verbs.StatusRetryExcErr, says: words{"expects PSN", "RQPSN"},
		spoil: expecting(100)},

	{name: "receive too short", ops: ops{send, sendImm}, status: verbs.StatusRemInvReqErr, receive: verbs.StatusLocLenErr,
		says: words{"8 B does not fit the receive of 7 B"}, spoil: receiveInto(func(b *end) verbs.SGE { return b.MR.SGE(0, 7) })},
	{name: "receive past its region", ops: ops{send}, status: verbs.StatusRemOpErr, receive: verbs.StatusLocProtErr,
		says: words{"ends 1 B past its region"}, spoil: receiveInto(func(b *end) verbs.SGE { return b.MR.SGE(len(b.image)-7, 8) })},
	{name: "receive in another domain", ops: ops{send}, status: verbs.StatusRemOpErr, receive: verbs.StatusLocProtErr,
		says: words{"another protection domain"}, spoil: receiveInto(func(b *end) verbs.SGE { return b.foreign().SGE(0, 8) })},
	{name: "receive without local write", ops: ops{send}, status: verbs.StatusRemOpErr, receive: verbs.StatusLocProtErr,
		says: words{"without AccessLocalWrite"}, spoil: receiveInto(func(b *end) verbs.SGE { return b.alias(0).SGE(0, 8) })},

	refused("lkey as rkey", remoteOps, "is an lkey", func(_, b *end, wr *verbs.SendWR) { wr.Remote.RKey = verbs.RKey(b.MR.LKey()) }),
	refused("byte-swapped rkey", ops{read}, "byte-swapped", func(_, b *end, wr *verbs.SendWR) {
		for key := wr.Remote.RKey; key == wr.Remote.RKey; { // a key may be a palindrome
			key = b.alias(allRights).RKey()
			wr.Remote.RKey = verbs.RKey(bits.ReverseBytes32(uint32(key)))
		}
	}),
	refused("target past its region", remoteOps, "ends 8 B past its region", func(_, b *end, wr *verbs.SendWR) {
		wr.Remote = b.MR.Remote().At(uint64(len(b.image)))
	}),
	refused("long target one byte past its region", ops{write, read}, "ends 1 B past its region", func(a, b *end, wr *verbs.SendWR) {
		wr.SGList[0], wr.Remote = a.MR.SGE(0, len(b.image)), b.MR.Remote().At(1)
	}),
	refused("target before its region", ops{write}, "starts 1 B before", func(_, b *end, wr *verbs.SendWR) { wr.Remote.Addr = b.MR.Addr() - 1 }),
	refused("target wraps round", ops{write}, "past its region", func(_, _ *end, wr *verbs.SendWR) { wr.Remote.Addr = math.MaxUint64 - 3 }),
	refused("target in another domain", remoteOps, "another protection domain", func(_, b *end, wr *verbs.SendWR) {
		wr.Remote.RKey = b.foreign().RKey()
	}),
	regionLacks(verbs.AccessRemoteWrite, write, writeImm),
	regionLacks(verbs.AccessRemoteRead, read),
	regionLacks(verbs.AccessRemoteAtomic, atomicOps...),
	refused("both keys bad", ops{read, fetchAdd}, "rkey 0x0", func(_, _ *end, wr *verbs.SendWR) { wr.SGList[0].LKey, wr.Remote.RKey = 0, 0 }),
	{name: "both keys bad", ops: ops{write}, status: verbs.StatusLocProtErr, says: words{"lkey 0x0"},
		spoil: func(_, _ *end, wr *verbs.SendWR) { wr.SGList[0].LKey, wr.Remote.RKey = 0, 0 }},

	queuePairLacks(verbs.AccessRemoteWrite, write, writeImm),
	queuePairLacks(verbs.AccessRemoteRead, read),
	queuePairLacks(verbs.AccessRemoteAtomic, atomicOps...),
	invalid("misaligned", atomicOps, "not aligned to 8", func(_, _ *end, wr *verbs.SendWR) { wr.Remote.Addr += 4 }),
	invalid("misaligned with bad keys", ops{fetchAdd}, "not aligned to 8", func(_, _ *end, wr *verbs.SendWR) {
		wr.SGList[0].LKey, wr.Remote = 0, verbs.RemoteAddr{Addr: 4}
	}),
	invalid("MaxDestRdAtomic of 0", ops{read, fetchAdd}, "MaxDestRdAtomic is 0", func(a, b *end, _ *verbs.SendWR) {
		b.reconnect(a.QP.Endpoint(), func(c *verbs.ConnectConfig) { c.MaxDestRdAtomic = 0 })
	}),
}

func refused(name string, ops ops, says string, spoil spoiler) fault {
	return fault{name: name, ops: ops, spoil: spoil, says: words{says},
		status: verbs.StatusRemAccessErr, receive: verbs.StatusLocAccessErr, event: verbs.EventQPAccessErr}
}

// invalid faults are found before the message takes a receive.
func invalid(name string, ops ops, says string, spoil spoiler) fault {
	return fault{name: name, ops: ops, spoil: spoil, says: words{says},
		status: verbs.StatusRemInvReqErr, receive: flushed, event: verbs.EventQPAccessErr}
}

func regionLacks(right verbs.Access, ops ...verbs.Opcode) fault {
	return refused("region lacks the right", ops, "registered without "+right.String(), func(_, b *end, wr *verbs.SendWR) {
		wr.Remote.RKey = b.alias(allRights &^ right).RKey()
	})
}

func queuePairLacks(right verbs.Access, ops ...verbs.Opcode) fault {
	f := invalid("queue pair lacks the right", ops, "AccessFlags lack "+right.String(), func(_, b *end, _ *verbs.SendWR) {
		b.w.ok(b.QP.Modify(verbs.QPAttr{AccessFlags: remoteRights &^ right}, verbs.AttrAccessFlags))
	})
	f.event = verbs.EventQPReqErr
	return f
}

func misaddressed(change func(*verbs.Endpoint)) spoiler {
	return func(a, b *end, _ *verbs.SendWR) {
		to := b.QP.Endpoint()
		change(&to)
		a.reconnect(to, impatient)
	}
}

// meet gives the peer a queue pair of some type, and connects both.
func (e *end) meet(peer *end, kind verbs.QPType) {
	peer.abandon()
	peer.QP = peer.newQP(verbs.QPInitAttr{Type: kind})
	peer.connect(e.QP.Endpoint(), nil)
	e.reconnect(peer.QP.Endpoint(), impatient)
}

func expecting(ahead uint64) spoiler {
	return func(a, b *end, _ *verbs.SendWR) {
		from := a.QP.Endpoint()
		from.PSN = from.PSN.Add(ahead)
		b.reconnect(from, nil)
	}
}

func receiveInto(entry func(b *end) verbs.SGE) spoiler {
	return func(a, b *end, _ *verbs.SendWR) {
		b.reconnect(a.QP.Endpoint(), nil)
		b.receive(entry(b))
		b.receive()
	}
}

func impatient(c *verbs.ConnectConfig) { c.Timeout, c.RetryCount, c.RNRRetry = 6, 2, 0 }

func faultCases() (cases []testCase) {
	for _, f := range faults {
		s := setup{size: 16 * kib, tune: impatient, notOnRoCE: f.notOnRoCE, notUnderLoss: f.notUnderLoss}
		if f.status != verbs.StatusRetryExcErr {
			s.tune = func(c *verbs.ConnectConfig) { c.RNRRetry = 0 }
		}
		for _, op := range f.ops {
			cases = append(cases, testCase{f.name + ": " + op.String(), s, func(w *world, a, b *end) { f.provoke(w, a, b, op) }})
		}
	}
	return cases
}

func (f fault) provoke(w *world, a, b *end, op verbs.Opcode) {
	b.receive(b.MR.SGE(0, 8))
	b.receive()
	wr := unsignaled(a.small(op)) // a failure completes all the same
	f.spoil(a, b, &wr)
	state := b.query().State

	behind := unsignaled(a.small(write))
	if (w.lane.roce || w.lane.packets) && facts[op].fetches && f.status == verbs.StatusLocProtErr {
		behind.Flags |= verbs.SendFence // or it leaves before the answer shows the fault
	}
	if op == fetchAdd && f.status == verbs.StatusLocProtErr {
		a.modelAtomic(wr) // the bad buffer is found only when the result lands
	}
	a.postFailing(f.status, wr, behind, a.small(read))
	responder := f.status
	if f.receive != 0 {
		state = verbs.StateErr
		if !takesReceive(op) {
			f.receive = flushed
		}
		if b.failReceives(f.receive); f.receive != flushed {
			responder = f.receive
		}
	}
	w.settle()

	w.equal("the requester's state", a.query().State, verbs.StateErr)
	w.equal("the responder's state", b.query().State, state)
	if w.lane.roce && f.saysOnRoCE != nil {
		f.says = f.saysOnRoCE
	}
	a.explains(f.status, f.says...)
	if f.receive != 0 {
		w.is(b.QP.Explain(), responder, f.says...)
	} else if state != verbs.StateErr {
		w.ok(b.QP.Explain())
	}
	a.wantEvents()
	if f.receive == flushed {
		w.says(b.wantEvents(b.event(f.event))[0], f.says...)
	} else {
		b.wantEvents()
	}
}
