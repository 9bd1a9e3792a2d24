package fabric

import (
	"cmp"
	"math/bits"
	"slices"
)

// maxDims is that of the largest hypercube.
const maxDims = 12

// topology is a family of fabrics, which presets and files choose from by the same keys.
type topology struct {
	name  string
	own   []string // keys, besides the common ones
	build func(b *builder, settings *value) error
}

var topologies = []topology{
	{"bus", nil, buildBus},
	{"crossbar", nil, buildCrossbar},
	{"fattree", []string{"radix", "taper", "levels"}, buildFatTree},
	{"mesh", []string{"dims"}, func(b *builder, s *value) error { return buildGrid(b, s, false) }},
	{"torus", []string{"dims"}, func(b *builder, s *value) error { return buildGrid(b, s, true) }},
	{"hypercube", []string{"dims"}, buildHypercube},
}

func topologyNames() (names []string) {
	for _, t := range topologies {
		names = append(names, t.name)
	}
	return names
}

func (t topology) keys() []string { return slices.Concat(commonKeys, t.own) }

func (t topology) generate(settings *value) (*Fabric, error) {
	b, err := newBuilder(settings)
	if err != nil {
		return nil, err
	}
	if err := t.build(b, settings); err != nil || b.tooLarge != nil {
		size := cmp.Or(settings.get("hosts"), settings.get("dims"), settings.get("radix"), settings.get("topology"))
		return nil, size.blame(cmp.Or(err, b.tooLarge))
	}
	return &b.Fabric, nil
}

func buildCrossbar(b *builder, settings *value) error { return buildStar(b, settings, "switch") }

func buildBus(b *builder, settings *value) error {
	err := buildStar(b, settings, "bus")
	for i := range b.Switches {
		b.Switches[i].Shared = b.speed.Rate
	}
	return err
}

func buildStar(b *builder, settings *value, name string) error {
	hosts, err := settings.get("hosts").number(2, 1, MaxHosts)
	if err != nil {
		return err
	}
	b.addHosts(hosts)
	b.attachPorts(b.addSwitches(name, 1), len(b.Ports))
	return nil
}

func buildGrid(b *builder, settings *value, wrap bool) error {
	hosts, err := settings.get("hosts").number(16, 2, MaxHosts)
	if err != nil {
		return err
	}
	sides := squarest(hosts)
	if dims := settings.get("dims"); dims != nil {
		if sides, err = dims.numbers("xX*:,", maxDims, 2, MaxHosts); err != nil {
			return err
		}
	}
	return b.addGrid(settings, sides, wrap)
}

// squarest returns the sides of the rectangle of that area that is nearest to a square, or of a line.
func squarest(area int) []int {
	sides := []int{area}
	for side := 2; side*side <= area; side++ {
		if area%side == 0 {
			sides = []int{area / side, side}
		}
	}
	return sides
}

func buildHypercube(b *builder, settings *value) error {
	hosts, err := settings.get("hosts").number(8, 2, MaxHosts)
	if err != nil {
		return err
	}
	dims := bits.Len(uint(hosts)) - 1
	if hosts != 1<<dims {
		return settings.get("hosts").mustBe("a power of two in a hypercube, such as %d or %d", 1<<dims, 2<<dims)
	}
	if dims, err = settings.get("dims").number(dims, 1, maxDims); err != nil {
		return err
	}
	return b.addGrid(settings, slices.Repeat([]int{2}, dims), false)
}

// addGrid adds a switch with one host at each point of a grid.
func (b *builder) addGrid(settings *value, sides []int, wrap bool) error {
	points := 1
	for _, side := range sides {
		if points *= side; !b.room("hosts", points, MaxHosts) {
			return settings.get("dims").blame(b.tooLarge)
		}
	}
	if _, err := settings.get("hosts").number(points, points, points); err != nil {
		return settings.get("hosts").mustBe("left out, or the %d that dims makes", points)
	}
	b.Grid = sides
	b.addHosts(points)
	first := b.addSwitches("switch", points)
	b.attachPorts(first, b.adapters*b.ports)
	for point := range points {
		here, stride := first+Node(point), 1
		for _, side := range sides {
			switch place := point / stride % side; {
			case place < side-1:
				b.addLinks(1, here, here+Node(stride), b.speed)
			case wrap && side > 2: // on a side of 2 the ends are neighbours already
				b.addLinks(1, here, here-Node(place*stride), b.speed)
			}
			stride *= side
		}
	}
	return nil
}
