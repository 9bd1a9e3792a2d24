package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/scratch"
)

// hcarun is two processes, so that either can clean up when the other is killed:
//
//	front ── orders ──▶ keeper ──▶ ranks ──▶ whatever they start
//
// The front is the one that the user started, and only passes signals on. The keeper runs
// the job. The ranks stay in the front's process group, so that a terminal treats them as
// any pipeline. The keeper leaves it, so that it survives the killing of that group.

// keeperVariable makes a process the keeper, and names the descriptor of its orders.
const keeperVariable = "HCARUN_KEEPER_FD"

// order is a signal that the front has received.
type order byte

// delivered marks a signal that the ranks have had from the terminal.
const delivered order = 0x80

func run(opts options, program []string) error {
	signals := child.CatchSignals()
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a closed output is an error to handle
	// Orphans come to us, so no descendant can get out of sight.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot adopt the processes that ranks leave behind: %w", err)
	}
	fd, err := strconv.Atoi(os.Getenv(keeperVariable))
	if err != nil {
		return front(signals)
	}
	// The keeper drops its own signals: what is sent to every hcarun must count once.
	unix.CloseOnExec(fd)
	return keep(opts, program, readOrders(os.NewFile(uintptr(fd), "orders")))
}

// readOrders returns a channel that closes when the front has died.
func readOrders(from io.Reader) <-chan order {
	orders := make(chan order)
	go func() {
		defer close(orders)
		for b := make([]byte, 1); ; orders <- order(b[0]) {
			if _, err := from.Read(b); err != nil {
				return
			}
		}
	}()
	return orders
}

func front(signals <-chan os.Signal) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	theirs, orders, err := os.Pipe()
	if err != nil {
		return err
	}
	defer orders.Close()
	strangers := child.Survey().Below(os.Getpid(), nil) // of a shell that has become this process
	files, numbers := descriptors([3]*os.File{os.Stdin, os.Stdout, os.Stderr}, theirs)
	keeper, err := syscall.ForkExec(self, os.Args, &syscall.ProcAttr{
		Files: files, Env: environment(map[string]any{keeperVariable: numbers[0]}),
	})
	if _ = theirs.Close(); err != nil {
		return fmt.Errorf("cannot start %s again, to keep the job: %w", self, os.NewSyscallError("fork", err))
	}

	ended := make(chan syscall.WaitStatus)
	go func() {
		var status syscall.WaitStatus
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = syscall.Wait4(keeper, &status, 0, nil)
		}
		ended <- status
	}()
	for {
		select {
		case s := <-signals:
			o := order(s.(syscall.Signal))
			if child.SentByTerminal(s, os.Getpid()) {
				o |= delivered
			}
			_, _ = orders.Write([]byte{byte(o)}) // fails only if the keeper has just ended
		case status := <-ended:
			const crashed = 2 // the status of Go's runtime, and of some jobs
			if status.Signaled() || status.ExitStatus() == crashed {
				killAllBut(strangers)
				scratch.Sweep(os.TempDir())
			}
			if status.Signaled() {
				fmt.Fprintf(os.Stderr, "hcarun: the process that kept the job (pid %d) %s\n", keeper, describeEnd(status))
			}
			return child.Status(status)
		}
	}
}

func killAllBut(strangers []child.Process) {
	isStranger := func(p child.Process) bool {
		return p.IsSharedDaemon() || slices.ContainsFunc(strangers, func(s child.Process) bool { return s.PID == p.PID })
	}
	for end := time.Now().Add(child.GiveUpAfter); time.Now().Before(end); time.Sleep(child.LookEvery) {
		child.Reap(func(int, syscall.WaitStatus) {})
		left := child.Survey().Below(os.Getpid(), isStranger)
		if child.SignalAll(left, unix.SIGKILL); len(left) == 0 {
			return
		}
	}
}
