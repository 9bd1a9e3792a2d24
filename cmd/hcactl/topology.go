package main

import (
	"context"
	"errors"
	"io"
	"reflect"
	"time"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/fault"
	"github.com/softhca/softhca/internal/picture"
	"github.com/softhca/softhca/internal/show"
)

func topologyCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topology",
		Short: "Describe or draw the fabric",
		Long: `Describe or draw the fabric. Its diameter and bisection are those of the links that
work. The bisection is the least cut between two halves of the hosts; where there
are too many halvings to try them all, it says "at most".`,
		Example: "  hcactl topology --fabric fattree:hosts=64,taper=2\n  hcactl topology --svg > fabric.svg",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.Flags().Changed("svg") {
				return cli.Usage("the drawing goes to standard output; write --svg > %s", args[0])
			}
			return cobra.NoArgs(cmd, args)
		},
	}
	flags := cmd.Flags()
	described := flags.String("fabric", "", "take this `preset` or file, and ask no daemon")
	withLinks := flags.Bool("links", false, "list every link too")
	asJSON := flags.Bool("json", false, "print one JSON object, with every host, switch and link")
	asSVG := flags.Bool("svg", false, "print a drawing, with links coloured by load")
	sample := flags.Duration("sample", time.Second, "with --svg, how long to watch the load")
	sinceStart := flags.Bool("since-start", false, "with --svg, show the mean load since the daemon started")
	cmd.MarkFlagsMutuallyExclusive("links", "json", "svg")
	cmd.MarkFlagsMutuallyExclusive("fabric", "sample", "since-start")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var status *fabric.Status
		switch {
		case !*asSVG && (*sinceStart || flags.Changed("sample")):
			return cli.Usage("--sample and --since-start choose the load that --svg draws; add that")
		case *sample <= 0:
			return cli.Usage("--sample is %v; it must be above 0, or give --since-start", *sample)
		case flags.Changed("fabric"):
			status, err = loadFabric(*described)
		default:
			status, err = askFabric(cmd.Context(), *socket)
		}
		if err != nil {
			return err
		}
		if status.Withheld && (*asSVG || *withLinks || *asJSON) {
			cmd.PrintErrln("hcactl: the links show as idle, since " + show.Withheld)
		}
		switch {
		case !*asSVG:
			return describe(cmd.OutOrStdout(), status, *withLinks, *asJSON)
		case *sinceStart || flags.Changed("fabric"):
			return picture.Draw(cmd.OutOrStdout(), picture.Unused(status.Fabric), status)
		}
		time.Sleep(*sample)
		later, err := askAgain(cmd.Context(), *socket, status)
		if err != nil {
			return err
		}
		return picture.Draw(cmd.OutOrStdout(), status, later)
	}
	return cmd
}

func describe(out io.Writer, status *fabric.Status, withLinks, asJSON bool) (err error) {
	measures := picture.Measure(status)
	text := show.Topology(status, measures)
	if withLinks {
		text += "\n" + show.Links(status)
	} else if asJSON {
		if text, err = show.TopologyJSON(status, measures); err != nil {
			return err
		}
	}
	_, err = io.WriteString(out, text)
	return err
}

func loadFabric(name string) (*fabric.Status, error) {
	file, err := fabric.Load(name)
	if err != nil {
		return nil, cli.Usage("%w", err)
	}
	if file.Fabric == nil {
		return nil, cli.Usage("%q describes no hosts; give a fabric's file, or a preset such as fattree:hosts=8", name)
	}
	for _, rule := range file.Faults {
		if _, err := fault.Parse(rule.Text); err != nil {
			return nil, cli.Usage("%w", fault.Locate(rule, err))
		}
	}
	return picture.Unused(file.Fabric), nil
}

func askFabric(ctx context.Context, socket string) (*fabric.Status, error) {
	status := new(fabric.Status)
	return status, ctl.Ask(ctx, socket, ctl.OpFabric, nil, status)
}

var errReplaced = errors.New("another daemon has taken the place of the one that was being watched; run this again")

// askAgain returns a status that can be compared with an earlier one.
func askAgain(ctx context.Context, socket string, earlier *fabric.Status) (*fabric.Status, error) {
	status, err := askFabric(ctx, socket)
	if err == nil && (status.Now < earlier.Now || !reflect.DeepEqual(status.Fabric, earlier.Fabric)) {
		err = errReplaced
	}
	return status, err
}
