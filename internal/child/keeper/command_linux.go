package keeper

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/scratch"
)

// Command is a command under a keeper, as "hcad exec" sees it. It reaps all of this process's children.
type Command struct {
	keeper       int // 0 once it has been reaped
	keeperStatus syscall.WaitStatus
	pid          int // the starter's, and then the command's
	link, launch *os.File
	orders       *gob.Encoder
	reports      <-chan report
	childEnds    chan os.Signal
	strangers    []child.Process // of a shell that has become this process
	alone        bool            // the command has ended, and left no process
}

// Prepare starts the keeper. If this process dies, the keeper removes its scratch directories, and socket unless that is empty.
func Prepare(socket string) (*Command, error) {
	c := &Command{childEnds: make(chan os.Signal, 1)}
	signal.Notify(c.childEnds, unix.SIGCHLD)
	if c.reap() {
		c.strangers = child.Survey().Below(os.Getpid(), nil)
	}
	adoptOrphans()
	if err := c.startKeeper(socket); err != nil {
		return nil, err
	}
	c.orders, c.reports = gob.NewEncoder(c.link), receive[report](c.link)
	r, alive := <-c.reports
	if c.pid = r.PID; c.pid != 0 {
		return c, nil
	}
	c.awaitKeeper()
	if !alive {
		return nil, c.keeperLost()
	}
	return nil, errors.New(r.Failure)
}

func (c *Command) startKeeper(socket string) (err error) {
	args := []string{keeperName, strconv.Itoa(os.Getpid()), socket}
	for _, ours := range []**os.File{&c.link, &c.launch} {
		// The other end keeps its number, so that it takes the place of nothing that the command inherits.
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		if err != nil {
			return os.NewSyscallError("socketpair", err)
		}
		defer unix.Close(ends[1])
		unix.CloseOnExec(ends[0])
		*ours, args = os.NewFile(uintptr(ends[0]), "link"), append(args, strconv.Itoa(ends[1]))
	}
	c.keeper, err = again(nil, args...)
	return err
}

// reap reports whether any child is left.
func (c *Command) reap() bool {
	return child.Reap(func(pid int, status syscall.WaitStatus) {
		if pid == c.keeper {
			c.keeper, c.keeperStatus = 0, status
		}
	})
}

func (c *Command) awaitKeeper() {
	for c.reap(); c.keeper != 0; c.reap() {
		<-c.childEnds
	}
}

func (c *Command) keeperLost() error {
	return fmt.Errorf("the command's parent, %s, ended with status %d, and took the command with it", keeperName, int(child.Status(c.keeperStatus)))
}

// Run runs the command to its end, passing signals on. An error comes with a status too.
func (c *Command) Run(args, env []string, signals <-chan os.Signal) (cli.ExitCode, error) {
	select {
	case s := <-signals: // even one from the terminal may have come too early for the starter
		return child.SignalStatus(s.(syscall.Signal)), nil
	default:
	}
	// If a message cannot be sent, its receiver has died, which the reports tell.
	_ = gob.NewEncoder(c.launch).Encode(launch{args, env})
	_, _ = io.Copy(io.Discard, c.launch) // until the exec, so that no signal goes to the starter
	for {
		select {
		case <-c.childEnds:
			c.reap()
		case s := <-signals:
			if !child.SentByTerminal(s, c.pid) {
				_ = c.orders.Encode(s.(syscall.Signal))
			}
		case r, alive := <-c.reports:
			if alive {
				c.alone = r.Alone
				return child.Status(r.Status), nil
			}
			c.awaitKeeper()
			return max(child.Status(c.keeperStatus), 1), c.keeperLost()
		}
	}
}

func (c *Command) leftovers() []child.Process {
	for !c.alone && c.reap() {
		if c.keeper == 0 {
			return child.Survey().Below(os.Getpid(), func(p child.Process) bool {
				return p.IsSharedDaemon() || slices.ContainsFunc(c.strangers, func(s child.Process) bool { return s.PID == p.PID })
			})
		}
		family := child.Survey()
		// A keeper that is dying hands its children to this process.
		if keeper, found := child.Inspect(c.keeper); !found || !keeper.Exiting {
			return family.Below(c.keeper, child.Process.IsSharedDaemon)
		}
		c.awaitKeeper()
	}
	return nil
}

// Linger gives the processes that the command has left a moment to end by themselves.
func (c *Command) Linger() {
	_ = c.launch.Close() // ends a starter that was never used
	c.alone = len(child.Leftovers(c.leftovers).Await()) == 0
}

// EndLeftovers follows Linger, and ends those that remain. The error names them.
func (c *Command) EndLeftovers() error {
	left := c.leftovers()
	if len(left) == 0 {
		return nil
	}
	ended := describe(left)
	survivors := child.Leftovers(c.leftovers).End()
	scratch.Sweep(os.TempDir()) // they may have had daemons of their own
	if len(survivors) > 0 {
		return fmt.Errorf("cannot end what the command left running: %s", describe(survivors))
	}
	return fmt.Errorf("ended what the command left running, since its daemon stops: %s", ended)
}

func describe(processes []child.Process) string {
	const mostNamed = 3
	var names []string
	for _, p := range processes[:min(len(processes), mostNamed)] {
		names = append(names, p.String())
	}
	if len(processes) > mostNamed {
		names = append(names, fmt.Sprintf("and %d more", len(processes)-mostNamed))
	}
	return strings.Join(names, ", ")
}

// Close dismisses the keeper, once there is nothing left to clean up.
func (c *Command) Close() {
	if c.keeper != 0 {
		_ = unix.Kill(c.keeper, unix.SIGKILL) // until it is reaped, its pid is its own
		c.awaitKeeper()
	}
	_ = c.link.Close()
}
