// Fabric runs real queue pairs on emulated fabrics, and prints what they measure beside what the model says.
// Run it on a quiet machine. It fails if a figure misses its target.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
)

// tolerance is how far a live figure may be from the model's.
const tolerance = 0.1

// figure is a measurement, and the range that it should be in.
type figure struct {
	name        string
	value       float64
	least, most float64
}

func near(name string, value, model float64) figure {
	return figure{name, value, model * (1 - tolerance), model * (1 + tolerance)}
}

var experiments = []struct {
	name string
	run  func(context.Context) ([]figure, error)
}{{"presets", fitPresets}, {"sharing", shareLinks}, {"speed", carryPackets}, {"scale", startLargeFabric}, {"alltoall", allToAll}}

func main() {
	root := &cobra.Command{Use: "fabric [EXPERIMENT...]", Short: "Check live figures against the fabric's model", Args: cobra.OnlyValidArgs}
	for _, e := range experiments {
		root.ValidArgs = append(root.ValidArgs, e.name)
	}
	root.RunE = func(cmd *cobra.Command, names []string) error {
		chosen := map[string]bool{}
		for _, name := range names {
			chosen[name] = true
		}
		var all []figure
		for _, e := range experiments {
			if len(names) > 0 && !chosen[e.name] {
				continue
			}
			figures, err := e.run(cmd.Context())
			if err != nil {
				return fmt.Errorf("%s: %w", e.name, err)
			}
			all = append(all, figures...)
		}
		return report(cmd.OutOrStdout(), all)
	}
	cli.Main(root)
}

func report(out io.Writer, figures []figure) (missed error) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "figure\tmeasured\ttarget\t")
	for _, f := range figures {
		target, verdict := fmt.Sprintf("%.4g ± %.0f%%", (f.least+f.most)/2, 100*tolerance), "met"
		switch {
		case f.least == 0 && math.IsInf(f.most, 1):
			target, verdict = "none", ""
		case f.least == 0:
			target = fmt.Sprint("≤ ", f.most)
		case math.IsInf(f.most, 1):
			target = fmt.Sprint("≥ ", f.least)
		}
		if !(f.value >= f.least && f.value <= f.most) {
			verdict, missed = "MISSED", errors.New("a figure missed its target; is the machine busy?")
		}
		_, _ = fmt.Fprintf(table, "%s\t%.4g\t%s\t%s\n", f.name, f.value, target, verdict)
	}
	return errors.Join(table.Flush(), missed)
}
