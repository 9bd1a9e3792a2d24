// Compare runs hcaperf and its peers alternately, and prints the ratios of their
// medians. It needs a C compiler, ucx_perftest, fi_pingpong, Open MPI and MPICH (Debian's
// ucx-utils, libfabric-bin, openmpi-bin, libopenmpi-dev, mpich and libmpich-dev).
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
)

func main() {
	var runs int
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
			if runs < 1 {
				return cli.Usage("--runs is %d; it must be at least 1", runs)
			}
			for _, name := range names {
				if !slices.ContainsFunc(figures, func(f figure) bool { return f.answersTo(name) }) {
					return cli.Usage("there is no figure %q", name)
				}
			}
			return compare(cmd.Context(), names, runs, cmd.OutOrStdout())
		},
	}
	root.Flags().IntVar(&runs, "runs", 7, "how many runs of each side must see the same crossing time")
	root.AddCommand(&cobra.Command{
		Use: targetCommand, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return beTarget(cmd.Context(), args[0]) },
	})
	root.SetHelpCommand(&cobra.Command{Hidden: true})
	cli.Main(root)
}

func compare(ctx context.Context, names []string, runs int, out io.Writer) error {
	dir, err := os.MkdirTemp("", "softhca-compare-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	t := &tools{ctx, dir}
	if err := t.build(); err != nil {
		return err
	}
	rows := []string{"figure\tcrossing\truns\tsofthca\tpeer\t\tratio\ttarget\t"}
	for _, f := range figures {
		if len(names) > 0 && !slices.ContainsFunc(names, f.answersTo) {
			continue
		}
		_, _ = fmt.Fprintln(os.Stderr, "measuring", f.name)
		groups, err := alternate(t, f, runs)
		if err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		for _, g := range groups {
			rows = append(rows, f.row(g))
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := fmt.Fprintln(table, strings.Join(rows, "\n")); err != nil {
		return err
	}
	return table.Flush()
}

func (f figure) row(g *group) string {
	ours, theirs := median(g.ours), median(g.theirs)
	ratio := ours / theirs
	bound, met := "≤", ratio <= f.target
	if f.unit == gigabytes || f.unit == megamessages {
		bound, met = "≥", ratio >= f.target
	}
	verdict := fmt.Sprintf("%s %g\t%s", bound, f.target, map[bool]string{true: "met", false: "MISSED"}[met])
	if f.target == noTarget {
		verdict = "none\t"
	}
	return fmt.Sprintf("%s\t%.2f µs\t%d+%d\t%.3g %s\t%.3g\t%s\t%.2f\t%s",
		f.name, g.crossing, len(g.ours), len(g.theirs), ours, f.unit, theirs, f.peer.name, ratio, verdict)
}
