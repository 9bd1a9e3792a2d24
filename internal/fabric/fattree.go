package fabric

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

const (
	usualRadix = 36
	maxRadix   = 256
	maxLevels  = 3
	maxTaper   = 32
)

// tree is the shape of a fat tree. Only its leaves taper.
type tree struct{ radix, taper, levels int }

// leafPorts returns how many of a leaf's ports lead down to adapters.
func (t tree) leafPorts() int { return t.radix / (t.taper + 1) * t.taper }

// capacity returns how many adapter ports a full tree has.
func (t tree) capacity() int {
	return [...]int{1: t.radix, 2: t.leafPorts() * t.radix, 3: t.leafPorts() * (t.radix / 2) * t.radix}[t.levels]
}

func buildFatTree(b *builder, settings *value) error {
	var t tree
	var hosts int
	var failed [4]error
	hosts, failed[0] = settings.get("hosts").number(0, 1, MaxHosts)
	t.radix, failed[1] = settings.get("radix").number(0, 2, maxRadix)
	t.levels, failed[2] = settings.get("levels").number(0, 1, maxLevels)
	t.taper, failed[3] = readTaper(settings.get("taper"))
	switch err := cmp.Or(failed[:]...); {
	case err != nil:
		return err
	case t.taper > 1 && t.levels == 1:
		return settings.get("taper").errorf("one level has no uplinks to taper; leave out taper or levels")
	case t.radix != 0 && t.radix <= t.taper:
		return settings.get("radix").mustBe("at least %d for a taper of %d", t.taper+1, t.taper)
	}
	switch {
	case hosts == 0 && t.radix == 0:
		hosts = 8
	case hosts == 0:
		hosts = max(1, tree{t.radix, t.taper, cmp.Or(t.levels, 2)}.capacity()/(b.adapters*b.ports))
	}
	if b.addHosts(min(hosts, MaxHosts+1)); b.tooLarge != nil {
		return b.tooLarge
	}
	if t = t.fit(len(b.Ports)); t.capacity() < len(b.Ports) {
		return fmt.Errorf("a fat tree with radix=%d, taper=%d and levels=%d holds %d adapter ports, and the hosts have %d; give it a larger radix, or fewer hosts",
			t.radix, t.taper, t.levels, t.capacity(), len(b.Ports))
	}
	b.addTree(t)
	return nil
}

// readTaper reads "2" or "2:1".
func readTaper(v *value) (int, error) {
	if v == nil {
		return 1, nil
	}
	taper, err := strconv.Atoi(strings.TrimSuffix(squeeze(v.text), ":1"))
	if err != nil || taper < 1 || taper > maxTaper {
		return 0, v.mustBe("a whole number from 1 to %d, such as 2 or 2:1", maxTaper)
	}
	return taper, nil
}

// fit chooses what was left open.
func (t tree) fit(ports int) tree {
	if t.radix == 0 {
		if small, ok := t.shrink(ports); ok {
			return small
		}
		t.radix = usualRadix
	}
	if t.levels == 0 {
		for t.levels = min(t.taper, 2); t.levels < maxLevels && t.capacity() < ports; {
			t.levels++
		}
	}
	return t
}

// shrink finds the smallest radix that will do, since a few hosts on one large switch would make
// no tree. It prefers an even number of full leaves, for which the bisection is the textbook's.
func (t tree) shrink(ports int) (best tree, ok bool) {
	t.levels = cmp.Or(t.levels, 2)
	for t.radix = t.taper + 1; t.radix <= usualRadix; t.radix++ {
		switch {
		case t.capacity() < ports || t.radix%(t.taper+1) != 0:
		case ports%(2*t.leafPorts()) == 0:
			return t, true
		case !ok:
			best, ok = t, true
		}
	}
	return best, ok
}

func (b *builder) addTree(t tree) {
	if t.levels == 1 {
		b.attachPorts(b.addSwitches("leaf", 1), t.radix)
		return
	}
	// What would fit under one switch is split in two, or the level above would carry nothing.
	down := t.leafPorts()
	if len(b.Ports) <= down {
		down = divideUp(len(b.Ports), 2)
	}
	leaves, up := divideUp(len(b.Ports), down), divideUp(down, t.taper)
	leaf := b.addSwitches("leaf", leaves)
	b.attachPorts(leaf, down)
	if t.levels == 2 {
		spines := fewestAbove(leaves, up, t.radix)
		spine := b.addSwitches("spine", spines)
		for i := range leaves {
			b.addUplinks(leaf+Node(i), up, spine, spines)
		}
		return
	}

	// A pod is some leaves and a spine for each of their uplinks. The nth spines of all pods share a group of cores.
	podLeaves := t.radix / 2
	if leaves <= podLeaves {
		podLeaves = divideUp(leaves, 2)
	}
	pods := divideUp(leaves, podLeaves)
	group := fewestAbove(pods, podLeaves, t.radix)
	spine, core := b.addSwitches("spine", pods*up), b.addSwitches("core", up*group)
	for i := range leaves {
		b.addUplinks(leaf+Node(i), up, spine+Node(i/podLeaves*up), up)
	}
	for i := range pods * up {
		b.addUplinks(spine+Node(i), podLeaves, core+Node(i%up*group), group)
	}
}

// fewestAbove returns how few switches can take equal shares of the uplinks of each switch below.
func fewestAbove(below, uplinks, radix int) int {
	above := 1
	for uplinks%above != 0 || below*uplinks/above > radix {
		above++
	}
	return above
}

// addUplinks shares a switch's uplinks among the switches from first on, in their order.
func (b *builder) addUplinks(from Node, uplinks int, first Node, above int) {
	for i := range above {
		b.addLinks(uplinks/above, from, first+Node(i), b.speed)
	}
}

func divideUp(n, by int) int { return (n + by - 1) / by }
