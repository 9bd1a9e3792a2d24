// Package picture measures a fabric and draws it. All of its figures come from the links that
// work, and none from the formula of a topology.
package picture

import (
	"math"
	"slices"

	"github.com/softhca/softhca/internal/fabric"
)

// Measures are those of a fabric's working links.
type Measures struct {
	Diameter  Diameter  `json:"diameter"`
	Bisection Bisection `json:"bisection"`
}

// Measure finds a fabric's diameter and bisection.
func Measure(s *fabric.Status) Measures {
	g := working(s)
	hops := g.switchHops()
	return Measures{g.diameter(hops), g.bisect(g.halvings(hops))}
}

// Unused returns the status of a fabric that no daemon runs: all of its links work, and no time has passed.
func Unused(f *fabric.Fabric) *fabric.Status {
	return &fabric.Status{Fabric: f, Slowdown: 1, Links: slices.Repeat([]fabric.LinkStatus{{Up: true}}, len(f.Links))}
}

// Nearest returns the two ports, one of each list, with the fewest working links between
// them. If no path joins any, it returns the first of each.
func Nearest(s *fabric.Status, from, to []fabric.Node) (a, b fabric.Node) {
	g := working(s)
	nearest := func(among, others []fabric.Node) fabric.Node {
		distance := g.distances(others...)
		return slices.MinFunc(among, func(m, n fabric.Node) int { return distance[m] - distance[n] })
	}
	a = nearest(from, to)
	return a, nearest(to, []fabric.Node{a})
}

// far is the distance between nodes that no path joins.
const far = math.MaxUint16

// graph is a fabric without the links that are down.
type graph struct {
	*fabric.Fabric
	up, down []fabric.Link
	near     [][]fabric.Node // by node, in order and without repeats
}

func working(s *fabric.Status) *graph {
	g := &graph{Fabric: s.Fabric, near: make([][]fabric.Node, s.Fabric.Nodes())}
	for i, l := range g.Links {
		if !s.Links[i].Up {
			g.down = append(g.down, l)
			continue
		}
		g.up = append(g.up, l)
		for side, end := range l.Ends {
			g.near[end] = append(g.near[end], l.Ends[1-side])
		}
	}
	for n, near := range g.near {
		slices.Sort(near)
		g.near[n] = slices.Compact(near)
	}
	return g
}

// distances returns how many links lie between each node and the nearest of some. A port has
// only one link, so no path leads through it.
func (g *graph) distances(from ...fabric.Node) []int {
	distance, queue := slices.Repeat([]int{far}, g.Nodes()), slices.Clone(from)
	for _, n := range from {
		distance[n] = 0
	}
	for i := 0; i < len(queue); i++ {
		for _, next := range g.near[queue[i]] {
			if distance[next] == far {
				distance[next], queue = distance[queue[i]]+1, append(queue, next)
			}
		}
	}
	return distance
}

func (g *graph) switchNode(index int) fabric.Node { return fabric.Node(len(g.Ports) + index) }

func (g *graph) switchIndex(n fabric.Node) int { return int(n) - len(g.Ports) }

// leaves returns, for each host, the indexes of the switches that it is linked to.
func (g *graph) leaves() [][]int {
	leaves := make([][]int, len(g.Hosts))
	for port, p := range g.Ports {
		for _, n := range g.near[port] {
			if !g.IsPort(n) && !slices.Contains(leaves[p.Host], g.switchIndex(n)) {
				leaves[p.Host] = append(leaves[p.Host], g.switchIndex(n))
			}
		}
	}
	return leaves
}

// hostsByLeaf returns the hosts, with those of one switch side by side.
func (g *graph) hostsByLeaf() (groups [][]int) {
	groups = make([][]int, len(g.Switches)+1)
	for host, leaves := range g.leaves() {
		group := len(g.Switches)
		if len(leaves) > 0 {
			group = leaves[0]
		}
		groups[group] = append(groups[group], host)
	}
	return slices.DeleteFunc(groups, func(group []int) bool { return group == nil })
}
