package picture

import (
	"math"
	"slices"

	"github.com/softhca/softhca/internal/fabric"
)

const (
	// A capacity is Mb/s above a count of links, so that the least cut is least in both, in that order.
	countBits = 16
	// unlimited stands for the Mb/s of a link that takes no time. That of all ports together fits a capacity.
	unlimited = 1 << 33
)

// network finds maximum flows between hosts, by Dinic's algorithm. Its first vertices are the
// hosts. Each is a source or a sink, so none forwards.
type network struct {
	hosts int
	arcs  []arc   // each beside its reverse
	out   [][]int // arcs, by vertex
	work  int

	isSink []bool
	level  []int // how many arcs with room lie between a vertex and the sources, or -1
	tried  []int // how many of a vertex's arcs are of no more use at these levels
}

type arc struct {
	to             int
	capacity, room int64
	rate           float64
}

func (g *graph) network() *network {
	n := &network{hosts: len(g.Hosts), out: make([][]int, len(g.Hosts)+2*len(g.Switches))}
	// A shared switch has one vertex to enter and one to leave, with its rate between them.
	vertices := func(node fabric.Node) (enter, leave int) {
		if g.IsPort(node) {
			return g.Ports[node].Host, g.Ports[node].Host
		}
		if enter = n.hosts + 2*g.switchIndex(node); g.Switch(node).Shared > 0 {
			return enter, enter + 1
		}
		return enter, enter
	}
	for i, s := range g.Switches {
		if enter, leave := vertices(g.switchNode(i)); enter != leave {
			n.add(enter, leave, s.Shared)
		}
	}
	for _, l := range g.up {
		enterA, leaveA := vertices(l.Ends[0])
		enterB, leaveB := vertices(l.Ends[1])
		n.add(leaveA, enterB, l.Speed.Rate)
		n.add(leaveB, enterA, l.Speed.Rate)
	}
	n.isSink, n.level, n.tried = make([]bool, len(n.out)), make([]int, len(n.out)), make([]int, len(n.out))
	return n
}

func (n *network) add(from, to int, rate float64) {
	megabits := int64(math.Round(rate * 1000))
	if rate == 0 {
		megabits = unlimited
	}
	n.out[from], n.out[to] = append(n.out[from], len(n.arcs)), append(n.out[to], len(n.arcs)+1)
	n.arcs = append(n.arcs, arc{to: to, capacity: megabits<<countBits + 1, rate: rate}, arc{to: from})
}

// maxFlow returns the most that can flow from some hosts to all others. It gives up once that is enough.
func (n *network) maxFlow(sources []int, enough int64) (flow int64) {
	for i := range n.arcs {
		n.arcs[i].room = n.arcs[i].capacity
	}
	for host := range n.hosts {
		n.isSink[host] = true
	}
	for _, host := range sources {
		n.isSink[host] = false
	}
	for flow < enough && n.findLevels(sources) {
		clear(n.tried)
		for _, host := range sources {
			flow += n.push(host, math.MaxInt64)
		}
	}
	return flow
}

// findLevels reports whether there is room on the way to any sink.
func (n *network) findLevels(sources []int) (open bool) {
	n.work += len(n.arcs) + len(n.out)
	for v := range n.level {
		n.level[v] = -1
	}
	for _, host := range sources {
		n.level[host] = 0
	}
	for queue := slices.Clone(sources); len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		if n.isSink[from] {
			open = true
			continue
		}
		for _, i := range n.out[from] {
			if a := &n.arcs[i]; a.room > 0 && n.level[a.to] < 0 {
				n.level[a.to], queue = n.level[from]+1, append(queue, a.to)
			}
		}
	}
	return open
}

// push sends up to most from a vertex to the sinks, along rising levels, and returns how much it sent.
func (n *network) push(from int, most int64) (sent int64) {
	if n.isSink[from] {
		return most
	}
	for ; n.tried[from] < len(n.out[from]); n.tried[from]++ {
		n.work++
		i := n.out[from][n.tried[from]]
		if a := &n.arcs[i]; a.room > 0 && n.level[a.to] == n.level[from]+1 {
			more := n.push(a.to, min(most-sent, a.room))
			a.room -= more
			n.arcs[i^1].room += more
			if sent += more; sent == most {
				break
			}
		}
	}
	return sent
}

// cut returns what limited a maxFlow that did not give up: the arcs out of what the sources still reach.
func (n *network) cut() (b Bisection) {
	limited := true
	for i := 0; i < len(n.arcs); i += 2 {
		if a, from := n.arcs[i], n.arcs[i+1].to; n.level[from] >= 0 && n.level[a.to] < 0 {
			b.Links, b.Rate, limited = b.Links+1, b.Rate+a.rate, limited && a.rate > 0
		}
	}
	if b.Rate = math.Round(b.Rate*1e6) / 1e6; !limited {
		b.Rate = 0
	}
	return b
}
