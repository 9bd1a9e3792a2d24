//go:build linux

package conformance

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/softhca/softhca/verbs"
)

type transition struct{ from, to verbs.QPState }

const (
	initAttrs    = verbs.AttrPKeyIndex | verbs.AttrPort | verbs.AttrAccessFlags
	senderAttrs  = verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxRdAtomic
	answerAttrs  = verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer
	pathAttrs    = verbs.AttrAltPath | verbs.AttrPathMigState // legal, but not supported
	runningAttrs = verbs.AttrCurState | verbs.AttrAccessFlags | verbs.AttrMinRNRTimer | pathAttrs
)

type masks struct{ required, optional verbs.AttrMask }

// The transitions are those of Linux, but for the moves to RESET and ERR.
var rcTransitions = map[transition]masks{
	{verbs.StateReset, verbs.StateInit}: {initAttrs, 0},
	{verbs.StateInit, verbs.StateInit}:  {0, initAttrs},
	{verbs.StateInit, verbs.StateRTR}: {
		pathRequired | answerAttrs,
		verbs.AttrAltPath | verbs.AttrAccessFlags | verbs.AttrPKeyIndex,
	},
	{verbs.StateRTR, verbs.StateRTS}: {verbs.AttrSQPSN | senderAttrs, runningAttrs},
	{verbs.StateRTS, verbs.StateRTS}: {0, runningAttrs},
	{verbs.StateRTS, verbs.StateSQD}: {0, verbs.AttrEnSQDAsyncNotify},
	{verbs.StateSQD, verbs.StateRTS}: {0, runningAttrs},
	{verbs.StateSQD, verbs.StateSQD}: {0, initAttrs | verbs.AttrAV | senderAttrs | answerAttrs | pathAttrs},
}

const (
	pathRequired = verbs.AttrAV | verbs.AttrPathMTU | verbs.AttrDestQPN | verbs.AttrRQPSN
	runningUC    = verbs.AttrCurState | verbs.AttrAccessFlags | pathAttrs
	initUD       = verbs.AttrPKeyIndex | verbs.AttrPort | verbs.AttrQKey
	runningUD    = verbs.AttrCurState | verbs.AttrQKey
)

var transitions = map[verbs.QPType]map[transition]masks{verbs.RC: rcTransitions, verbs.UC: {
	{verbs.StateReset, verbs.StateInit}: {initAttrs, 0},
	{verbs.StateInit, verbs.StateInit}:  {0, initAttrs},
	{verbs.StateInit, verbs.StateRTR}:   {pathRequired, verbs.AttrAltPath | verbs.AttrAccessFlags | verbs.AttrPKeyIndex},
	{verbs.StateRTR, verbs.StateRTS}:    {verbs.AttrSQPSN, runningUC},
	{verbs.StateRTS, verbs.StateRTS}:    {0, runningUC},
	{verbs.StateRTS, verbs.StateSQD}:    {0, verbs.AttrEnSQDAsyncNotify},
	{verbs.StateSQD, verbs.StateRTS}:    {0, runningUC},
	{verbs.StateSQD, verbs.StateSQD}:    {0, verbs.AttrAV | verbs.AttrAccessFlags | verbs.AttrPKeyIndex | pathAttrs},
	{verbs.StateSQE, verbs.StateRTS}:    {0, verbs.AttrCurState | verbs.AttrAccessFlags},
}, verbs.UD: {
	{verbs.StateReset, verbs.StateInit}: {initUD, 0},
	{verbs.StateInit, verbs.StateInit}:  {0, initUD},
	{verbs.StateInit, verbs.StateRTR}:   {0, verbs.AttrPKeyIndex | verbs.AttrQKey},
	{verbs.StateRTR, verbs.StateRTS}:    {verbs.AttrSQPSN, runningUD},
	{verbs.StateRTS, verbs.StateRTS}:    {0, runningUD},
	{verbs.StateRTS, verbs.StateSQD}:    {0, verbs.AttrEnSQDAsyncNotify},
	{verbs.StateSQD, verbs.StateRTS}:    {0, runningUD},
	{verbs.StateSQD, verbs.StateSQD}:    {0, verbs.AttrPKeyIndex | verbs.AttrQKey},
	{verbs.StateSQE, verbs.StateRTS}:    {0, runningUD},
}}

// attributes returns a valid value for everything, for a connection to the peer.
func (e *end) attributes() verbs.QPAttr {
	peer := e.peer.QP.Endpoint()
	av := either(e.w, verbs.AHAttr{Port: 1, DLID: peer.LID, SL: 3}, peer.AHAttr(1))
	return verbs.QPAttr{
		Port: 1, AccessFlags: remoteRights, AV: av, PathMTU: verbs.MTU1024,
		DestQPN: peer.QPN, RQPSN: peer.PSN, SQPSN: e.QP.Endpoint().PSN, Timeout: 14, RetryCount: 6, RNRRetry: 7,
		MinRNRTimer: 12, MaxRdAtomic: 4, MaxDestRdAtomic: 5,
	}
}

// walk takes the queue pair forward to a state, with only the attributes that are required.
func (e *end) walk(to verbs.QPState, attr verbs.QPAttr) {
	e.w.Helper()
	for from := e.query().State; from < to; from = attr.State {
		if attr.State = from + 1; attr.State == verbs.StateSQE {
			attr.State = verbs.StateErr
		}
		e.w.ok(e.QP.Modify(attr, verbs.AttrState|transitions[e.QP.Type()][transition{from, attr.State}].required))
	}
}

// refuses checks that a call to Modify fails, and changes nothing.
func (e *end) refuses(attr verbs.QPAttr, mask verbs.AttrMask, errno syscall.Errno, says ...string) {
	e.w.Helper()
	before := e.query()
	e.w.is(e.QP.Modify(attr, verbs.AttrState|mask), errno, says...)
	e.w.equal("the queue pair", e.query(), before)
}

func TestEveryTransition(t *testing.T) {
	sites := &sites{t: t, lane: lanes[1]}
	for kind := range transitions {
		for from := verbs.StateReset; from <= verbs.StateErr; from++ {
			for to := verbs.StateReset; to <= verbs.StateErr+1 && (from != verbs.StateSQE || kind != verbs.RC); to++ {
				t.Run(fmt.Sprint(kind, " from ", from, " to ", to), func(t *testing.T) {
					w := sites.world(t, memories[0], setup{kind: kind, size: page, unconnected: from != verbs.StateSQE})
					testTransition(w, w.a, from, to)
				})
			}
		}
	}
}

func testTransition(w *world, a *end, from, to verbs.QPState) {
	if from == verbs.StateSQE {
		a.postFailing(verbs.StatusLocQPOpErr, a.small(read))
		a.drain()
	}
	a.walk(from, a.attributes())
	// These differ from the values in force, so that a call that half succeeds shows.
	attr := a.attributes()
	attr.State, attr.CurState, attr.AccessFlags, attr.MinRNRTimer, attr.Timeout = to, from, verbs.AccessRemoteRead, 3, 9

	rule, legal := transitions[a.QP.Type()][transition{from, to}]
	if !legal && to != verbs.StateReset && (to != verbs.StateErr || from == verbs.StateReset) {
		a.refuses(attr, 0, syscall.EINVAL, fmt.Sprintf("%v->%v", from, to), "no such transition")
		return
	}
	for bit := verbs.AttrCurState; bit != 0; bit <<= 1 {
		switch {
		case bit&rule.required != 0:
			a.refuses(attr, rule.required&^bit, syscall.EINVAL, "lacks "+bit.String())
		case bit&rule.optional == 0:
			a.refuses(attr, rule.required|bit, syscall.EINVAL, "must not have "+bit.String())
		case bit&pathAttrs != 0:
			a.refuses(attr, rule.required|bit, syscall.EOPNOTSUPP, bit.String())
		}
	}
	if rule.required != 0 {
		a.refuses(attr, verbs.AttrCap, syscall.EINVAL, "lacks "+rule.required.String(), "must not have AttrCap")
	}
	w.ok(a.QP.Modify(attr, verbs.AttrState|rule.required|rule.optional&^pathAttrs))
	w.equal("the state", a.query().State, to)
}

func TestBadAttributeValues(t *testing.T) {
	_, a, _ := anyWorld(t, setup{unconnected: true})
	for _, bad := range []struct {
		to    verbs.QPState
		says  string
		spoil func(*verbs.QPAttr)
	}{
		{verbs.StateInit, "port is 0", func(q *verbs.QPAttr) { q.Port = 0 }},
		{verbs.StateInit, "port is 257", func(q *verbs.QPAttr) { q.Port = 257 }},
		{verbs.StateInit, "PKeyIndex is 1", func(q *verbs.QPAttr) { q.PKeyIndex = 1 }},
		{verbs.StateInit, "unknown bits 0x1000", func(q *verbs.QPAttr) { q.AccessFlags = 0x1000 }},
		{verbs.StateRTR, "PathMTU", func(q *verbs.QPAttr) { q.PathMTU = 0 }},
		{verbs.StateRTR, "PathMTU", func(q *verbs.QPAttr) { q.PathMTU = verbs.MTU4096 + 1 }},
		{verbs.StateRTR, "DestQPN", func(q *verbs.QPAttr) { q.DestQPN = 1 << 24 }},
		{verbs.StateRTR, "in AV, the port is 0", func(q *verbs.QPAttr) { q.AV.Port = 0 }},
		{verbs.StateRTR, "AV.SL is 16", func(q *verbs.QPAttr) { q.AV.SL = 16 }},
		{verbs.StateRTR, "SGIDIndex is 9", func(q *verbs.QPAttr) { q.AV.IsGlobal, q.AV.GRH.SGIDIndex = true, 9 }},
		{verbs.StateRTR, "MinRNRTimer is 32", func(q *verbs.QPAttr) { q.MinRNRTimer = 32 }},
		{verbs.StateRTR, "MaxDestRdAtomic is 17", func(q *verbs.QPAttr) { q.MaxDestRdAtomic = 17 }},
		{verbs.StateRTS, "Timeout is 32", func(q *verbs.QPAttr) { q.Timeout = 32 }},
		{verbs.StateRTS, "RetryCount is 8", func(q *verbs.QPAttr) { q.RetryCount = 8 }},
		{verbs.StateRTS, "RNRRetry is -1", func(q *verbs.QPAttr) { q.RNRRetry = -1 }},
		{verbs.StateRTS, "MaxRdAtomic is 256", func(q *verbs.QPAttr) { q.MaxRdAtomic = 256 }},
	} {
		attr := a.attributes()
		a.walk(bad.to-1, attr)
		attr.State = bad.to
		bad.spoil(&attr)
		a.refuses(attr, rcTransitions[transition{bad.to - 1, bad.to}].required, syscall.EINVAL, bad.says)
	}
	a.walk(verbs.StateRTS, a.attributes())
	a.refuses(verbs.QPAttr{State: verbs.StateRTS, CurState: verbs.StateSQD}, verbs.AttrCurState, syscall.EINVAL, "CurState is SQD")
}

func TestQueryReturnsWhatWasSet(t *testing.T) {
	w, a, _ := anyWorld(t, setup{unconnected: true, cap: shallow.cap})
	attr := a.attributes()
	attr.AV.IsGlobal, attr.AV.GRH = true, verbs.GlobalRoute{DGID: a.QP.Endpoint().GID, SGIDIndex: 1, FlowLabel: 2, HopLimit: 3, TrafficClass: 4}
	attr.SQPSN, attr.RQPSN = 0xff000001, 0xff000002
	a.walk(verbs.StateRTS, attr)
	attr.State, attr.CurState, attr.Cap, attr.SQPSN, attr.RQPSN = verbs.StateRTS, verbs.StateRTS, a.QP.Cap(), 1, 2
	w.equal("the queue pair", a.query(), attr)
	a.moveTo(verbs.StateReset)
	w.equal("the queue pair", a.query(), verbs.QPAttr{Cap: attr.Cap})
}

func TestConnectRefusals(t *testing.T) {
	w, a, b := anyWorld(t, setup{})
	w.is(a.QP.Connect(b.QP.Endpoint(), nil), syscall.EINVAL, "in RTS", "RESET")
	a.moveTo(verbs.StateReset)
	w.is(a.QP.Connect(verbs.Endpoint{}, nil), syscall.EINVAL, "incomplete")
	w.is(a.QP.Activate(qkey), syscall.EINVAL, "call Connect")
	w.is(a.newQP(verbs.QPInitAttr{Type: verbs.UD}).Connect(b.QP.Endpoint(), nil), syscall.EINVAL, "call Activate")
}
