package main

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
)

func execCommand() *cobra.Command {
	opts := options{level: logLevel{slog.LevelWarn}}
	var at placement
	cmd := &cobra.Command{
		Use:   "exec [flags] -- CMD [ARG...]",
		Short: "Run a command on a private daemon",
		Long: `Run a command on a daemon of its own, which it finds through $HCAD_SOCKET and
which stops when the command ends. Only warnings are logged; they say why a
queue pair failed.

Programs that use libibverbs or librdmacm get hcad's; see "hcad env --help".

Signals are passed on to the command. The exit status is the command's: 128+n
if signal n ended it, 127 if it was not found, and 126 if it could not be run.
With --strict it is 1 if the command succeeded and there were findings.

Under an MPI launcher, which sets $PMI_RANK or $PMI_FD, the ranks of a machine
share one daemon, which stops when the last of them ends. With --fabric they go
on its hosts in turn, unless --machinefile, --host or $HCAD_HOST says where.`,
		Example: "  hcad exec -- go test ./...\n  hcad exec -- ibv_devinfo\n  hcad exec --direct=false -- ./server --port 7471\n" +
			"  mpiexec -f hosts hcad exec --listen 10.0.0.0/24 -- ./stencil",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cli.Usage("exec needs a command to run")
			}
			if dash := slices.Index(args, "--"); dash > 0 && cmd.ArgsLenAtDash() < 0 {
				return cli.Usage("%q stands before \"--\", where only flags may; join a switch to its value, as in --direct=false, or put \"--\" before the command", args[0])
			}
			if err := offerLibraries(args[0]); err != nil {
				return err
			}
			if shared, err := executeShared(&opts, &at, args); shared {
				return err
			}
			return execute(cmd, &opts, &at, args)
		},
	}
	opts.define(cmd, "listen at this `path` (default: a new private one)")
	at.define(cmd)
	cmd.Flags().SetInterspersed(false) // what follows CMD is CMD's
	return cmd
}

func execute(cmd *cobra.Command, opts *options, at *placement, args []string) error {
	// From before the socket exists, so that no signal can leave it behind.
	signals := child.CatchSignals()
	host, err := opts.startForCommand(opts.socket, opts.logger())
	if err != nil {
		return err
	}
	if err := at.apply(opts, host.Socket()); err != nil {
		return errors.Join(err, host.Close())
	}
	status, err := runChild(args, host.Socket(), signals)
	if status == 0 && opts.emulation.Strict {
		if err = cli.Verdict(host.Daemon); err != nil {
			status = 1
		}
	}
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
	command := exec.Command(args[0], args[1:]...)
	if errors.Is(command.Err, exec.ErrDot) {
		command.Err = nil // the user's PATH is followed as a shell would
	}
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Env = append(os.Environ(), ctl.SocketVariable+"="+socket)
	if err := command.Start(); err != nil {
		return child.StartStatus(err), err
	}

	done := make(chan error, 1)
	go func() { done <- command.Wait() }()
	for {
		select {
		case s := <-signals:
			if !child.SentByTerminal(s, command.Process.Pid) {
				_ = command.Process.Signal(s) // fails only if it has just ended
			}
		case err := <-done:
			if command.ProcessState == nil {
				return 1, err
			}
			return child.Status(command.ProcessState.Sys().(syscall.WaitStatus)), nil
		}
	}
}
