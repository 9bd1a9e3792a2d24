package main

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

const (
	// sameCrossing is how far apart two crossing times can be and still count as one.
	sameCrossing = 1.6
	// attemptsPerRun bounds the runs that are lost to a crossing time that keeps changing.
	attemptsPerRun = 12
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

// series is the runs of one figure.
type series struct {
	figure
	wanted int // runs of each side in a group
	groups []*group
}

// alternate measures both sides in turn, until they have enough runs in one group. It then
// waits a while for another crossing time, since the ratio at one says little of that at another.
func alternate(t *tools, f figure, runs int, wait time.Duration) ([]*group, error) {
	s := series{figure: f, wanted: runs}
	for attempt := 0; s.full() == 0; attempt++ {
		if attempt == 2*attemptsPerRun*runs {
			return nil, errors.New("the crossing time never held still for enough runs; is the machine busy?")
		}
		if err := s.attempt(t); err != nil {
			return nil, err
		}
	}
	for end := time.Now().Add(wait); s.full() < 2 && time.Now().Before(end); {
		if err := s.attempt(t); err != nil {
			return nil, err
		}
	}
	groups := slices.DeleteFunc(s.groups, func(g *group) bool { return g.runs() < min(runs, fewestShown) })
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Compare(a.crossing, b.crossing) })
	return groups, nil
}

// full returns how many groups have enough runs.
func (s *series) full() (n int) {
	for _, g := range s.groups {
		if g.runs() >= s.wanted {
			n++
		}
	}
	return n
}

func (s *series) groupAt(crossing float64) *group {
	i := slices.IndexFunc(s.groups, func(g *group) bool { return alike(g.crossing, crossing) })
	if i < 0 {
		i, s.groups = len(s.groups), append(s.groups, &group{crossing: crossing})
	}
	return s.groups[i]
}

// attempt runs the side whose turn it is at the present crossing time, and keeps the figure if that time holds.
func (s *series) attempt(t *tools) error {
	crossing := floor("shm_latency").measure
	before, err := crossing(t)
	if err != nil {
		return err
	}
	g := s.groupAt(before)
	if g.runs() >= s.wanted {
		return nil
	}
	side, figures := s.ours, &g.ours
	if len(g.theirs) < len(g.ours) {
		side, figures = s.peer.measure, &g.theirs
	}
	figure, err := side(t)
	if err != nil {
		return err
	}
	after, err := crossing(t)
	if err == nil && alike(before, after) {
		*figures = append(*figures, figure)
	}
	return err
}

func median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
