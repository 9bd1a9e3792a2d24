package main

import (
	"cmp"
	"errors"
	"slices"
)

const (
	// sameCrossing is how far apart two crossing times can be and still count as one.
	sameCrossing = 1.6
	// attemptsPerRun bounds the runs that are lost to a crossing time that keeps changing.
	attemptsPerRun = 6
	// fewestShown runs of each side let a rarer crossing time be shown too.
	fewestShown = 3
)

// group holds the runs that saw one crossing time.
type group struct {
	crossing     float64
	ours, theirs []float64
}

func (g *group) runs() int { return min(len(g.ours), len(g.theirs)) }

func alike(a, b float64) bool { return max(a, b) < sameCrossing*min(a, b) }

// alternate measures both sides in turn, until they have enough runs in one group.
func alternate(t *tools, f figure, runs int) ([]*group, error) {
	var groups []*group
	enough := func(g *group) bool { return g.runs() >= runs }
	for attempt := 0; attempt < 2*attemptsPerRun*runs && !slices.ContainsFunc(groups, enough); attempt++ {
		side := []measure{f.ours, f.peer.measure}[attempt%2]
		var before, figure, after float64
		crossing := floor("shm_latency").measure
		for _, step := range []struct {
			into *float64
			measure
		}{{&before, crossing}, {&figure, side}, {&after, crossing}} {
			var err error
			if *step.into, err = step.measure(t); err != nil {
				return nil, err
			}
		}
		if !alike(before, after) {
			continue
		}
		i := slices.IndexFunc(groups, func(g *group) bool { return alike(g.crossing, before) })
		if i < 0 {
			i, groups = len(groups), append(groups, &group{crossing: (before + after) / 2})
		}
		if g := groups[i]; attempt%2 == 0 {
			g.ours = append(g.ours, figure)
		} else {
			g.theirs = append(g.theirs, figure)
		}
	}
	if !slices.ContainsFunc(groups, enough) {
		return nil, errors.New("the crossing time never held still for enough runs; is the machine busy?")
	}
	groups = slices.DeleteFunc(groups, func(g *group) bool { return g.runs() < min(runs, fewestShown) })
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Compare(a.crossing, b.crossing) })
	return groups, nil
}

func median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
