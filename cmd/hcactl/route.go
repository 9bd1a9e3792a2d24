package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/picture"
	"github.com/softhca/softhca/internal/show"
)

func routeCommand(socket *string) *cobra.Command {
	return &cobra.Command{
		Use:   "route FROM TO",
		Short: "Show the hops between two hosts or ports",
		Long: `Show the hops that the forwarding tables give between two hosts or ports. Of hosts
with several ports it takes the two that are nearest. CHOICES is how many links lead
on as directly, among which adaptive routing picks. With no path, the status is 1.`,
		Example: "  hcactl route host0 host5\n  hcactl route host0/hca1/2 host5/hca0",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			status, err := askFabric(cmd.Context(), *socket)
			if err != nil {
				return err
			}
			var ports [2][]fabric.Node
			for i, name := range args {
				if ports[i], err = status.Fabric.FindNodes(name); err != nil {
					return cli.Usage("%w", err)
				}
				if !status.Fabric.IsPort(ports[i][0]) {
					return cli.Usage("%q is a switch; routes begin and end at hosts or their ports", name)
				}
			}
			from, to := picture.Nearest(status, ports[0], ports[1])
			var route fabric.Route
			if err := ctl.Ask(cmd.Context(), *socket, ctl.OpTrace, ctl.Trace{From: int64(from), To: int64(to)}, &route); err != nil {
				return err
			}
			_, err = io.WriteString(cmd.OutOrStdout(), show.Route(status.Fabric, route))
			return err
		},
	}
}
