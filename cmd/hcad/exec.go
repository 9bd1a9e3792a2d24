package main

import (
	"errors"
	"log/slog"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/child/keeper"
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
queue pair failed. Processes that the command leaves running are ended, also if
hcad itself is killed.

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
	// From before any file exists, so that no signal can leave one behind.
	signals := child.CatchSignals()
	command, err := keeper.Prepare(opts.socket)
	if err != nil {
		return err
	}
	defer command.Close()
	log := cli.NewLog(os.Stderr, opts.level)
	host, err := startFor(args[0], opts, at, log.Logger)
	if err != nil {
		command.Linger()
		return err
	}
	status, err := command.Run(args, os.Environ(), signals)
	command.Linger()
	// The verdict comes first, since a process that is ended cannot close its objects.
	if opts.emulation.Strict {
		if verdict := log.Verdict(host.Daemon, status == 0); verdict != nil {
			status, err = 1, verdict
		}
	}
	// The command's status stands, whatever else went wrong.
	for _, err := range []error{err, command.EndLeftovers(), host.Close()} {
		if err != nil {
			cmd.PrintErrf("%s: %v\n", cmd.Root().Name(), err)
		}
	}
	return status
}

// startFor starts the daemon, and sets the environment for a program that is to use it.
func startFor(program string, opts *options, at *placement, log *slog.Logger) (*daemon, error) {
	if err := offerLibraries(program); err != nil {
		return nil, err
	}
	host, err := opts.startForCommand(opts.socket, log)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(at.apply(opts, host.Socket()), os.Setenv(ctl.SocketVariable, host.Socket())); err != nil {
		return nil, errors.Join(err, host.Close())
	}
	return host, nil
}
