package mpi

import (
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"time"

	"github.com/softhca/softhca/internal/stall"
)

// thisPackage begins the names of its functions, and thisModule those of all the libraries below it.
var (
	thisPackage = reflect.TypeFor[engine]().PkgPath() + "."
	thisModule  = strings.TrimSuffix(thisPackage, "mpi.")
)

// status answers the deadlock monitor.
func (e *engine) status() (s stall.Status) {
	e.lock()
	defer e.unlock()
	if e.leaving {
		return s
	}
	moved := !e.locksAreHeld() || e.err == nil && e.progress(true)
	s.Stamp, s.Sent, s.Received = e.stamp(), e.sent, e.received
	if !e.blockedSince.IsZero() && e.blockedAt == s.Stamp {
		s.BlockedFor = time.Since(e.blockedSince)
	}
	s.Blocked = e.err == nil && !e.NoDeadlockCheck && !moved && e.sleepers.head != nil && e.flying+e.connecting == 0
	sleepers := 0
	for l := e.sleepers.head; l != nil; l = l.next {
		if l.item.lockWait() == nil { // that one sleeps by the clock
			sleepers++
		}
		if l.item.callers[0] == 0 {
			s.Blocked = false
			e.askSleepers()
			continue
		}
		call := e.describe(l.item)
		if l.item.cancellable {
			s.MayResume = fmt.Sprintf("a context can cancel the %s of rank %d", call.Name, e.rank)
		}
		s.Calls = append(s.Calls, call)
	}
	s.Blocked = s.Blocked && sleepers == e.woken.asleep
	return s
}

func (e *engine) describe(s *sleeper) (c stall.Call) {
	_, thisFile, _, _ := runtime.Caller(0)
	frames := runtime.CallersFrames(s.callers[:])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasPrefix(frame.Function, "sync.(*Once).") { // Finalize's
			continue
		}
		name, ours := strings.CutPrefix(frame.Function, thisPackage)
		// A closure bears the name of the function into which its own has been inlined, so its file has to tell.
		if !ours && (filepath.Dir(frame.File) != filepath.Dir(thisFile) || strings.HasSuffix(frame.File, "_test.go")) {
			c.Line = fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line)
			break
		}
		name = strings.ReplaceAll(name, "[...]", "")
		if name = name[strings.LastIndexByte(name, '.')+1:]; name != strings.ToLower(name[:1])+name[1:] {
			c.Name = name
		}
	}
	if strings.HasPrefix(c.Line, "asm_") || c.Line == "" || c.Name == "" || strings.HasPrefix(c.Line, "runtime.go") {
		c.Name, c.Line = "Finalize", "the end of the rank's function"
	}
	if op := s.about; op != nil {
		c.WaitsFor, c.Detail = e.awaited(op)
		c.Irrevocable = op.serial == 0 && op.comm != nil
		if plan, is := op.task.(*schedule); is {
			c.Collective, c.Context, c.Sequence = agreement(plan.header.check).String(), plan.header.context, uint32(plan.header.tag)
		}
	}
	if err := e.unheardError(); err != nil {
		c.Detail += fmt.Sprintf(" (%v)", err)
	}
	return c
}

func (e *engine) awaited(op *operation) (ranks []int, what string) {
	if op.task != nil {
		return op.task.awaited()
	}
	if op.peer != nil {
		ranks = []int{op.peer.rank}
	}
	tag := "any tag"
	if op.header.tag != AnyTag {
		tag = fmt.Sprint("tag ", op.header.tag)
	}
	if op.mode == receiving {
		if op.peer == nil { // which is also what rank-1 comes to at rank 0
			tag += fmt.Sprintf(" from AnySource (%d)", AnySource)
		}
		return ranks, "a message with " + tag + e.nearMiss(op)
	}
	why := fmt.Sprintf("it is over the eager limit of %d B", op.peer.eagerLimit)
	switch size := len(op.data); {
	case op.peer.state != connected:
		return ranks, "a connection"
	case op.mode == synchronous:
		why = "it is synchronous"
	case op.peer.eagerLimit == Off:
		why = "eager sends are off"
	case size <= op.peer.eagerLimit:
		why = fmt.Sprintf("%d KiB of earlier messages have not been received", eagerBudget>>10)
	}
	return ranks, fmt.Sprintf("a receive for its %d B with %s, since %s", len(op.data), tag, why)
}

// nearMiss tells of a message that a receive may have been meant for.
func (e *engine) nearMiss(op *operation) string {
	for l := e.unexpected.head; l != nil; l = l.next {
		switch m := l.item; {
		case m.header.check != 0:
		case m.header.context == op.header.context:
			return fmt.Sprintf("; one from rank %d with tag %d has come, and does not match", m.peer.rank, m.header.tag)
		case m.peer == op.peer:
			return fmt.Sprintf("; one from rank %d with tag %d has come on another communicator", m.peer.rank, m.header.tag)
		}
	}
	return ""
}

// pending lists the rank's calls, for a person who wonders why it is slow.
func (e *engine) pending() string {
	var lines []string
	// A call that polls goes to sleep within a moment.
	for try := 0; lines == nil && try < 20; try++ {
		time.Sleep(time.Millisecond)
		for _, c := range e.status().Calls {
			lines = append(lines, fmt.Sprintf("mpi: rank %d on %s %v", e.rank, e.host, &c))
		}
	}
	e.lock()
	defer e.unlock()
	var receives, sends, messages int
	count := func(q *queue[operation]) {
		for l := q.head; l != nil; l = l.next {
			receives++
		}
	}
	count(&e.anyPosts)
	for _, p := range e.peers {
		if p != nil {
			count(&p.posts)
		}
	}
	for l := e.unexpected.head; l != nil; l = l.next {
		messages++
	}
	for _, op := range e.meetings {
		if op != nil && op.mode != receiving {
			sends++
		}
	}
	state := "has"
	if lines == nil {
		state = "is not blocked in a call, and has"
	}
	return strings.Join(append(lines, fmt.Sprintf("mpi: rank %d on %s %s %d receives posted, %d sends that wait, and %d unexpected messages\n",
		e.rank, e.host, state, receives, sends, messages)), "\n")
}
