package fabric

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// These are a daemon's limits for one host.
const (
	maxAdapters     = 64
	maxAdapterPorts = 8
)

const maxWeight = 255

// commonKeys apply to every topology, and to explicit links.
var commonKeys = []string{"hosts", "link", "adapters", "ports", "routing", "switch_latency", "lanes", "service_levels"}

// builder makes a Fabric, and stops it from growing past the limits. Hosts come first, because
// the switches' numbers follow those of the ports.
type builder struct {
	Fabric
	// What holds for a host, switch or link that says nothing else.
	adapters, ports int
	latency         time.Duration
	speed           Speed

	// tooLarge is the first limit that was passed. From then on nothing is added.
	tooLarge error
}

// newBuilder reads the common keys, but for hosts.
func newBuilder(settings *value) (*builder, error) {
	b := &builder{}
	var routing int
	var failed [6]error
	b.speed, failed[0] = settings.get("link").speed(speedOf["edr4x"])
	b.adapters, failed[1] = settings.get("adapters").number(1, 1, maxAdapters)
	b.ports, failed[2] = settings.get("ports").number(1, 1, maxAdapterPorts)
	b.latency, failed[3] = settings.get("switch_latency").latency(0)
	routing, failed[4] = settings.get("routing").word([]string{"static", "adaptive"})
	failed[5] = b.readLanes(settings.get("lanes"), settings.get("service_levels"))
	b.Adaptive = routing == 1
	return b, cmp.Or(failed[:]...)
}

func (b *builder) readLanes(weights, levels *value) (err error) {
	if b.Weights = []int{1}; weights != nil {
		if b.Weights, err = weights.numbers(":,", MaxLanes, 1, maxWeight); err != nil {
			return err
		}
	}
	for level := range b.LaneOf {
		b.LaneOf[level] = level % len(b.Weights)
	}
	if levels == nil {
		return nil
	}
	lanes, err := levels.numbers(":,", ServiceLevels, 0, MaxLanes-1)
	if err != nil {
		return err
	}
	if last := slices.Max(lanes); last >= len(b.Weights) {
		return levels.errorf("service_levels names lane %d, but the last lane is %d; give lanes a weight for each", last, len(b.Weights)-1)
	}
	copy(b.LaneOf[:], lanes)
	return nil
}

// room reports whether the fabric may have that many of something.
func (b *builder) room(what string, count, limit int) bool {
	if b.tooLarge == nil && count > limit {
		b.tooLarge = fmt.Errorf("the fabric has over %d %s, which is the limit", limit, what)
	}
	return b.tooLarge == nil
}

func (b *builder) addHost(h Host) {
	if !b.room("hosts", len(b.Hosts)+1, MaxHosts) || !b.room("adapter ports", len(b.Ports)+h.Adapters*h.Ports, MaxPorts) {
		return
	}
	for i := range h.Adapters * h.Ports {
		b.Ports = append(b.Ports, Port{Host: len(b.Hosts), Adapter: i / h.Ports, Num: i%h.Ports + 1})
	}
	b.Hosts = append(b.Hosts, h)
}

func (b *builder) addSwitch(s Switch) {
	if b.room("switches", len(b.Switches)+1, MaxSwitches) {
		b.Switches = append(b.Switches, s)
	}
}

// addLinks adds parallel links.
func (b *builder) addLinks(count int, from, to Node, speed Speed) {
	if b.room("links", len(b.Links)+count, MaxLinks) {
		for range count {
			b.Links = append(b.Links, Link{[2]Node{from, to}, speed})
		}
	}
}

// addHosts adds host0, host1 and so on.
func (b *builder) addHosts(count int) {
	for i := range count {
		b.addHost(Host{fmt.Sprint("host", i), b.adapters, b.ports})
	}
}

// addSwitches adds switches whose names count from 0, and returns the first.
func (b *builder) addSwitches(name string, count int) Node {
	first := Node(b.Nodes())
	for i := 0; i < count && b.tooLarge == nil; i++ {
		b.addSwitch(Switch{Name: fmt.Sprint(name, i), Latency: b.latency})
	}
	return first
}

// attachPorts links all adapter ports, in order and so many to each, to the switches from first on.
func (b *builder) attachPorts(first Node, each int) {
	for port := range b.Ports {
		b.addLinks(1, Node(port), first+Node(port/each), b.speed)
	}
}
