package subnet

import (
	"math"
	"slices"

	"github.com/softhca/softhca/internal/fabric"
)

const unreached = math.MaxUint16

// tables are the subnet manager's result. Their rows are by switch.
type tables struct {
	// exit has a row for each port: the index in Subnet.exits of the way towards it.
	exit [][]uint16
	// distance has a row for each switch that has ports: how many links lie between.
	distance [][]uint16
}

func (s *Subnet) switchIndex(n fabric.Node) int { return int(n) - len(s.fabric.Ports) }

// joinsSwitches reports whether c, which leads from a switch, works and leads to another.
func (s *Subnet) joinsSwitches(c *channel) bool { return c.up && !s.fabric.IsPort(c.to) }

// spread fills in how many working links lie between each switch and the nearest of those in
// order, which are at 0. It returns all that it reaches, nearest first.
func (s *Subnet) spread(distance []uint16, order []fabric.Node) []fabric.Node {
	for i := range distance {
		distance[i] = unreached
	}
	for _, n := range order {
		distance[s.switchIndex(n)] = 0
	}
	for i := 0; i < len(order); i++ {
		for _, c := range s.exits[order[i]] {
			if s.joinsSwitches(c) && distance[s.switchIndex(c.to)] == unreached {
				distance[s.switchIndex(c.to)], order = distance[s.switchIndex(order[i])]+1, append(order, c.to)
			}
		}
	}
	return order
}

// orient ranks the switches by their distance from adapters, and marks the channels that climb.
// Routes that only climb and then descend cannot wait for each other's credits in a circle. So a
// packet that climbs after descending moves to the next class of buffers, and no routes deadlock.
func (s *Subnet) orient() {
	var leaves []fabric.Node
	for n := fabric.Node(len(s.fabric.Ports)); int(n) < s.fabric.Nodes(); n++ {
		if slices.ContainsFunc(s.exits[n], func(c *channel) bool { return s.fabric.IsPort(c.to) }) {
			leaves = append(leaves, n)
		}
	}
	rank := make([]int, s.fabric.Nodes()) // ports have 0
	for i, n := range s.spread(make([]uint16, len(s.fabric.Switches)), leaves) {
		rank[n] = i + 1
	}
	for i := range s.channels {
		c := &s.channels[i]
		c.climbs = rank[c.to] > rank[c.from]
	}
}

// route gives each switch one of its shortest ways to each port: the one that the fewest pairs
// of ports use so far. On a fat tree that spreads destinations over the spines in turn.
func (s *Subnet) route() {
	f, t := s.fabric, &s.tables
	if t.exit == nil {
		t.exit, t.distance = make([][]uint16, len(f.Ports)), make([][]uint16, len(f.Switches))
	}
	senders := make([]int, len(f.Switches))
	for port := range fabric.Node(len(f.Ports)) {
		if leaf, linked := s.leafOf(port); linked {
			senders[s.switchIndex(leaf)]++
		}
	}
	pairs := make([][]int, len(f.Switches)) // by exit
	for i := range pairs {
		pairs[i] = make([]int, len(s.exits[len(f.Ports)+i]))
	}
	var order []fabric.Node
	ways, passing := make([][]uint16, len(f.Switches)), make([]int, len(f.Switches))
	for i, count := range senders {
		if count == 0 {
			continue
		}
		leaf := fabric.Node(len(f.Ports) + i)
		if t.distance[i] == nil {
			t.distance[i] = make([]uint16, len(f.Switches))
		}
		order = s.spread(t.distance[i], append(order[:0], leaf))
		for _, n := range order[1:] {
			ways[s.switchIndex(n)] = s.appendWays(ways[s.switchIndex(n)][:0], n, t.distance[i])
		}
		for index, last := range s.exits[leaf] {
			if !last.up || !f.IsPort(last.to) {
				continue
			}
			if t.exit[last.to] == nil {
				t.exit[last.to] = make([]uint16, len(f.Switches))
			}
			exit := t.exit[last.to]
			exit[i] = uint16(index)
			copy(passing, senders)
			for _, n := range slices.Backward(order[1:]) {
				at := s.switchIndex(n)
				exit[at] = slices.MinFunc(ways[at], func(a, b uint16) int { return pairs[at][a] - pairs[at][b] })
				pairs[at][exit[at]] += passing[at]
				passing[s.switchIndex(s.exits[n][exit[at]].to)] += passing[at]
			}
		}
	}
}

// appendWays appends the exits of a switch that lead nearer.
func (s *Subnet) appendWays(ways []uint16, at fabric.Node, distance []uint16) []uint16 {
	for i, c := range s.exits[at] {
		if s.leadsNearer(c, distance) {
			ways = append(ways, uint16(i))
		}
	}
	return ways
}

func (s *Subnet) leadsNearer(c *channel, distance []uint16) bool {
	return s.joinsSwitches(c) && distance[s.switchIndex(c.to)] < distance[s.switchIndex(c.from)]
}

// leafOf returns the switch to which a port has a working link, if it has.
func (s *Subnet) leafOf(port fabric.Node) (leaf fabric.Node, linked bool) {
	if len(s.exits[port]) == 0 {
		return 0, false
	}
	c := s.exits[port][0]
	return c.to, c.up && !s.fabric.IsPort(c.to)
}

// lookUp returns the way that a switch's table gives to a port, and the distances to that one's switch.
func (s *Subnet) lookUp(at, port fabric.Node) (way *channel, distance []uint16) {
	leaf, linked := s.leafOf(port)
	if !linked {
		return nil, nil
	}
	if distance = s.tables.distance[s.switchIndex(leaf)]; distance[s.switchIndex(at)] == unreached {
		return nil, nil
	}
	return s.exits[at][s.tables.exit[port][s.switchIndex(at)]], distance
}

// choose returns the channel on which a switch forwards a packet, or nil.
func (s *Subnet) choose(at, port fabric.Node) *channel {
	best, distance := s.lookUp(at, port)
	if !s.fabric.Adaptive || best == nil || best.to == port || best.load == 0 {
		return best
	}
	for _, c := range s.exits[at] {
		if c.load < best.load && s.leadsNearer(c, distance) {
			best = c
		}
	}
	return best
}

// Reaches reports whether working links join two ports.
func (s *Subnet) Reaches(from, to fabric.Node) bool {
	if len(s.exits[from]) == 0 || !s.exits[from][0].up {
		return false
	}
	next := s.exits[from][0].to
	if from == to || s.fabric.IsPort(next) {
		return from == to || next == to
	}
	way, _ := s.lookUp(next, to)
	return way != nil
}

// Trace follows the tables between two ports that reach each other.
func (s *Subnet) Trace(from, to fabric.Node) (r fabric.Route) {
	for at := from; at != to; {
		c, choices := s.exits[at][0], 1
		if at != from {
			var distance []uint16
			c, distance = s.lookUp(at, to)
			choices = max(len(s.appendWays(nil, at, distance)), 1)
		}
		r.Hops, at = append(r.Hops, fabric.Hop{Link: c.link, From: at, To: c.to, Choices: choices}), c.to
	}
	return r
}
