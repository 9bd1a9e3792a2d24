//go:build linux

package qp_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/wire"
)

func TestTransitions(t *testing.T) {
	for from, allowed := range map[ib.QPState][]ib.QPState{
		ib.StateReset: {ib.StateReset, ib.StateInit},
		ib.StateInit:  {ib.StateReset, ib.StateInit, ib.StateRTR, ib.StateErr},
		ib.StateRTR:   {ib.StateReset, ib.StateRTS, ib.StateErr},
		ib.StateRTS:   {ib.StateReset, ib.StateRTS, ib.StateSQD, ib.StateErr},
		ib.StateSQD:   {ib.StateReset, ib.StateRTS, ib.StateSQD, ib.StateErr},
		ib.StateErr:   {ib.StateReset, ib.StateErr},
	} {
		for to := range ib.StateErr + 2 {
			e := newPair(t, options{attr: func(a, _ *ib.QPAttr) { a.State = from }}).a
			attr, mask := defaultAttr(1), ib.AttrState
			if attr.State = to; to == from+1 && to <= ib.StateRTS {
				mask |= steps[to]
			}
			var wantErr error
			wantState := to
			if !slices.Contains(allowed, to) {
				wantErr, wantState = syscall.EINVAL, from
			}
			if err := e.Modify(attr, mask, anyPort); !errors.Is(err, wantErr) || e.State() != wantState {
				t.Errorf("%v->%v: in %v with %v, want %v with %v", from, to, e.State(), err, wantState, wantErr)
			}
		}
	}
}

func TestRefusedModifyChangesNothing(t *testing.T) {
	e := newPair(t, options{attr: func(a, _ *ib.QPAttr) { a.State = ib.StateRTR }}).a
	before := fmt.Sprint(e.Attr())
	for words, spoil := range map[string]func(*ib.QPAttr, *ib.AttrMask){
		"lacks AttrSQPSN":         func(_ *ib.QPAttr, m *ib.AttrMask) { *m &^= ib.AttrSQPSN },
		"must not have AttrRQPSN": func(_ *ib.QPAttr, m *ib.AttrMask) { *m |= ib.AttrRQPSN },
		"CurState is RESET":       func(_ *ib.QPAttr, m *ib.AttrMask) { *m |= ib.AttrCurState },
		"Timeout is 32":           func(a *ib.QPAttr, _ *ib.AttrMask) { a.Timeout = 32 },
		"RetryCount is 8":         func(a *ib.QPAttr, _ *ib.AttrMask) { a.RetryCount = 8 },
		"RNRRetry is -1":          func(a *ib.QPAttr, _ *ib.AttrMask) { a.RNRRetry = -1 },
		"MaxRdAtomic is 17":       func(a *ib.QPAttr, _ *ib.AttrMask) { a.MaxRdAtomic = qp.MaxRdAtomic + 1 },
	} {
		attr, mask := defaultAttr(1), ib.AttrState|steps[ib.StateRTS]
		spoil(&attr, &mask)
		if err := e.Modify(attr, mask, anyPort); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want EINVAL with %q", err, words)
		}
		want(t, "attributes", fmt.Sprint(e.Attr()), before)
	}
}

func TestErrFlushesInOrder(t *testing.T) {
	p := newPair(t, options{})
	p.lose("send.L:1")
	p.b.postRecv(0, memSize) // half filled when the flush comes
	p.b.postRecv(0, 8)
	p.post(ib.OpSend, 0, 2*mtu).Flags = 0
	p.run()
	p.post(ib.OpRDMAWrite, 0, 8) // not yet taken from its queue
	p.a.moveTo(ib.StateErr)
	p.b.moveTo(ib.StateErr)
	p.a.wantSent(flushed, flushed)
	p.b.wantReceived(flushed, flushed)
	want(t, "deadline", p.a.Deadline(), 0)

	p.post(ib.OpSend, 0, 8)
	p.a.postRecv(0, 8)
	p.a.Flush()
	p.a.wantSent(flushed, flushed, flushed)
	p.a.wantReceived(flushed)
	want(t, "verdict", p.deliver(p.log[1]), qp.WrongState)
	p.run()
	p.wantTrace("send.F:0 send.L:1", "")
}

func TestResetForgetsEverything(t *testing.T) {
	p := newPair(t, options{})
	p.post(ib.OpRDMARead, 0, 8)
	p.emit()
	p.deliverAll()
	for e, peer := range map[*end]ib.QPN{p.a: 0x12, p.b: 0x11} {
		e.moveTo(ib.StateReset)
		e.bringUp(defaultAttr(peer))
	}
	p.a.wantSent()
	p.post(ib.OpRDMAWrite, 0, 8)
	p.settle()
	p.wantTrace("read:0 write:0", "ack:0")
	want(t, "MSN", p.log[2].MSN, 1)
}

func TestSQDFinishesWhatHasBegun(t *testing.T) {
	p := newPair(t, options{})
	p.lose("write.L:2")
	p.post(ib.OpRDMAWrite, 0, 3*mtu)
	p.post(ib.OpRDMAWrite, 0, 4*mtu)
	var first qp.Packet
	p.a.NextRequest(0, &first)
	p.transmit(p.a, &first)
	p.a.moveTo(ib.StateSQD)
	p.run()
	want(t, "draining", p.a.Attr().SQDraining, true)
	want(t, "a change while draining is EBUSY", errors.Is(p.a.Modify(ib.QPAttr{}, ib.AttrTimeout, anyPort), syscall.EBUSY), true)
	p.settle()
	want(t, "draining", p.a.Attr().SQDraining, false)
	p.a.wantSent(ok)
	p.b.wantCopied(p.a, 3*mtu)

	p.b.post(p.a, ib.OpRDMARead, 0, 8) // it still responds
	p.run()
	p.b.wantSent(ok)
	p.a.moveTo(ib.StateRTS)
	p.run()
	p.a.wantSent(ok, ok)
}

func TestSQDHoldsWorkThatWasStalled(t *testing.T) {
	p := newPair(t, options{})
	p.post(ib.OpRDMARead, 0, 8)
	p.post(ib.OpRDMAWrite, 0, 8).Flags |= ib.SendFence
	p.emit()
	p.a.moveTo(ib.StateSQD)
	p.settle()
	p.wantTrace("read:0", "data:0")
	want(t, "draining", p.a.Attr().SQDraining, false)
}

func TestInStepNeedsAgreement(t *testing.T) {
	for name, attr := range map[string]func(a, b *ib.QPAttr){
		"PSN":            func(a, _ *ib.QPAttr) { a.SQPSN++ },
		"MTU":            func(a, _ *ib.QPAttr) { a.PathMTU++ },
		"sender's peer":  func(a, _ *ib.QPAttr) { a.DestQPN++ },
		"target's peer":  func(_, b *ib.QPAttr) { b.DestQPN++ },
		"sender in SQD":  func(a, _ *ib.QPAttr) { a.State = ib.StateSQD },
		"target in INIT": func(_, b *ib.QPAttr) { b.State = ib.StateInit },
		"target in ERR":  func(_, b *ib.QPAttr) { b.State = ib.StateErr },
	} {
		p := newPair(t, options{attr: attr})
		want(t, "in step despite "+name, qp.InStep(p.a.Machine, p.b.Machine), false)
	}
}

func TestInStepNeedsNothingInHand(t *testing.T) {
	for _, op := range []ib.Opcode{ib.OpRDMAWrite, ib.OpRDMARead} {
		p := newPair(t, options{attr: func(_, b *ib.QPAttr) { b.State = ib.StateRTR }})
		check := func(when string, inStep bool) { want(t, "in step "+when, qp.InStep(p.a.Machine, p.b.Machine), inStep) }
		check("before the packet that raises COMM_EST", false)
		p.post(op, 0, 8)
		p.emit()
		p.deliverAll()
		check("with a request unanswered", false)
		p.run()
		check("after the answer", true)
		p.deliver(p.log[0])
		check("with a duplicate unanswered", false)
		p.run()
		check("after that answer", true)
	}
}

func TestBypassedKeepsTheSequence(t *testing.T) {
	p := newPair(t, options{})
	p.post(ib.OpRDMAWrite, 0, 8)
	p.run()
	qp.Bypassed(p.a.Machine, p.b.Machine, qp.Traffic{Requests: 3, Packets: 1<<24 + 10, Bytes: 500})
	want(t, "in step", qp.InStep(p.a.Machine, p.b.Machine), true)
	p.post(ib.OpRDMAWrite, 0, 8)
	p.run()
	p.wantTrace("write:0 write:11", "ack:0 ack:11")
	want(t, "MSN", p.log[3].MSN, 5)
	want(t, "requests", p.a.Stats().Requests, 5)
	want(t, "bytes received", p.b.Stats().BytesReceived, 516)
	want(t, "an old ACK", p.inject(p.a, wire.Header{Opcode: wire.Ack.Only(), PSN: origin}, 0), qp.StaleResponse)
}
