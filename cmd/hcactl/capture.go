package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/pcap"
	"github.com/softhca/softhca/internal/words"
)

func captureCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capture -w FILE",
		Short: "Write packets to a pcap file",
		Long: `Write packets to a pcap file, until SIGINT or SIGTERM, or until the daemon stops.
Traffic within the machine appears as the RoCEv2 packets that it stands for, and
keeps off the direct lane meanwhile. On a system-wide daemon you get only your own.`,
		Example: "  hcactl capture -w run.pcap\n  hcactl capture -w - | wireshark -k -i -",
		Args:    cobra.NoArgs,
	}
	path := cmd.Flags().StringP("write", "w", "", "write to this `file`, or with - to standard output")
	limit := cmd.Flags().Uint64P("count", "c", 0, "stop after this `number` of packets")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *path == "" || *path == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
			return cli.Usage("capture needs -w FILE, or -w - and a pipe")
		}
		return capture(cmd, *socket, *path, *limit)
	}
	return cmd
}

func capture(cmd *cobra.Command, socket, path string, limit uint64) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	from, err := ctl.StartCapture(ctx, socket)
	if err != nil {
		return err
	}
	defer from.Close()
	file := os.Stdout
	if path != "-" {
		if file, err = pcap.Create(path); err != nil {
			return err
		}
	}
	context.AfterFunc(ctx, func() {
		stop() // a second signal ends the process at once
		from.Stop()
	})
	cmd.PrintErrln("capturing")
	packets, err := pcap.Write(file, from, limit)
	if cmd.PrintErrf("%s captured\n", words.Counted(packets, "packet")); from.Missed > 0 {
		cmd.PrintErrf("%d more were missed, because the file was written too slowly\n", from.Missed)
	}
	return errors.Join(err, file.Close())
}
