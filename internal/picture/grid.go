package picture

import (
	"fmt"
	"math"
)

// mostLabelled is how many points a grid may have for their names to be shown.
const mostLabelled = 64

// grid puts each switch at its point, with its host beside it. The first two sides make a
// plane, and each further one repeats all that comes before it, across or down.
func (g *graph) grid() *layout {
	l := &layout{hosts: dots(len(g.Hosts)), switches: dots(len(g.Switches)), crowded: true}
	pitch, beside := point{34, 34}, point{14, 14}
	if len(g.Switches) <= mostLabelled {
		l.hosts, l.switches, l.crowded = labelled(g.HostNames()), labelled(g.switchNames()), false
		beside = point{l.hosts[0].size.x/2 + 14, 42}
		if pitch = (point{l.switches[0].size.x + 48, 96}); len(g.Grid) > 2 {
			pitch = pitch.plus(point{20, 32}) // room for the links between planes
		}
	}
	steps, extent := g.gridSteps(pitch, l.crowded)
	margin := point{l.switches[0].size.x/2 + pitch.y/4, pitch.y / 2}
	if len(g.Grid) > 2 {
		margin = margin.plus(point{pitch.y / 4, pitch.y / 8})
	}
	for i := range l.switches {
		at, rest := margin, i
		for dim, side := range g.Grid {
			at, rest = at.plus(steps[dim].times(float64(rest%side))), rest/side
		}
		l.switches[i].centre, l.hosts[i].centre = at, at.plus(beside)
	}
	l.size = extent.minus(pitch).plus(margin).plus(point{max(margin.x, beside.x+l.hosts[0].size.x/2), beside.y + boxHeight/2})

	for i, place := range g.spacing() {
		ends := g.Links[i].Ends
		a, b := l.boxOf(g, ends[0]), l.boxOf(g, ends[1])
		if g.IsPort(ends[0]) || g.IsPort(ends[1]) {
			aside := point{place * a.size.y, 0}
			l.links = append(l.links, straight(a.centre.plus(aside), b.centre.plus(aside), 0.5))
			continue
		}
		if ends[0] > ends[1] {
			a, b = b, a
		}
		dim, wraps := g.gridSide(int(max(ends[0], ends[1]) - min(ends[0], ends[1])))
		l.links = append(l.links, gridCourse(a, b, dim, wraps, pitch.y))
	}
	return l
}

// gridSteps returns the way to the next point along each side, and the room that all points take.
func (g *graph) gridSteps(pitch point, crowded bool) (steps []point, extent point) {
	extent = pitch
	for dim, side := range g.Grid {
		var space float64
		if dim >= 2 {
			space = pitch.y / 2
		}
		across := dim%2 == 0
		if dim >= 2 && crowded { // which would get too long
			across = extent.x <= extent.y
		}
		if across {
			steps = append(steps, point{extent.x + space, 0})
		} else {
			steps = append(steps, point{0, extent.y + space})
		}
		extent = extent.plus(steps[dim].times(float64(side - 1)))
	}
	return steps, extent
}

// gridSide returns the side along which a link runs whose switches' numbers are so far apart.
func (g *graph) gridSide(apart int) (dim int, wraps bool) {
	for ; apart >= g.Grid[dim]; dim++ {
		apart /= g.Grid[dim]
	}
	return dim, apart > 1
}

// gridCourse leads from a to b, which is to its right or below it. Detours keep to the side that has no hosts.
func gridCourse(a, b box, dim int, wraps bool, pitch float64) course {
	way := b.centre.minus(a.centre)
	along := way.times(1 / way.length())
	aside := point{-along.y, -along.x}
	switch {
	case dim >= 2:
		clearance := along.y * (a.size.x - a.size.y) * 0.4 // boxes are wider than tall
		return bowed(a.centre, b.centre, aside.times(min(pitch/2, 0.17*math.Sqrt(pitch*way.length()))+clearance))
	case !wraps:
		return straight(a.centre, b.centre, 0.5)
	}
	// It leaves both edges, and runs back beside its row or column.
	turn := point{a.size.x/2 + pitch/12, a.size.y/2 + pitch/12}
	out, over := point{along.x * turn.x, along.y * turn.y}, point{aside.x * turn.x, aside.y * turn.y}
	first, last, round := a.centre.minus(out), b.centre.plus(out), along.times(pitch/6)
	path := fmt.Sprintf("M%vL%vC%v %v %vL%vC%v %v %vL%v", a.centre, first, first.minus(round), first.minus(round).plus(over), first.plus(over),
		last.plus(over), last.plus(round).plus(over), last.plus(round), last, b.centre)
	return course{path, first.minus(round.times(0.75)).plus(over.times(0.5))}
}
