// Compare runs hcaperf and its peers alternately, and prints the ratios of their
// medians. It needs a C compiler, ucx_perftest, fi_pingpong, Open MPI and MPICH (Debian's
// ucx-utils, libfabric-bin, openmpi-bin, libopenmpi-dev, mpich and libmpich-dev).
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
)

// plotsName asks for the plots, as other names do for figures.
const plotsName = "plots"

type options struct {
	runs     int
	wait     time.Duration
	newerUCX string
	publish  bool
}

func main() {
	var o options
	root := &cobra.Command{
		Use:   "compare [FIGURE...]",
		Short: "Compare softhca with UCX, libfabric, Open MPI, MPICH and this machine's floors",
		Long: `Run hcaperf and its peers alternately, and print the ratios of their medians.
Run it from the checkout, on a quiet machine. With no FIGURE, measure them all.
The first words of a name stand for all that begin so: "udp" measures RoCEv2.

On some machines the time that a cache line takes to cross between two cores
changes from second to second. It is measured around every run, and only runs
that saw the same crossing time are compared.

Figures:
  ` + strings.Join(figureNames(), "\n  "),
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, names []string) error {
			if o.runs < 1 {
				return cli.Usage("--runs is %d; it must be at least 1", o.runs)
			}
			for _, name := range names {
				if (name != plotsName || !o.publish) && !slices.ContainsFunc(figures, func(f figure) bool { return f.answersTo(name) }) {
					return cli.Usage("there is no figure %q", name)
				}
			}
			return o.compare(cmd.Context(), names, cmd.OutOrStdout())
		},
	}
	root.Flags().IntVar(&o.runs, "runs", 7, "how many runs of each side must see the same crossing time")
	root.Flags().DurationVar(&o.wait, "wait", 0, "how long each figure then waits for as many runs at another crossing time")
	root.Flags().StringVar(&o.newerUCX, "newer-ucx", "", "compare with this `ucx_perftest` too, such as conda-forge's")
	root.Flags().BoolVar(&o.publish, "publish", false, "write the figures into "+page+`, and with none or "`+plotsName+`" named draw its plots, which needs gnuplot`)
	root.AddCommand(&cobra.Command{
		Use: targetCommand, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return beTarget(cmd.Context(), args[0]) },
	})
	root.SetHelpCommand(&cobra.Command{Hidden: true})
	cli.Main(root)
}

func (o *options) compare(ctx context.Context, names []string, out io.Writer) error {
	dir, err := os.MkdirTemp("", "softhca-compare-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	t := &tools{ctx, dir, o.newerUCX}
	if err := t.build(); err != nil {
		return err
	}
	results, unmeasured := o.measure(t, names)
	if err := printTable(out, results); err != nil || !o.publish {
		return errors.Join(unmeasured, err)
	}
	err = publish(results)
	for _, p := range plots {
		if err == nil && ctx.Err() == nil && (len(names) == 0 || slices.Contains(names, plotsName)) {
			_, _ = fmt.Fprintln(os.Stderr, "plotting", p.file)
			err = p.draw(t, imagesDir)
		}
	}
	return errors.Join(unmeasured, err)
}

// measure goes on after a figure that fails, since the others take half an hour.
func (o *options) measure(t *tools, names []string) (results map[string][]result, unmeasured error) {
	results = map[string][]result{}
	for _, f := range figures {
		if len(names) > 0 && !slices.ContainsFunc(names, f.answersTo) || f.peer.name == newerUCXName && o.newerUCX == "" {
			continue
		}
		if err := t.ctx.Err(); err != nil {
			return results, errors.Join(unmeasured, err)
		}
		_, _ = fmt.Fprintln(os.Stderr, "measuring", f.name)
		groups, err := alternate(t, f, o.runs, o.wait)
		if err != nil {
			unmeasured = errors.Join(unmeasured, fmt.Errorf("%s was not measured: %w", f.name, err))
		}
		for _, g := range groups {
			results[f.name] = append(results[f.name], result{f, g})
		}
	}
	return results, unmeasured
}

func printTable(out io.Writer, results map[string][]result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "figure\tcrossing\truns\tsofthca\tpeer\t\tratio\ttarget\t")
	for _, f := range figures {
		for _, r := range results[f.name] {
			_, _ = fmt.Fprintln(table, r.plainRow())
		}
	}
	return table.Flush()
}
