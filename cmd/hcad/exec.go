package main

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
)

// The statuses that shells give.
const (
	cannotRun  cli.ExitCode = 126
	notFound   cli.ExitCode = 127
	signalBase cli.ExitCode = 128
)

func execCommand() *cobra.Command {
	opts := options{level: logLevel{slog.LevelWarn}}
	cmd := &cobra.Command{
		Use:   "exec [flags] -- CMD [ARG...]",
		Short: "Run a command on a private daemon",
		Long: `Run a command on a daemon of its own, which it finds through $HCAD_SOCKET and
which stops when the command ends. Only warnings are logged; they say why a
queue pair failed.

Signals are passed on to the command. The exit status is the command's: 128+n
if signal n ended it, 127 if it was not found, and 126 if it could not be run.`,
		Example: "  hcad exec -- go test ./...\n  hcad exec --direct=false -- ./server --port 7471",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cli.Usage("exec needs a command to run")
			}
			return execute(cmd, &opts, args)
		},
	}
	opts.define(cmd, "listen at this `path` (default: a new private one)")
	cmd.Flags().SetInterspersed(false) // what follows CMD is CMD's
	return cmd
}

func execute(cmd *cobra.Command, opts *options, args []string) error {
	// From before the socket exists, so that no signal can leave it behind.
	signals := make(chan os.Signal, len(passedOn))
	for _, s := range passedOn {
		if !signal.Ignored(s) { // under nohup, say: the command should inherit that
			signal.Notify(signals, s)
		}
	}
	host, err := opts.start(opts.socket, opts.logger())
	if err != nil {
		return err
	}
	status, err := runChild(args, host.Socket(), signals)
	// The command's status stands, whatever else went wrong.
	for _, err := range []error{err, host.Close()} {
		if err != nil {
			cmd.PrintErrf("%s: %v\n", cmd.Root().Name(), err)
		}
	}
	return status
}

// runChild runs a command to its end. The error says why it could not.
func runChild(args []string, socket string, signals <-chan os.Signal) (cli.ExitCode, error) {
	child := exec.Command(args[0], args[1:]...)
	if errors.Is(child.Err, exec.ErrDot) {
		child.Err = nil // the user's PATH is followed as a shell would
	}
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.Env = append(os.Environ(), ctl.SocketVariable+"="+socket)
	if err := child.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return notFound, err
	} else if err != nil {
		return cannotRun, err
	}

	done := make(chan error, 1)
	go func() { done <- child.Wait() }()
	for {
		select {
		case s := <-signals:
			if !sentByTerminal(s, child.Process.Pid) {
				_ = child.Process.Signal(s) // fails only if it has just ended
			}
		case err := <-done:
			if child.ProcessState == nil {
				return 1, err
			}
			return exitStatus(child.ProcessState), nil
		}
	}
}

func exitStatus(state *os.ProcessState) cli.ExitCode {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return signalBase + cli.ExitCode(status.Signal())
	}
	return cli.ExitCode(state.ExitCode())
}
