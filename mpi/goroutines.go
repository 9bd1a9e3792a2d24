package mpi

import (
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// jobLabel marks the goroutines of a Run, and those that they start.
const jobLabel = "mpi_job"

// nameOf returns what stacks call a function. Names are taken from the functions themselves, so that a rename cannot change a verdict.
func nameOf(function any) string {
	return runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
}

// goroutine is one or more of the process's that have the same stack and labels.
type goroutine struct {
	frames []runtime.Frame // innermost first, without the runtime's own
	labels string
}

func allGoroutines() (all []goroutine) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder takes all
	for line := range strings.Lines(profile.String()) {
		if labels, is := strings.CutPrefix(line, "# labels: "); is && len(all) > 0 {
			all[len(all)-1].labels = labels
		} else if _, addresses, is := strings.Cut(line, " @ "); is && line[0] != '#' {
			all = append(all, goroutine{frames: framesAt(addresses)})
		}
	}
	return all
}

func framesAt(addresses string) (frames []runtime.Frame) {
	var callers []uintptr
	for text := range strings.FieldsSeq(addresses) {
		address, _ := strconv.ParseUint(text, 0, 64) // 0 gives a frame with no name, which is nobody's
		callers = append(callers, uintptr(address))
	}
	for each, more := runtime.CallersFrames(callers), true; more; {
		var frame runtime.Frame
		frame, more = each.Next()
		// WaitGroup.Go only wraps the function that it is given.
		if !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, nameOf((*sync.WaitGroup).Go)+".") {
			frames = append(frames, frame)
		}
	}
	return frames
}

func (g *goroutine) calls(function any) bool {
	name := nameOf(function)
	return slices.ContainsFunc(g.frames, func(f runtime.Frame) bool { return f.Function == name })
}

// mayCall reports whether g might yet call this package without being woken by it.
func (g *goroutine) mayCall() bool {
	if len(g.frames) == 0 { // it is the runtime's
		return false
	}
	// One that joins other goroutines goes on only after those, which are judged themselves.
	if g.calls((*alarm).Wait) || g.calls((*engine).awaitLock) || g.calls((*sync.WaitGroup).Wait) || g.frames[0].Function == "testing.(*T).Run" {
		return false
	}
	entry := g.frames[len(g.frames)-1]
	ours := strings.HasPrefix(entry.Function, thisModule) && !strings.HasSuffix(entry.File, "_test.go") && !g.calls((*team).play)
	return !ours && !strings.HasPrefix(entry.Function, "os/signal.")
}

// place returns the innermost line of g that is not in the standard library, whose import paths begin with no domain.
func (g *goroutine) place() string {
	i := slices.IndexFunc(g.frames, func(f runtime.Frame) bool {
		first, _, nested := strings.Cut(f.Function, "/")
		return strings.HasPrefix(f.Function, "main.") || nested && strings.Contains(first, ".")
	})
	if i < 0 {
		i = len(g.frames) - 1
	}
	return fmt.Sprintf("%s:%d", filepath.Base(g.frames[i].File), g.frames[i].Line)
}

// possibleSender returns where a goroutine of the program is that might yet send, or "". With a label, only those of that Run count.
func possibleSender(label string) string {
	all := allGoroutines()
	anyRun, thisRun := strconv.Quote(jobLabel)+":", strconv.Quote(jobLabel)+":"+strconv.Quote(label)
	// pprof.Do takes the label off a rank, and so off the goroutines that the rank starts.
	labelsHold := label != "" && !slices.ContainsFunc(all, func(g goroutine) bool {
		return g.calls((*alarm).Wait) && g.calls((*team).play) && !strings.Contains(g.labels, anyRun)
	})
	for _, g := range all {
		ofAnotherRun := label != "" && strings.Contains(g.labels, anyRun) && !strings.Contains(g.labels, thisRun)
		outside := labelsHold && g.labels == ""
		if !ofAnotherRun && !outside && g.mayCall() {
			return g.place()
		}
	}
	return ""
}
