package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

const (
	page       = "docs/performance.md"
	imagesDir  = "docs/images"
	tableStart = "| Figure | Peer | Unit | Near | Ratio | Far | Ratio | Target |\n|---|---|---|---|---|---|---|---|\n"
	// farFrom is the crossing time, in µs, from which the cores count as far apart.
	farFrom = 0.15
)

// result is a figure at one crossing time.
type result struct {
	figure
	*group
}

func (r result) ratio() float64 { return median(r.group.ours) / median(r.theirs) }

// goal returns the target in words, and whether it is met.
func (r result) goal() (target string, met bool) {
	switch {
	case r.target == noTarget:
		return "", true
	case r.unit == gigabytes || r.unit == megamessages:
		return fmt.Sprint("≥ ", r.target), r.ratio() >= r.target
	}
	return fmt.Sprint("≤ ", r.target), r.ratio() <= r.target
}

func (r result) plainRow() string {
	target, met := r.goal()
	verdict := map[bool]string{true: "met", false: "MISSED"}[met]
	if target == "" {
		target, verdict = "none", ""
	}
	return fmt.Sprintf("%s\t%.2f µs\t%d+%d\t%.3g %s\t%.3g\t%s\t%.2f\t%s\t%s", r.name, r.crossing, len(r.group.ours), len(r.theirs),
		median(r.group.ours), r.unit, median(r.theirs), r.peer.name, r.ratio(), target, verdict)
}

// pageCells returns both medians, and their ratio.
func (r result) pageCells() string {
	ratio := short(r.ratio())
	if _, met := r.goal(); !met {
		ratio = "**" + ratio + "**"
	}
	return fmt.Sprintf("%s : %s | %s", short(median(r.group.ours)), short(median(r.theirs)), ratio)
}

// pageRow shows the results of one figure: for each distance of the cores, that with the most runs.
func pageRow(results []result) string {
	near, far := "|", "|"
	for _, r := range slices.SortedFunc(slices.Values(results), func(a, b result) int { return a.runs() - b.runs() }) {
		if r.crossing < farFrom {
			near = r.pageCells()
		} else {
			far = r.pageCells()
		}
	}
	f := results[0]
	target, _ := f.goal()
	return fmt.Sprintf("| %s | %s | %s | %s | %s | %s |\n", f.name, f.peer.name, f.unit, near, far, target)
}

// short gives three digits, and no exponent.
func short(x float64) string {
	if x >= 100 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%#.3g", x)
}

// publish replaces the rows of the page's table that results have measured again.
func publish(results map[string][]result) error {
	text, err := os.ReadFile(page)
	if err != nil {
		return fmt.Errorf("%w; run this from the top of the checkout", err)
	}
	before, rest, found := strings.Cut(string(text), tableStart)
	if !found {
		return fmt.Errorf("%s has no table that starts with\n%s", page, tableStart)
	}
	old, after, _ := strings.Cut("\n"+rest, "\n\n")
	var rows strings.Builder
	for _, f := range figures {
		if measured := results[f.name]; len(measured) > 0 {
			rows.WriteString(pageRow(measured))
			continue
		}
		for row := range strings.Lines(old + "\n") {
			if strings.HasPrefix(row, "| "+f.name+" |") {
				rows.WriteString(row)
			}
		}
	}
	return os.WriteFile(page, []byte(before+tableStart+rows.String()+"\n"+after), 0o666)
}
