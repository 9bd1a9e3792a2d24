package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/child"
)

// process is what /proc says of one.
type process struct {
	pid, parent int
	// exiting is set from the start of its exit, before any other process can notice that.
	exiting bool
	caught  uint64 // a bit for each signal that it handles
}

// inspect reports false if the process has gone.
func inspect(pid int) (process, bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return parseStat(pid, stat)
}

func parseStat(pid int, stat []byte) (process, bool) {
	// These count from the field after the name, which may hold anything.
	const parentField, flagsField, caughtField = 1, 6, 31
	const exitingFlag = 0x4 // the kernel's PF_EXITING
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= caughtField {
		return process{}, false
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field], 10, 64)
		return n
	}
	return process{pid, int(number(parentField)), number(flagsField)&exitingFlag != 0, number(caughtField)}, true
}

func (p process) handles(s syscall.Signal) bool { return p.caught>>(s-1)&1 != 0 }

// isSharedDaemon reports whether p may serve other jobs too. It ends by itself.
func (p process) isSharedDaemon() bool {
	arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.pid))
	return bytes.HasPrefix(arguments, []byte(child.SharedDaemon+"\x00"))
}

// family is the machine's processes, by their parent.
type family map[int][]process

func survey() family {
	f := family{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, found := inspect(pid); found {
				f[p.parent] = append(f[p.parent], p)
			}
		}
	}
	return f
}

// below returns the descendants of pid, without any that skip picks and those below them.
func (f family) below(pid int, skip func(process) bool) (found []process) {
	seen := map[int]bool{pid: true} // a pid that is reused during a survey could make a circle
	for next := []int{pid}; len(next) > 0; next = next[1:] {
		for _, p := range f[next[0]] {
			if !seen[p.pid] && (skip == nil || !skip(p)) {
				seen[p.pid], found, next = true, append(found, p), append(next, p.pid)
			}
		}
	}
	return found
}

// handlers returns the nearest processes, from pid down, that handle s.
func (f family) handlers(pid int, s syscall.Signal) (found []process) {
	take := func(p process) bool {
		if p.handles(s) {
			found = append(found, p)
		}
		return p.handles(s)
	}
	if p, _ := inspect(pid); !take(p) {
		f.below(pid, take)
	}
	return found
}

func signalAll(processes []process, s syscall.Signal) {
	for _, p := range processes {
		_ = unix.Kill(p.pid, s) // it may just have ended
	}
}

// reap collects the children that have ended, and reports whether any are left.
func reap(ended func(pid int, status syscall.WaitStatus)) bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return err == nil
		}
		ended(pid, status)
	}
}
