package picture

import (
	"fmt"
	"math"

	"github.com/rivo/uniseg"

	"github.com/softhca/softhca/internal/fabric"
)

// Lengths are in pixels.
const (
	letterWidth  = 7.3 // of a 12-pixel monospaced font
	boxHeight    = 22
	dotSize      = 9 // of a box without a label
	longestLabel = 16
)

type point struct{ x, y float64 }

func (p point) plus(q point) point     { return point{p.x + q.x, p.y + q.y} }
func (p point) minus(q point) point    { return point{p.x - q.x, p.y - q.y} }
func (p point) times(by float64) point { return point{p.x * by, p.y * by} }
func (p point) length() float64        { return math.Hypot(p.x, p.y) }
func (p point) String() string         { return fmt.Sprintf("%.1f %.1f", p.x, p.y) }

func halfway(a, b point) point { return a.plus(b).times(0.5) }

// box is a host or a switch. Its label is turned if it is taller than wide.
type box struct {
	centre, size point
	label        string
}

func (b box) top() point    { return b.centre.minus(point{0, b.size.y / 2}) }
func (b box) bottom() point { return b.centre.plus(point{0, b.size.y / 2}) }

// course is the way that a link is drawn.
type course struct {
	path string
	mark point // where it is crossed out if it is down
}

// layout says where everything goes, from the origin on.
type layout struct {
	size            point
	hosts, switches []box
	links           []course
	crowded         bool // so that lines must be thin
}

func (l *layout) boxOf(g *graph, n fabric.Node) box {
	if g.IsPort(n) {
		return l.hosts[g.Ports[n].Host]
	}
	return l.switches[g.switchIndex(n)]
}

// labelled returns boxes of one size that hold some names, or the ends of long ones.
func labelled(names []string) []box {
	boxes, widest := make([]box, len(names)), 2
	for i, name := range names {
		if runes := []rune(name); len(runes) > longestLabel {
			name = string(runes[:longestLabel/2-1]) + "…" + string(runes[len(runes)-longestLabel/2:])
		}
		boxes[i].label, widest = name, max(widest, uniseg.StringWidth(name))
	}
	for i := range boxes {
		boxes[i].size = point{math.Ceil(float64(widest)*letterWidth) + 12, boxHeight}
	}
	return boxes
}

func dots(count int) []box {
	boxes := make([]box, count)
	for i := range boxes {
		boxes[i].size = point{dotSize, dotSize}
	}
	return boxes
}

func (g *graph) switchNames() (names []string) {
	for _, s := range g.Switches {
		names = append(names, s.Name)
	}
	return names
}

// spacing returns for each link a place from -0.5 to 0.5 among those that join the same boxes, to keep them apart.
func (g *graph) spacing() []float64 {
	boxOf := func(n fabric.Node) int {
		if g.IsPort(n) {
			return g.Ports[n].Host
		}
		return len(g.Hosts) + g.switchIndex(n)
	}
	parallel := map[[2]int][]int{}
	for i, l := range g.Links {
		a, b := boxOf(l.Ends[0]), boxOf(l.Ends[1])
		pair := [2]int{min(a, b), max(a, b)}
		parallel[pair] = append(parallel[pair], i)
	}
	places := make([]float64, len(g.Links))
	for _, links := range parallel {
		for nth, link := range links {
			places[link] = (float64(nth)+0.5)/float64(len(links)) - 0.5
		}
	}
	return places
}

// straight is marked off its middle, which is where links cross each other.
func straight(a, b point, markAt float64) course {
	return course{fmt.Sprintf("M%vL%v", a, b), a.plus(b.minus(a).times(markAt))}
}

// bowed leaves the straight way by bulge at its middle.
func bowed(a, b, bulge point) course {
	middle := halfway(a, b)
	return course{fmt.Sprintf("M%vQ%v %v", a, middle.plus(bulge.times(2)), b), middle.plus(bulge)}
}
