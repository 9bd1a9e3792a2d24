// Package child is what "hcad exec" and hcarun share in running other programs: finding
// them, passing signals on, and giving their exit status as a shell would.
package child

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/sys"
)

// SharedDaemon is the first argument of a daemon that ranks share. It may outlive the job that started it.
const SharedDaemon = "hcad-shared"

// Find returns the path of a program, following the user's PATH as a shell would.
func Find(name string) (string, error) {
	path, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrDot) {
		err = nil
	}
	return path, err
}

// StartStatus is the status for a program that could not be started.
func StartStatus(err error) cli.ExitCode {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// SignalStatus is the status of a program that a signal ended.
func SignalStatus(s syscall.Signal) cli.ExitCode { return 128 + cli.ExitCode(s) }

// Status is the status of a program that has ended.
func Status(status syscall.WaitStatus) cli.ExitCode {
	if status.Signaled() {
		return SignalStatus(status.Signal())
	}
	return cli.ExitCode(status.ExitStatus())
}

// CatchSignals returns the signals that are a child's to handle, in place of this process.
func CatchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, len(passedOn))
	for _, s := range passedOn {
		if !signal.Ignored(s) { // under nohup, say: the child should inherit that
			signal.Notify(signals, s)
			sys.WatchSender(s.(syscall.Signal))
		}
	}
	return signals
}
