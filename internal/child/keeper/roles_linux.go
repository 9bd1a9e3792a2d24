package keeper

import (
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/scratch"
	"github.com/softhca/softhca/internal/sys"
)

// The first arguments that give this program another role. They avoid "hcad", so that killing by that name spares the keeper.
const (
	keeperName  = "softhca-keeper"
	starterName = "softhca-starter"
)

// report goes from the keeper to "hcad exec", when the starter has started and when the command has ended.
type report struct {
	PID     int
	Failure string // why there is no starter
	Status  syscall.WaitStatus
	Alone   bool // no descendant is left
}

// launch goes from "hcad exec" to the starter.
type launch struct{ Args, Env []string }

// PlayRole does not return if this process was started as a keeper or a starter.
func PlayRole() {
	switch {
	case len(os.Args) == 5 && os.Args[0] == keeperName:
		keep(number(os.Args[1]), os.Args[2], inherited(os.Args[3]), os.Args[4])
		os.Exit(0)
	case len(os.Args) == 2 && os.Args[0] == starterName:
		var l launch
		if gob.NewDecoder(inherited(os.Args[1])).Decode(&l) != nil {
			os.Exit(1) // the daemon did not start
		}
		os.Exit(int(Become(l.Args, l.Env)))
	}
}

// Become replaces this process with a command. If it cannot, it says why, and returns the status that a shell would.
func Become(args, env []string) cli.ExitCode {
	path, err := child.Find(args[0])
	if err == nil {
		err = &exec.Error{Name: args[0], Err: syscall.Exec(path, args, env)}
	}
	fmt.Fprintln(os.Stderr, "hcad:", err)
	return child.StartStatus(err)
}

func number(argument string) int {
	n, _ := strconv.Atoi(argument) // this program wrote it
	return n
}

// inherited takes over the descriptor that an argument names, which no further program inherits.
func inherited(argument string) *os.File {
	fd := number(argument)
	unix.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "link")
}

// again starts this program in a role. The child inherits all that this process did.
func again(attr *syscall.SysProcAttr, args ...string) (pid int, err error) {
	self, err := os.Executable()
	if err == nil {
		pid, err = syscall.ForkExec(self, args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: attr})
	}
	if err != nil {
		return 0, fmt.Errorf("cannot start this program again, as %s: %w", args[0], sys.NameLimit(os.NewSyscallError("fork", err)))
	}
	return pid, nil
}

// adoptOrphans fails only under qemu-user, where descendants are in sight for as long as their parents live.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// rename sets the name that ps and killall go by.
func rename(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }

// keep is the keeper's main. It returns only if "hcad exec" has died, which otherwise kills it.
// Its orders, on link, are the signals to pass on.
func keep(parent int, socket string, link *os.File, launchFD string) {
	reports := gob.NewEncoder(link)
	signals, childEnds := child.CatchSignals(), make(chan os.Signal, 1)
	signal.Notify(childEnds, unix.SIGCHLD)
	rename(keeperName)
	adoptOrphans()
	command, err := again(&syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}, starterName, launchFD) // in case both cleaners are killed
	_ = inherited(launchFD).Close()
	if err != nil {
		_ = reports.Encode(report{Failure: err.Error()})
		return
	}
	_, _ = unix.Setsid()                     // fails only for a group's leader, which a new child is not
	_ = reports.Encode(report{PID: command}) // if a report fails, the orders end too

	passOn := func(s syscall.Signal) {
		if command != 0 {
			_ = unix.Kill(command, s) // until it is reaped, its pid is its own
		}
	}
	reap := func() bool {
		var last *report
		others := child.Reap(func(pid int, status syscall.WaitStatus) {
			if pid == command {
				command, last = 0, &report{Status: status}
			}
		})
		if last != nil {
			last.Alone = !others
			_ = reports.Encode(last)
		}
		return others
	}
	for orders := receive[syscall.Signal](link); orders != nil; {
		select {
		case <-childEnds:
			reap()
		case s := <-signals: // meant for "hcad exec", by one who takes that for the command's parent
			passOn(s.(syscall.Signal))
		case s, alive := <-orders:
			if alive {
				passOn(s)
			} else {
				orders = nil
			}
		}
	}

	awaitDeath(parent)
	ctl.RemoveAbandoned(socket)
	scratch.Sweep(os.TempDir())
	endAll(func() []child.Process {
		if !reap() {
			return nil
		}
		return child.Survey().Below(os.Getpid(), child.Process.IsSharedDaemon)
	})
}

func endAll(left child.Leftovers) {
	if len(left.Await()) > 0 {
		left.End()
		scratch.Sweep(os.TempDir()) // they may have had daemons of their own
	}
}

// receive returns a channel that closes when the sender has closed its end, or died.
func receive[T any](from *os.File) <-chan T {
	messages := make(chan T)
	go func() {
		defer close(messages)
		for decoder := gob.NewDecoder(from); ; {
			var message T
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}

// awaitDeath follows the closing of one of the parent's descriptors, and returns when its locks and sockets have gone too.
func awaitDeath(parent int) {
	for os.Getppid() == parent {
		time.Sleep(time.Millisecond)
	}
}
