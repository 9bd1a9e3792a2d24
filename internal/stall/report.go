package stall

import (
	"fmt"
	"slices"
	"strings"
)

// mostListed keeps the report of a large job readable.
const mostListed = 32

func (c *Call) String() string {
	text := fmt.Sprintf("%s at %s", c.Name, c.Line)
	if len(c.WaitsFor) > 0 {
		text = fmt.Sprintf("waits for %s in %s", ranks(c.WaitsFor), text)
	} else {
		text = "waits in " + text
	}
	return text + ": " + c.Detail
}

func ranks(list []int) string {
	if len(list) == 1 {
		return fmt.Sprint("rank ", list[0])
	}
	text := "ranks " + strings.ReplaceAll(strings.Trim(fmt.Sprint(list[:min(len(list), 8)]), "[]"), " ", ", ")
	if len(list) > 8 {
		text += fmt.Sprintf(" and %d more", len(list)-8)
	}
	return text
}

const checkOff = "set NoDeadlockCheck (HCAMPI_DEADLOCK_CHECK=false)"

// Report describes a deadlock, given each rank's Status.
func Report(all []Status) string {
	return describe(fmt.Sprintf("deadlock: all %d ranks are blocked, and no message is on its way", len(all)), all) +
		"\nif a timer, or a goroutine from outside a Run, was still to send, " + checkOff
}

// warning describes a stall from which some rank may resume.
func warning(all []Status) string {
	heading := fmt.Sprintf("possible deadlock: all %d ranks have been blocked for %v s, and no message is on its way", len(all), WarnAfter.Seconds())
	report := describe(heading, all)
	if rank := slices.IndexFunc(all, func(s Status) bool { return s.Finalizing || s.Closing }); rank >= 0 {
		report += fmt.Sprintf("\nif rank %d deferred its call, it may have failed: print its error before that call runs", rank)
	}
	return fmt.Sprintf("%s\nthe job goes on, because %s; to silence this report, %s",
		report, all[slices.IndexFunc(all, mayResume)].MayResume, checkOff)
}

func describe(heading string, all []Status) string {
	lines := []string{heading}
	// Those that do as an earlier rank does come last, so that the odd one out is always listed.
	var usual []string
	seen := map[string]bool{}
	for rank, s := range all {
		for _, c := range s.Calls {
			line := fmt.Sprintf("  rank %d %v", rank, &c)
			if place := c.Name + c.Line + c.Collective; seen[place] && len(all) > mostListed {
				usual = append(usual, line)
			} else {
				seen[place], lines = true, append(lines, line)
			}
		}
	}
	if lines = append(lines, usual...); len(lines) > mostListed+1 {
		lines = append(lines[:mostListed+1], fmt.Sprintf("  and %d more", len(lines)-mostListed-1))
	}
	if cause := disagreement(all); cause != "" {
		lines = append(lines, cause)
	} else if circle := findCircle(all); circle != nil {
		lines = append(lines, "these ranks wait for each other: "+strings.ReplaceAll(strings.Trim(fmt.Sprint(circle), "[]"), " ", " -> "))
	}
	return strings.Join(lines, "\n")
}

func disagreement(all []Status) string {
	type place struct {
		context  uint64
		sequence uint32
	}
	type caller struct {
		rank int
		call string
	}
	first := map[place]caller{}
	for rank, s := range all {
		for _, c := range s.Calls {
			other, found := first[place{c.Context, c.Sequence}]
			switch {
			case c.Collective == "":
			case !found:
				first[place{c.Context, c.Sequence}] = caller{rank, c.Collective}
			case other.call != c.Collective:
				return fmt.Sprintf("the ranks disagree on a collective: rank %d called %s, and rank %d called %s", other.rank, other.call, rank, c.Collective)
			}
		}
	}
	return ""
}

// findCircle follows each rank's first wait, and returns a circle with its first rank again at the end.
func findCircle(all []Status) []int {
	walkOf := make([]int, len(all))
	next := func(rank int) int {
		if calls := all[rank].Calls; len(calls) > 0 && len(calls[0].WaitsFor) > 0 && uint(calls[0].WaitsFor[0]) < uint(len(all)) {
			return calls[0].WaitsFor[0]
		}
		return -1
	}
	for start := range all {
		rank := start
		for ; rank >= 0 && walkOf[rank] == 0; rank = next(rank) {
			walkOf[rank] = start + 1
		}
		if rank >= 0 && walkOf[rank] == start+1 {
			circle := []int{rank, next(rank)}
			for circle[len(circle)-1] != rank {
				circle = append(circle, next(circle[len(circle)-1]))
			}
			return circle
		}
	}
	return nil
}
