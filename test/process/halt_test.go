//go:build linux

package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func init() { roles["tracer"] = trace }

// A halt keeps a process from running, and returns what lets it go on.
type halt func(p *process) (resume func())

func bySIGSTOP(p *process) func() { return bySignal(p, syscall.SIGSTOP) }

// bySIGTSTP is for a process that was started with Setpgid, as a shell's job is.
func bySIGTSTP(p *process) func() { return bySignal(p, syscall.SIGTSTP) }

func bySignal(p *process, s syscall.Signal) func() {
	p.signal(s)
	p.awaitStop()
	// A parent, such as a shell, must see nothing of the fence.
	return func() {
		var info unix.Siginfo
		check(p.t, unix.Waitid(unix.P_PID, p.pid, &info, unix.WCONTINUED|unix.WNOHANG, nil))
		if info.Signo != 0 || !p.allThreadsIn("T") {
			p.t.Error("the poster did not stay stopped")
		}
		p.signal(syscall.SIGCONT)
	}
}

// byTracer stops every thread. With "at a call", it first waits for one to enter process_vm_readv
// or process_vm_writev, which the kernel then executes ahead of any signal.
func byTracer(where string) halt {
	return func(p *process) func() {
		cmd := asRole("tracer")
		cmd.Args = append(cmd.Args, strconv.Itoa(p.pid), where)
		tracer := start(p.t, cmd)
		if answer := tracer.line(&tracer.stdout); answer != "held" {
			p.t.Skip("cannot trace:", answer)
		}
		return func() {
			check(p.t, tracer.stdin.Close())
			tracer.wantExit(0)
		}
	}
}

func trace(t failer) {
	runtime.LockOSThread()
	ptrace := func(request, tid int, addr, data uintptr) error {
		if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), addr, data, 0, 0); errno != 0 {
			return errno
		}
		return nil
	}
	threads, err := os.ReadDir("/proc/" + os.Args[1] + "/task")
	check(t, err)
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		if err := errors.Join(ptrace(unix.PTRACE_SEIZE, tid, 0, unix.PTRACE_O_TRACESYSGOOD), unix.PtraceInterrupt(tid)); err != nil {
			fmt.Println(err)
			return
		}
	}
	for stopped := 0; os.Args[2] == "at a call" || stopped < len(threads); stopped++ {
		var status unix.WaitStatus
		tid, err := unix.Wait4(-1, &status, unix.WALL, nil)
		check(t, err)
		if os.Args[2] != "at a call" {
			continue
		}
		call := new(struct { // struct ptrace_syscall_info
			op     uint8
			_      [23]byte
			number uint64
		})
		_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(tid), unsafe.Sizeof(*call), uintptr(unsafe.Pointer(call)), 0, 0)
		if call.op == unix.PTRACE_SYSCALL_INFO_ENTRY && (call.number == unix.SYS_PROCESS_VM_WRITEV || call.number == unix.SYS_PROCESS_VM_READV) {
			break
		}
		signal := 0
		if status.StopSignal() == unix.SIGURG {
			signal = int(unix.SIGURG)
		}
		check(t, unix.PtraceSyscall(tid, signal))
	}
	fmt.Println("held")
	_, _ = io.Copy(io.Discard, os.Stdin) // exiting detaches
}

// freezer is one version of the cgroup freezer.
type freezer struct {
	mounts                  []string
	controller              string // as in /proc/self/cgroup
	control, frozen, thawed string
	report, reportsFrozen   string
}

var (
	freezer1 = freezer{[]string{"/sys/fs/cgroup/freezer"}, ":freezer:", "freezer.state", "FROZEN", "THAWED", "freezer.state", "FROZEN"}
	freezer2 = freezer{[]string{"/sys/fs/cgroup/unified", "/sys/fs/cgroup"}, "0::", "cgroup.freeze", "1", "0", "cgroup.events", "frozen 1"}
)

// halt puts the process in a group of its own, below the test's, for as long as it is frozen.
func (f freezer) halt(p *process) func() {
	groups, err := os.ReadFile("/proc/self/cgroup")
	check(p.t, err)
	_, rest, _ := strings.Cut(string(groups), f.controller)
	own, _, _ := strings.Cut(rest, "\n")
	write := func(dir, file, text string) error { return os.WriteFile(filepath.Join(dir, file), []byte(text), 0) }
	for _, mount := range f.mounts {
		parent := filepath.Join(mount, own)
		dir := filepath.Join(parent, fmt.Sprint("softhca-test-", p.pid))
		if _, err := os.Stat(filepath.Join(parent, "cgroup.procs")); err != nil || os.Mkdir(dir, 0o755) != nil {
			continue
		}
		// Later calls find nothing left to undo.
		thaw := func() {
			_ = errors.Join(write(dir, f.control, f.thawed), write(parent, "cgroup.procs", strconv.Itoa(p.pid)), os.Remove(dir))
		}
		p.t.Cleanup(thaw)
		if write(dir, "cgroup.procs", strconv.Itoa(p.pid)) != nil || write(dir, f.control, f.frozen) != nil {
			break
		}
		eventually(p.t, "the freeze", func() bool {
			state, _ := os.ReadFile(filepath.Join(dir, f.report))
			return strings.Contains(string(state), f.reportsFrozen)
		})
		return thaw
	}
	p.t.Skip("this freezer is not available")
	return nil
}
