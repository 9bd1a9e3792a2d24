package picture

import (
	"cmp"
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/softhca/softhca/internal/fabric"
)

const (
	// fewHosts have 6,435 halvings, which can all be tried.
	fewHosts = 16
	// mostLandmarks bounds the neighbours of the centre, and the failed links, that suggest halvings.
	mostLandmarks = 12
	// mostWork is how many arcs may be looked at before no further halving is begun.
	mostWork = 50_000_000
)

// Bisection is the least that must be cut to part one half of the hosts from the other: the
// least in Gb/s and, among such cuts, in links. A switch whose traffic shares a rate counts as a link.
type Bisection struct {
	Links int `json:"links"`
	// Rate is in Gb/s of data each way. It is 0 for no links, and if one of them has no limit.
	Rate float64 `json:"gbps"`
	// Exact is false if a halving that was not tried might have a smaller cut.
	Exact bool `json:"exact"`
}

// bisect returns the least cut of some halvings, each of which lists the hosts of one half.
// To find the best halving is NP-hard.
func (g *graph) bisect(halvings iter.Seq[[]int]) (best Bisection) {
	if len(g.Hosts) < 2 {
		return Bisection{Exact: true}
	}
	n, least := g.network(), int64(math.MaxInt64)
	for half := range halvings {
		if n.work > mostWork {
			return best
		}
		if flow := n.maxFlow(half, least); flow < least {
			least, best = flow, n.cut()
		}
		if least == 0 {
			break
		}
	}
	best.Exact = least == 0 || len(g.Hosts) <= fewHosts
	return best
}

// halvings yields the likely ones first, and then all if there are few.
func (g *graph) halvings(hops [][]uint16) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		graphs := []*graph{g}
		if len(g.down) > 0 { // the best cut of the whole fabric is likely to be a good one still
			graphs = append(graphs, working(Unused(g.Fabric)))
		}
		hosts := slices.Concat(graphs[len(graphs)-1].hostsByLeaf()...)
		if !yield(hosts[:len(hosts)/2]) {
			return
		}
		for _, pair := range g.landmarks(hops) {
			for _, in := range graphs {
				if !yield(in.nearerHalf(hosts, pair)) {
					return
				}
			}
		}
		if len(hosts) <= fewHosts {
			allHalvings(len(hosts), yield)
		}
	}
}

func allHalvings(hosts int, yield func([]int) bool) {
	// Of two equal halves, it is enough to try the one without the last host.
	for set := range uint(1) << (hosts - 1 + hosts%2) {
		if bits.OnesCount(set) != hosts/2 {
			continue
		}
		var half []int
		for rest := set; rest != 0; rest &= rest - 1 {
			half = append(half, bits.TrailingZeros(rest))
		}
		if !yield(half) {
			return
		}
	}
}

// landmarks returns pairs of nodes between which a small cut may run: the ends of failed links,
// two switches that are far apart, and any two of the most central switch and its neighbours.
func (g *graph) landmarks(hops [][]uint16) (pairs [][2]fabric.Node) {
	for _, l := range g.down[:min(len(g.down), mostLandmarks)] {
		pairs = append(pairs, l.Ends)
	}
	if len(hops) == 0 {
		return pairs
	}
	centre, least := 0, math.MaxInt
	for i, row := range hops {
		end, unreached := farthest(row)
		if remoteness := unreached*len(row) + int(row[end]); remoteness < least {
			centre, least = i, remoteness
		}
	}
	edge, _ := farthest(hops[centre])
	opposite, _ := farthest(hops[edge])
	pairs = append(pairs, [2]fabric.Node{g.switchNode(edge), g.switchNode(opposite)})

	around := []fabric.Node{g.switchNode(centre)}
	for _, n := range g.near[around[0]] {
		if !g.IsPort(n) && len(around) <= mostLandmarks {
			around = append(around, n)
		}
	}
	for i, a := range around {
		for _, b := range around[i+1:] {
			pairs = append(pairs, [2]fabric.Node{a, b})
		}
	}
	return pairs
}

// nearerHalf returns the half of the hosts that is nearest to one node, compared with another. Ties keep their order.
func (g *graph) nearerHalf(hosts []int, pair [2]fabric.Node) []int {
	var distance [2][]int
	for side, n := range pair {
		distance[side] = slices.Repeat([]int{far}, len(hosts))
		for port, links := range g.distances(n)[:len(g.Ports)] {
			host := g.Ports[port].Host
			distance[side][host] = min(distance[side][host], links)
		}
	}
	lean := func(host int) int { return distance[0][host] - distance[1][host] }
	return slices.SortedStableFunc(slices.Values(hosts), func(a, b int) int { return cmp.Compare(lean(a), lean(b)) })[:len(hosts)/2]
}
