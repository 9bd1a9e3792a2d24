// Hcad is the daemon that emulates InfiniBand adapters. It needs no root and no
// configuration.
//
//	hcad                          serve until SIGINT or SIGTERM
//	hcad --listen ADDR            the same, as a RoCEv2 device that other machines reach
//	hcad --system                 the same, for every user
//	hcad exec -- CMD [ARG...]     run a command on a private daemon
//	hcad env                      print the settings by which C programs use hcad
package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/steer"
	"github.com/softhca/softhca/internal/udp"
)

func main() {
	// A log that nobody reads any more must not take the adapter from its clients.
	// Unlike signal.Ignore, this is not inherited by the command of "hcad exec".
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	playRole()
	udp.Steer = steer.Attach

	opts := options{level: logLevel{slog.LevelInfo}}
	root := &cobra.Command{
		Use:   "hcad",
		Short: "Emulate InfiniBand adapters",
		Long: `hcad emulates InfiniBand adapters for the programs of one user. It needs no
root and no configuration: there is one device, hca0, with one active port.

It logs to standard error, and runs until SIGINT or SIGTERM. Programs find it
at $HCAD_SOCKET, or else at this user's default socket.

With --listen the port speaks RoCEv2, to other daemons, to Soft-RoCE and to
adapters. That has no authentication: use it on a network that you trust.

With --system it serves every user, and keeps them apart. It should then run as
a user of its own, with its socket in a directory that root gave to that user.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.system && opts.direct && cmd.Flags().Changed("direct") {
				return cli.Usage("--system has no direct lane, which would let users map each other's memory; leave --direct out")
			}
			return serve(cmd.Context(), &opts)
		},
	}
	opts.define(root, "listen at this `path` (default: $HCAD_SOCKET, else "+ctl.DefaultSocket()+")")
	root.Flags().BoolVar(&opts.system, "system", false, "serve every user, by default at "+ctl.SystemSocket)
	root.AddCommand(execCommand(), envCommand())
	cli.Main(root)
}

func serve(ctx context.Context, opts *options) error {
	// From before the socket exists, so that no signal can leave it behind.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()

	log := opts.logger()
	host, err := opts.start(opts.publicSocket(), log)
	if err != nil {
		return err
	}
	log.Info("ready", "socket", host.Socket())

	<-ctx.Done()
	stop() // a second signal ends the process at once
	log.Info("stopping", "why", context.Cause(ctx))
	return host.Close()
}
