package child

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Process is what /proc says of one.
type Process struct {
	PID, Parent int
	// Exiting is set from the start of its exit, before any other process can notice that.
	Exiting bool
	// Zombie is set once all of its threads have ended.
	Zombie bool
	caught uint64 // a bit for each signal that it handles
}

// Inspect reports false if the process has gone.
func Inspect(pid int) (Process, bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return parseStat(pid, stat)
}

func parseStat(pid int, stat []byte) (Process, bool) {
	// These count from the field after the name, which may hold anything.
	const stateField, parentField, flagsField, threadsField, caughtField = 0, 1, 6, 17, 31
	const exitingFlag = 0x4 // the kernel's PF_EXITING
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= caughtField {
		return Process{}, false
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field], 10, 64)
		return n
	}
	return Process{
		PID: pid, Parent: int(number(parentField)), Exiting: number(flagsField)&exitingFlag != 0,
		Zombie: fields[stateField] == "Z" && number(threadsField) <= 1, caught: number(caughtField),
	}, true
}

func (p Process) handles(s syscall.Signal) bool { return p.caught>>(s-1)&1 != 0 }

// read returns one of p's files in /proc, or nothing if p has gone.
func (p Process) read(name string) []byte {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID, name))
	return text
}

// IsSharedDaemon reports whether p may serve other jobs too. It ends by itself.
func (p Process) IsSharedDaemon() bool {
	return bytes.HasPrefix(p.read("cmdline"), []byte(SharedDaemon+"\x00"))
}

// StartedWith reports whether setting, as NAME=value, was in p's environment at its last exec.
func (p Process) StartedWith(setting string) bool {
	return slices.Contains(strings.Split(string(p.read("environ")), "\x00"), setting)
}

func (p Process) String() string {
	return fmt.Sprintf("%q (pid %d)", bytes.TrimSpace(p.read("comm")), p.PID)
}

// Family is the machine's processes, by their parent.
type Family map[int][]Process

// Survey reads /proc.
func Survey() Family {
	f := Family{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, found := Inspect(pid); found {
				f[p.Parent] = append(f[p.Parent], p)
			}
		}
	}
	return f
}

// Below returns the descendants of pid, without any that skip picks and those below them.
func (f Family) Below(pid int, skip func(Process) bool) (found []Process) {
	seen := map[int]bool{pid: true} // a pid that is reused during a survey could make a circle
	for next := []int{pid}; len(next) > 0; next = next[1:] {
		for _, p := range f[next[0]] {
			if !seen[p.PID] && (skip == nil || !skip(p)) {
				seen[p.PID], found, next = true, append(found, p), append(next, p.PID)
			}
		}
	}
	return found
}

// Handlers returns the nearest processes, from pid down, that handle s.
func (f Family) Handlers(pid int, s syscall.Signal) (found []Process) {
	take := func(p Process) bool {
		if p.handles(s) {
			found = append(found, p)
		}
		return p.handles(s)
	}
	if p, _ := Inspect(pid); !take(p) {
		f.Below(pid, take)
	}
	return found
}

// SignalAll sends s to each process.
func SignalAll(processes []Process, s syscall.Signal) {
	for _, p := range processes {
		_ = unix.Kill(p.PID, s) // it may just have ended
	}
}

// Reap collects the children that have ended, and reports whether any are left.
func Reap(ended func(pid int, status syscall.WaitStatus)) bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return err == nil
		}
		ended(pid, status)
	}
}
