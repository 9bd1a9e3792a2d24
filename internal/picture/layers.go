package picture

import (
	"fmt"
	"slices"

	"github.com/softhca/softhca/internal/fabric"
)

const (
	// usualWidth is what a row may take before its boxes are turned to stand upright.
	usualWidth = 1300
	leastWidth = 560
	// With more than mostInRow hosts, each switch's hang below it in columns.
	mostInRow    = 72
	mostInColumn = 32
	columnWidth  = 26
	gap          = 6
	groupGap     = 14
	arch         = 44 // the most that a link within a layer rises
)

// layers puts the hosts at the bottom, and each switch as far up as it is from the nearest host.
func (g *graph) layers() *layout {
	l := &layout{switches: make([]box, len(g.Switches)), crowded: len(g.Links) > 300}
	rows := g.switchRows()
	width, names := float64(leastWidth), g.switchNames()
	for _, row := range rows {
		var inRow []string
		for _, i := range row {
			inRow = append(inRow, names[i])
		}
		boxes := standUpIfMany(labelled(inRow))
		for nth, i := range row {
			l.switches[i] = boxes[nth]
		}
		width = max(width, float64(len(row))*(boxes[0].size.x+gap))
	}
	groups, tall := g.hostsByLeaf(), len(g.Hosts) > mostInRow
	pitch, between := float64(columnWidth), 0.0
	if l.hosts = dots(len(g.Hosts)); !tall {
		l.hosts = standUpIfMany(labelled(g.HostNames()))
		pitch, between = l.hosts[0].size.x+gap, groupGap
	}
	columns := columnsOf(groups, tall)
	width = max(width, float64(len(slices.Concat(columns...)))*pitch+float64(len(groups))*between)

	y, rise := 0.0, min(max(width/8, 90), 320)
	if g.hasLinkWithin(rows) {
		y = arch
	}
	for nth, row := range slices.Backward(rows) {
		height := l.switches[row[0]].size.y
		for place, i := range row {
			l.switches[i].centre = point{(float64(place) + 0.5) * width / float64(len(row)), y + height/2}
		}
		if y += height + rise; nth == 0 && len(groups) > 1 {
			y -= rise - 56 // hosts are near their switches
		}
	}
	l.size = point{width, l.placeHosts(columns, width, pitch, y)}
	for i, place := range g.spacing() {
		l.links = append(l.links, l.layerCourse(g, g.Links[i].Ends, place, y))
	}
	return l
}

// switchRows returns the switches by their distance from hosts, nearest first.
func (g *graph) switchRows() (rows [][]int) {
	ports := make([]fabric.Node, len(g.Ports))
	for i := range ports {
		ports[i] = fabric.Node(i)
	}
	for i, distance := range g.distances(ports...)[len(ports):] {
		for len(rows) < distance {
			rows = append(rows, nil)
		}
		rows[distance-1] = append(rows[distance-1], i)
	}
	return rows
}

// hasLinkWithin reports whether the top layer needs room for arches.
func (g *graph) hasLinkWithin(rows [][]int) bool {
	if len(rows) == 0 {
		return true
	}
	top := rows[len(rows)-1]
	return slices.ContainsFunc(g.Links, func(l fabric.Link) bool {
		return slices.Contains(top, g.switchIndex(l.Ends[0])) && slices.Contains(top, g.switchIndex(l.Ends[1]))
	})
}

func standUpIfMany(boxes []box) []box {
	if float64(len(boxes))*(boxes[0].size.x+gap) > usualWidth {
		for i, b := range boxes {
			boxes[i].size = point{boxHeight - gap, b.size.x}
		}
	}
	return boxes
}

// columnsOf splits each group of hosts into columns: tall ones, or one for each host.
func columnsOf(groups [][]int, tall bool) (columns [][][]int) {
	for _, group := range groups {
		height := 1
		if tall {
			count := max((len(group)+mostInColumn-1)/mostInColumn, leastWidth/columnWidth/len(groups))
			height = (len(group) + count - 1) / count
		}
		columns = append(columns, slices.Collect(slices.Chunk(group, height)))
	}
	return columns
}

// placeHosts spreads groups of columns over a width, and returns where the longest ends.
func (l *layout) placeHosts(groups [][][]int, width, pitch, top float64) (bottom float64) {
	columns := float64(len(slices.Concat(groups...)))
	pitch = max(pitch, 0.75*width/columns)
	margin, x := (width-columns*pitch)/float64(len(groups))/2, 0.0
	for _, group := range groups {
		x += margin
		for _, column := range group {
			for nth, host := range column {
				b := &l.hosts[host]
				b.centre = point{x + pitch/2, top + b.size.y/2 + float64(nth)*(b.size.y+3)}
				if b.label == "" {
					b.centre = b.centre.plus(point{dotSize + gap/2, gap})
				}
				bottom = max(bottom, b.bottom().y)
			}
			x += pitch
		}
		x += margin
	}
	return bottom
}

func (l *layout) layerCourse(g *graph, ends [2]fabric.Node, place, hostsTop float64) course {
	low, high := l.boxOf(g, ends[0]), l.boxOf(g, ends[1])
	if low.centre.y < high.centre.y {
		low, high = high, low
	}
	aside := point{place * min(low.size.x, high.size.x, 28), 0}
	switch {
	case low.centre.y == high.centre.y || g.IsPort(ends[0]) && g.IsPort(ends[1]):
		height := min(14+low.centre.minus(high.centre).length()/12, arch*0.7) * (1 + place*0.8)
		return bowed(low.top(), high.top(), point{0, -height})
	case low.label == "": // down the side of its column
		stub := low.centre.plus(point{-dotSize - gap/2, place * dotSize})
		return course{fmt.Sprintf("M%vL%vV%.1fh%d", high.bottom(), point{stub.x, hostsTop}, stub.y, dotSize), stub.plus(point{gap / 2, 0})}
	}
	return straight(low.top().plus(aside), high.bottom().plus(aside), 0.36)
}
