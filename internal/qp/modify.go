package qp

import (
	"strings"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
)

// MaxRdAtomic is the most reads and atomics that can be in flight on a queue pair.
const MaxRdAtomic = 16

type transition struct{ from, to ib.QPState }

type masks struct{ required, optional ib.AttrMask }

const (
	placement = ib.AttrPKeyIndex | ib.AttrPort
	path      = ib.AttrAV | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRQPSN
	retrying  = ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxRdAtomic
	answering = ib.AttrMaxDestRdAtomic | ib.AttrMinRNRTimer
	migration = ib.AttrAltPath | ib.AttrPathMigState
	access    = ib.AttrAccessFlags

	runningUD = ib.AttrCurState | ib.AttrQKey
	runningUC = ib.AttrCurState | access | migration
	runningRC = runningUC | ib.AttrMinRNRTimer
	pausedUC  = ib.AttrPKeyIndex | ib.AttrAV | access | migration
)

// transitions lists every move but those to RESET and ERR, which take no attributes.
var transitions = map[transition]map[ib.QPType]masks{
	{ib.StateReset, ib.StateInit}: {
		ib.UD: {required: placement | ib.AttrQKey}, ib.UC: {required: placement | access}, ib.RC: {required: placement | access},
	},
	{ib.StateInit, ib.StateInit}: {
		ib.UD: {optional: placement | ib.AttrQKey}, ib.UC: {optional: placement | access}, ib.RC: {optional: placement | access},
	},
	{ib.StateInit, ib.StateRTR}: {
		ib.UD: {optional: ib.AttrPKeyIndex | ib.AttrQKey},
		ib.UC: {path, ib.AttrAltPath | access | ib.AttrPKeyIndex},
		ib.RC: {path | answering, ib.AttrAltPath | access | ib.AttrPKeyIndex},
	},
	{ib.StateRTR, ib.StateRTS}: {
		ib.UD: {ib.AttrSQPSN, runningUD}, ib.UC: {ib.AttrSQPSN, runningUC}, ib.RC: {ib.AttrSQPSN | retrying, runningRC},
	},
	{ib.StateRTS, ib.StateRTS}: running,
	{ib.StateSQD, ib.StateRTS}: running,
	{ib.StateRTS, ib.StateSQD}: {
		ib.UD: {optional: ib.AttrEnSQDAsyncNotify}, ib.UC: {optional: ib.AttrEnSQDAsyncNotify}, ib.RC: {optional: ib.AttrEnSQDAsyncNotify},
	},
	{ib.StateSQD, ib.StateSQD}: {
		ib.UD: {optional: ib.AttrPKeyIndex | ib.AttrQKey},
		ib.UC: {optional: pausedUC},
		ib.RC: {optional: pausedUC | ib.AttrPort | retrying | answering},
	},
	{ib.StateSQE, ib.StateRTS}: {ib.UD: {optional: runningUD}, ib.UC: {optional: ib.AttrCurState | access}},
}

var running = map[ib.QPType]masks{ib.UD: {optional: runningUD}, ib.UC: {optional: runningUC}, ib.RC: {optional: runningRC}}

// Modify changes the attributes that mask names. On an error it changes nothing.
// checkPort judges what depends on the port, given the attributes as they would be.
func (m *Machine) Modify(attr ib.QPAttr, mask ib.AttrMask, checkPort func(*ib.QPAttr, ib.AttrMask) error) error {
	move := transition{m.attr.State, m.attr.State}
	if mask&ib.AttrState != 0 {
		move.to = attr.State
	}
	next := merge(m.attr, attr, mask)
	err := checkMask(m.config.Type, move, mask)
	if err == nil {
		err = m.checkValues(&next, move, mask)
	}
	if err == nil && move.to != ib.StateReset {
		err = checkPort(&next, mask)
	}
	if err != nil {
		return errs.New(err, "%v->%v: %v", move.from, move.to, err)
	}

	switch move.to {
	case ib.StateReset:
		m.reset()
	case ib.StateErr:
		m.Fail(errs.New(ib.StatusWRFlushErr, "it was moved to ERR by a call to modify it"))
	default:
		m.Flush() // what was posted in SQE does not run
		m.attr, m.attr.State, m.failure = next, move.to, nil
		if move.from != move.to {
			m.attr.EnSQDAsyncNotify = mask&ib.AttrEnSQDAsyncNotify != 0 && attr.EnSQDAsyncNotify
		}
		m.noteDrained()
		if mask&ib.AttrRQPSN != 0 {
			m.resp.expected = next.RQPSN.Add(0)
		}
		if mask&ib.AttrSQPSN != 0 {
			m.req.origin = next.SQPSN.Add(0)
		}
	}
	return nil
}

func checkMask(t ib.QPType, move transition, mask ib.AttrMask) error {
	rule, found := transitions[move][t]
	if !found && move.to != ib.StateReset && (move.to != ib.StateErr || move.from == ib.StateReset) {
		if mask&ib.AttrState == 0 {
			return errs.Invalid("mask lacks AttrState, and no attribute can change in %v", move.from)
		}
		return errs.Invalid("there is no such transition; the order is RESET, INIT, RTR, RTS, and only RESET follows ERR")
	}
	var faults []string
	if missing := rule.required &^ mask; missing != 0 {
		faults = append(faults, "lacks "+missing.String())
	}
	if extra := mask &^ (rule.required | rule.optional | ib.AttrState); extra != 0 {
		faults = append(faults, "must not have "+extra.String())
	}
	if faults != nil {
		return errs.Invalid("mask %s", strings.Join(faults, " and "))
	}
	if mask&migration != 0 {
		return errs.New(syscall.EOPNOTSUPP, "alternate paths (%v) are not supported", mask&migration)
	}
	return nil
}

func (m *Machine) checkValues(a *ib.QPAttr, move transition, mask ib.AttrMask) error {
	// Programs give a queue pair the flags of their regions, and adapters ignore those that mean nothing to it.
	// Linux knows the ten lowest bits, and ten optional ones from AccessRelaxedOrdering on.
	const known = 0x3ff | 0x3ff*ib.AccessRelaxedOrdering
	switch {
	case mask&ib.AttrCurState != 0 && a.CurState != move.from:
		return errs.Invalid("CurState is %v, but the queue pair is in %v", a.CurState, move.from)
	case a.AccessFlags&^known != 0:
		return errs.Invalid("AccessFlags has the unknown bits %v", a.AccessFlags&^known)
	case a.QKey&ib.QKeyOwn != 0 && !m.config.Privileged:
		return errs.New(syscall.EPERM, "QKey %v has its top bit set, which only root may use; choose one below 0x80000000", a.QKey)
	case m.draining() && move.to == ib.StateSQD && mask&^ib.AttrState != 0:
		return errs.New(syscall.EBUSY, "the send queue is still draining; wait until a query shows SQDraining false")
	}
	for _, field := range []struct {
		bit              ib.AttrMask
		name             string
		value, low, high int
	}{
		{ib.AttrPathMTU, "PathMTU (a code, such as MTU1024)", int(a.PathMTU), int(ib.MTU256), int(ib.MTU4096)},
		{ib.AttrDestQPN, "DestQPN", int(a.DestQPN), 0, 1<<24 - 1},
		{ib.AttrTimeout, "Timeout", int(a.Timeout), 0, 31},
		{ib.AttrRetryCount, "RetryCount", a.RetryCount, 0, 7},
		{ib.AttrRNRRetry, "RNRRetry", a.RNRRetry, 0, 7},
		{ib.AttrMinRNRTimer, "MinRNRTimer", int(a.MinRNRTimer), 0, 31},
		{ib.AttrMaxRdAtomic, "MaxRdAtomic", a.MaxRdAtomic, 0, MaxRdAtomic},
		{ib.AttrMaxDestRdAtomic, "MaxDestRdAtomic", a.MaxDestRdAtomic, 0, MaxRdAtomic},
	} {
		if mask&field.bit != 0 && (field.value < field.low || field.value > field.high) {
			return errs.Invalid("%s is %d; it must be %d to %d", field.name, field.value, field.low, field.high)
		}
	}
	return nil
}

// merge returns a with the fields of b that mask names.
func merge(a, b ib.QPAttr, mask ib.AttrMask) ib.QPAttr {
	take(&a.CurState, b.CurState, mask&ib.AttrCurState)
	take(&a.AccessFlags, b.AccessFlags, mask&ib.AttrAccessFlags)
	take(&a.PKeyIndex, b.PKeyIndex, mask&ib.AttrPKeyIndex)
	take(&a.Port, b.Port, mask&ib.AttrPort)
	take(&a.QKey, b.QKey, mask&ib.AttrQKey)
	take(&a.AV, b.AV, mask&ib.AttrAV)
	take(&a.PathMTU, b.PathMTU, mask&ib.AttrPathMTU)
	take(&a.DestQPN, b.DestQPN, mask&ib.AttrDestQPN)
	take(&a.RQPSN, b.RQPSN, mask&ib.AttrRQPSN)
	take(&a.SQPSN, b.SQPSN, mask&ib.AttrSQPSN)
	take(&a.Timeout, b.Timeout, mask&ib.AttrTimeout)
	take(&a.RetryCount, b.RetryCount, mask&ib.AttrRetryCount)
	take(&a.RNRRetry, b.RNRRetry, mask&ib.AttrRNRRetry)
	take(&a.MinRNRTimer, b.MinRNRTimer, mask&ib.AttrMinRNRTimer)
	take(&a.MaxRdAtomic, b.MaxRdAtomic, mask&ib.AttrMaxRdAtomic)
	take(&a.MaxDestRdAtomic, b.MaxDestRdAtomic, mask&ib.AttrMaxDestRdAtomic)
	return a
}

func take[T any](field *T, value T, named ib.AttrMask) {
	if named != 0 {
		*field = value
	}
}
