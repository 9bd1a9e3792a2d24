package picture

import "slices"

// Diameter is the longest of the shortest paths.
type Diameter struct {
	SwitchHops int `json:"switch_hops"` // between two switches
	HostLinks  int `json:"host_links"`  // between two hosts, from the ports that are nearest
	// Apart counts the pairs of hosts that no path joins, which the other figures leave out.
	Apart int `json:"pairs_apart"`
}

// switchHops returns the distance between each two switches. It is most of the work of Measure,
// so it searches a compact copy of the graph.
func (g *graph) switchHops() [][]uint16 {
	count := len(g.Switches)
	near := make([][]uint16, count)
	for i := range near {
		for _, n := range g.near[g.switchNode(i)] {
			if !g.IsPort(n) {
				near[i] = append(near[i], uint16(g.switchIndex(n)))
			}
		}
	}
	hops, queue := make([][]uint16, count), make([]uint16, 0, count)
	for from := range hops {
		row := slices.Repeat([]uint16{far}, count)
		row[from], queue = 0, append(queue[:0], uint16(from))
		for i := 0; i < len(queue); i++ {
			further := row[queue[i]] + 1
			for _, next := range near[queue[i]] {
				if row[next] == far {
					row[next], queue = further, append(queue, next)
				}
			}
		}
		hops[from] = row
	}
	return hops
}

// farthest returns where a row of switchHops has its longest path, and how many switches it does not reach.
func farthest(row []uint16) (index, unreached int) {
	longest := -1
	for i, hops := range row {
		if hops == far {
			unreached++
		} else if int(hops) > longest {
			index, longest = i, int(hops)
		}
	}
	return index, unreached
}

func (g *graph) diameter(hops [][]uint16) (d Diameter) {
	for _, row := range hops {
		i, _ := farthest(row)
		d.SwitchHops = max(d.SwitchHops, int(row[i]))
	}
	backToBack := make([][]int, len(g.Hosts))
	for port, p := range g.Ports {
		if near := g.near[port]; len(near) > 0 && g.IsPort(near[0]) {
			backToBack[p.Host] = append(backToBack[p.Host], g.Ports[near[0]].Host)
		}
	}
	leaves := g.leaves()
	for a := range g.Hosts {
		for b := range a {
			links := far
			for _, from := range leaves[a] {
				for _, to := range leaves[b] {
					links = min(links, int(hops[from][to])+2)
				}
			}
			switch {
			case slices.Contains(backToBack[a], b):
				d.HostLinks = max(d.HostLinks, 1)
			case links == far:
				d.Apart++
			default:
				d.HostLinks = max(d.HostLinks, links)
			}
		}
	}
	return d
}
