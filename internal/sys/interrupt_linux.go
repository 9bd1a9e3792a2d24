package sys

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const leaseSignal = unix.SIGURG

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

func (in *Interruption) visit(tid int) (err error) {
	if _, signalled := in.threads[tid]; !signalled {
		err = os.NewSyscallError("tgkill", unix.Tgkill(in.pid, tid, leaseSignal))
	}
	var status []byte
	if err == nil {
		status, err = os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/status", in.pid, tid))
	}
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT) {
		in.threads[tid] = true
		return nil
	}
	if err != nil {
		return err
	}
	state := statusField(status, "State")
	if lacksSignal(status, "SigCgt") && state != "Z" && state != "X" {
		return errors.New("it has no handler for SIGURG")
	}
	switch state {
	case "T", "t", "S", "Z", "X": // version 2 of the freezer shows as S
		in.threads[tid] = true
	default:
		// It may be running, or be in the middle of a copy in the kernel.
		in.threads[tid] = lacksSignal(status, "SigPnd") || state == "D" && isFrozen(in.pid, tid)
	}
	return nil
}

func statusField(status []byte, name string) string {
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	word, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	return word
}

// lacksSignal reports whether a set of signals is shown, and leaseSignal is not in it.
func lacksSignal(status []byte, name string) bool {
	set, err := strconv.ParseUint(statusField(status, name), 16, 64)
	return err == nil && set&(1<<(leaseSignal-1)) == 0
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
