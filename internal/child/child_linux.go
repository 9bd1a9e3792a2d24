package child

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/sys"
)

// The signal for a parent's death belongs to threads: it comes when the one that forked
// ends, and is forgotten when another than the first calls exec. So main stays on the first.
func init() { runtime.LockOSThread() }

var passedOn = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}

// SentByTerminal reports whether the child has had s already. A terminal sends
// Ctrl-C and Ctrl-\ to its whole foreground group, and many programs take a second
// one as an order to quit without cleaning up.
func SentByTerminal(s os.Signal, child int) bool {
	if s != unix.SIGINT && s != unix.SIGQUIT || !sys.SentByKernel(s.(unix.Signal)) {
		return false
	}
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(tty) }()
	foreground, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
	if err != nil {
		return false
	}
	group, err := unix.Getpgid(child)
	return err == nil && group == int(foreground) && group == unix.Getpgrp()
}
