package sys

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// leaseSignals both run the handler, since a program may lose either. os/signal can take the
// handler from SIGURG and never touches SIGPROF, which Go in a C library does not catch.
var leaseSignals = [...]unix.Signal{unix.SIGURG, unix.SIGPROF}

// Interruption makes each thread of another process look at its leases before it does anything else.
type Interruption struct {
	pid     int
	threads map[int]bool // those that were signalled, and whether each is past doing harm
}

// Interrupt returns an Interruption, which its first Step begins.
func Interrupt(pid int) *Interruption { return &Interruption{pid, map[int]bool{}} }

// Step goes as far as it can without waiting, and reports whether no thread can execute another
// instruction of the program before the handler. An error says what stands in the way for now.
func (in *Interruption) Step() (done bool, err error) {
	// A thread that had no signal yet may have started another, so the list must come out the same twice.
	for range 3 {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", in.pid))
		if err != nil {
			return false, err
		}
		settled, waiting := true, false
		for _, entry := range entries {
			tid, _ := strconv.Atoi(entry.Name())
			if in.threads[tid] {
				continue
			}
			if err := in.visit(tid); err != nil {
				return false, err
			}
			settled, waiting = false, waiting || !in.threads[tid]
		}
		if settled || waiting {
			return settled, nil
		}
	}
	return false, nil
}

func (in *Interruption) visit(tid int) error {
	harmless, err := in.interrupt(tid)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT) {
		harmless, err = true, nil
	}
	if err == nil {
		in.threads[tid] = harmless
	}
	return err
}

// interrupt signals a thread, unless that has been done, and reports whether it is past doing harm.
func (in *Interruption) interrupt(tid int) (harmless bool, err error) {
	path := fmt.Sprintf("/proc/%d/task/%d/status", in.pid, tid)
	status, err := os.ReadFile(path)
	if err != nil {
		return false, err
	}
	if state := statusField(status, "State"); state == "Z" || state == "X" {
		return true, nil
	}
	caught := leaseSignalsIn(status, "SigCgt")
	if len(caught) == 0 {
		return false, errors.New("it has no handler for SIGURG or SIGPROF")
	}
	if _, signalled := in.threads[tid]; !signalled {
		for _, signal := range caught {
			// Go is down to one thread only inside execve, and the next program would die of SIGPROF.
			if signal == unix.SIGPROF && statusField(status, "Threads") == "1" {
				continue
			}
			if err := unix.Tgkill(in.pid, tid, signal); err != nil {
				return false, os.NewSyscallError("tgkill", err)
			}
		}
		if status, err = os.ReadFile(path); err != nil {
			return false, err
		}
	}
	switch state := statusField(status, "State"); state {
	case "T", "t", "S", "Z", "X": // version 2 of the freezer shows as S
		return true, nil
	default:
		// It may be running, or be in the middle of a copy in the kernel.
		pending := len(leaseSignalsIn(status, "SigPnd")) > 0
		return !pending || state == "D" && isFrozen(in.pid, tid), nil
	}
}

func statusField(status []byte, name string) string {
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	word, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	return word
}

// leaseSignalsIn returns those that are in a set of signals. Where the system does not
// show the set, that is SIGURG alone, which is harmless without a handler.
func leaseSignalsIn(status []byte, name string) (signals []unix.Signal) {
	set, err := strconv.ParseUint(statusField(status, name), 16, 64)
	if err != nil {
		return []unix.Signal{unix.SIGURG}
	}
	for _, signal := range leaseSignals {
		if set&(1<<(signal-1)) != 0 {
			signals = append(signals, signal)
		}
	}
	return signals
}

// isFrozen reports whether version 1 of the cgroup freezer holds a thread.
func isFrozen(pid, tid int) bool {
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/cgroup", pid, tid))
	_, rest, found := strings.Cut(string(groups), ":freezer:")
	if !found {
		return false
	}
	group, _, _ := strings.Cut(rest, "\n")
	state, _ := os.ReadFile("/sys/fs/cgroup/freezer" + group + "/freezer.state")
	return string(state) == "FROZEN\n"
}
