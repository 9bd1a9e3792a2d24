// Hcactl looks at and steers a running hcad.
//
//	hcactl devices|qps|mrs|cqs|listeners|errors [--json]
//	hcactl topology [--svg]
//	hcactl route FROM TO
//	hcactl top
//	hcactl port up|down [[HOST/]DEVICE [PORT]]
//	hcactl fault add|list|remove|clear
package main

import (
	"context"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/show"
)

func main() {
	root := &cobra.Command{
		Use:   "hcactl",
		Short: "Look at and steer a running hcad",
		Long: `hcactl looks at and steers a running hcad. On a system-wide daemon it shows only
your own objects and explanations; root and the daemon's user see everyone's.`,
	}
	socket := root.PersistentFlags().String("socket", "",
		"the `path` of the daemon's socket (default: $HCAD_SOCKET, else your own daemon's, else the system-wide one's)")
	root.AddCommand(
		listCommand(socket, "devices", "List devices and their ports", "",
			func(r *ctl.Report) []ctl.PortReport { return r.Ports }, show.Ports),
		listCommand(socket, "qps", "List queue pairs, and why any is stuck",
			`PEER is QPN@LID, or QPN@ADDRESS on RoCE. SENDS and RECVS are the requests posted
and not completed, over the depth. DIRECT and DAEMON count the requests that each
lane has completed.`,
			func(r *ctl.Report) []ctl.QPReport { return r.QPs }, show.QPs),
		listCommand(socket, "mrs", "List memory regions, and whether each is locked",
			`MEMORY is shared for what AllocMR made, and otherwise private. Only shared memory
is locked, and only as far as the owner's "ulimit -l" allows.`,
			func(r *ctl.Report) []ctl.MRReport { return r.MRs }, show.MRs),
		listCommand(socket, "cqs", "List completion queues", "",
			func(r *ctl.Report) []ctl.CQReport { return r.CQs }, show.CQs),
		tableCommand(socket, "listeners", "List rdma_cm listeners",
			`SPACE is the port space. WAITING counts the requests that the listener has neither
accepted nor rejected.`,
			ctl.Listeners, show.Listeners),
		listCommand(socket, "errors", "List the latest explanations, oldest first",
			`KIND is call for a call that failed, qp for a queue pair that failed, drop for a
packet that was dropped, cm for a connection that failed, and client for trouble
with a process.`,
			func(r *ctl.Report) []ctl.ErrorReport { return r.Errors }, show.Errors),
		topologyCommand(socket), routeCommand(socket), topCommand(socket),
		portCommand(socket), faultCommand(socket), pingCommand(socket), captureCommand(socket),
	)
	cli.Main(root)
}

// listCommand returns a command that prints one part of the daemon's report.
func listCommand[Row any](socket *string, name, short, legend string, part func(*ctl.Report) []Row, table func([]Row) string) *cobra.Command {
	return tableCommand(socket, name, short, legend, func(ctx context.Context, path string) ([]Row, error) {
		report, err := ctl.Inspect(ctx, path)
		return part(report), err
	}, table)
}

// tableCommand returns a command that fetches rows from the daemon, and prints them as a table or as JSON.
func tableCommand[Row any](socket *string, name, short, legend string, fetch func(context.Context, string) ([]Row, error), table func([]Row) string) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Long: short + ".\n\n" + legend, Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object a line")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		rows, err := fetch(cmd.Context(), *socket)
		if err != nil {
			return err
		}
		var text string
		if !*asJSON {
			text = table(rows)
		} else if text, err = show.JSON(rows); err != nil {
			return err
		}
		_, err = io.WriteString(cmd.OutOrStdout(), text)
		return err
	}
	return cmd
}

func portCommand(socket *string) *cobra.Command {
	return &cobra.Command{
		Use:   "port up|down [[HOST/]DEVICE [PORT]]",
		Short: "Take a port up or down",
		Long: `Take a port up or down: by default, port 1 of the first device. Its clients get
PORT_ACTIVE or PORT_ERR. Once "down" has returned, nothing passes through the port.`,
		Example: "  hcactl port down\n  hcactl port up hca1 2\n  hcactl port down host3/hca0 1",
		Args:    cobra.MaximumNArgs(3),
		RunE: func(cmd *cobra.Command, args []string) error {
			words := []string{"", "", "1"}
			copy(words, args)
			if words[0] != "up" && words[0] != "down" {
				return cli.Usage("port must be followed by up or down")
			}
			port, err := strconv.Atoi(words[2])
			if err != nil {
				return cli.Usage("PORT is %q; it must be a number, from 1", words[2])
			}
			return ctl.SetPortState(cmd.Context(), *socket, words[1], port, words[0] == "up")
		},
	}
}
