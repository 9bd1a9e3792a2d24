package show

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/picture"
	"github.com/softhca/softhca/internal/words"
)

// mostNamed is how many lines of one kind a summary has.
const mostNamed = 16

// Topology returns a summary of a fabric, which stays short however large that is.
func Topology(s *fabric.Status, m picture.Measures) string {
	f, t := s.Fabric, &table{}
	t.row("fabric", cmp.Or(f.Name, `none: the ports are joined in no time; "hcad --fabric" gives one`))
	t.list("hosts", tally(len(f.Hosts), func(i int) (string, string) {
		h := f.Hosts[i]
		return fmt.Sprintf("with %s of %s", words.Counted(h.Adapters, "adapter"), words.Counted(h.Ports, "port")), h.Name
	}))
	t.list("switches", switchKinds(f))
	if len(f.Grid) > 0 {
		t.row("grid", joined(f.Grid, " x "))
	}
	t.list("links", tally(len(f.Links), func(i int) (string, string) { return "of " + f.Links[i].Speed.String(), "" }))
	t.row("routing", routing(f))
	if len(f.Weights) == 1 {
		t.row("lanes", 1)
	} else {
		t.row("lanes", fmt.Sprintf("%d, weighted %s; by service level %s", len(f.Weights), joined(f.Weights, ":"), joined(f.LaneOf[:], " ")))
	}
	t.row("slowdown", s.Slowdown)
	t.row("diameter", fmt.Sprintf("%s between switches, %s from host to host", words.Counted(m.Diameter.SwitchHops, "hop"), words.Counted(m.Diameter.HostLinks, "link")))
	if m.Diameter.Apart > 0 {
		t.row("", fmt.Sprintf("leaving out %s of hosts that no path joins", words.Counted(m.Diameter.Apart, "pair")))
	}
	t.row("bisection", bisection(len(f.Hosts), m.Bisection))
	var down []string
	for i, l := range s.Links {
		if !l.Up {
			down = append(down, f.LinkName(i))
		}
	}
	t.list("down", down)
	return t.String()
}

// list adds a row for each of the first few lines, with a label before the first.
func (t *table) list(label string, lines []string) {
	if len(lines) == 0 {
		lines = []string{"none"}
	} else if more := len(lines) - mostNamed; more > 1 {
		lines = append(lines[:mostNamed:mostNamed], fmt.Sprintf("and %d more, which --json lists", more))
	}
	for _, line := range lines {
		t.row(label, line)
		label = ""
	}
}

// tally returns a line for each kind among some things, with their number and any names.
func tally(count int, describe func(i int) (kind, name string)) (lines []string) {
	var kinds []string
	names := map[string][]string{}
	for i := range count {
		kind, name := describe(i)
		if names[kind] == nil {
			kinds = append(kinds, kind)
		}
		names[kind] = append(names[kind], name)
	}
	for _, kind := range kinds {
		all := names[kind]
		line := fmt.Sprint(len(all), " ", kind)
		if len(all) > 4 {
			all = []string{all[0], all[1], "...", all[len(all)-1]}
		}
		if all[0] != "" {
			line += ": " + strings.Join(all, ", ")
		}
		lines = append(lines, line)
	}
	return lines
}

func switchKinds(f *fabric.Fabric) []string {
	toHosts, toSwitches := make([]int, f.Nodes()), make([]int, f.Nodes())
	for _, l := range f.Links {
		for side, end := range l.Ends {
			if f.IsPort(l.Ends[1-side]) {
				toHosts[end]++
			} else {
				toSwitches[end]++
			}
		}
	}
	return tally(len(f.Switches), func(i int) (kind, name string) {
		s, n := f.Switches[i], len(f.Ports)+i
		switch {
		case toSwitches[n] == 0:
			kind = fmt.Sprintf("with %s to hosts", words.Counted(toHosts[n], "link"))
		case toHosts[n] == 0:
			kind = fmt.Sprintf("with %s to switches", words.Counted(toSwitches[n], "link"))
		default:
			kind = fmt.Sprintf("with %s to hosts and %d to switches", words.Counted(toHosts[n], "link"), toSwitches[n])
		}
		if s.Shared > 0 {
			kind += ", sharing " + gigabits(s.Shared)
		}
		if s.Latency > 0 {
			kind += fmt.Sprint(", taking ", s.Latency)
		}
		return kind, s.Name
	})
}

func routing(f *fabric.Fabric) string {
	if f.Adaptive {
		return "adaptive"
	}
	return "static"
}

func bisection(hosts int, b picture.Bisection) string {
	text := words.Counted(b.Links, "link")
	switch {
	case hosts < 2:
		return "none: there is one host"
	case b.Rate > 0:
		text += ", " + gigabits(b.Rate) + " each way"
	case b.Links > 0:
		text += ", with no limit to the rate"
	}
	if !b.Exact {
		return "at most " + text
	}
	return text
}

// Links returns a table of all links, with what each has carried from its first end and back.
func Links(s *fabric.Status) string {
	t := newTable("LINK ENDS SPEED STATE BYTES BYTES_BACK LOST")
	for i, l := range s.Links {
		t.row(i, s.Fabric.LinkName(i), s.Fabric.Links[i].Speed.Word(), upOrDown(l.Up), l.From[0].Bytes, l.From[1].Bytes, l.From[0].Lost+l.From[1].Lost)
	}
	return t.String()
}

// TopologyJSON returns a whole fabric as one object. Unlike a fabric.Status it goes by names, and says its units.
func TopologyJSON(s *fabric.Status, m picture.Measures) (string, error) {
	type object = map[string]any
	f := s.Fabric
	switches, links := []object{}, []object{}
	for _, sw := range f.Switches {
		switches = append(switches, object{"name": sw.Name, "latency_ns": sw.Latency, "shared_gbps": sw.Shared})
	}
	for i, l := range f.Links {
		there, back := s.Links[i].From[0], s.Links[i].From[1]
		links = append(links, object{
			"ends": []string{f.NodeName(l.Ends[0]), f.NodeName(l.Ends[1])}, "up": s.Links[i].Up,
			"speed": l.Speed.Word(), "data_gbps": l.Speed.Rate, "signalling_gbps": l.Speed.Signal, "latency_ns": l.Speed.Latency,
			"bytes": []uint64{there.Bytes, back.Bytes}, "packets": []uint64{there.Packets, back.Packets}, "lost": []uint64{there.Lost, back.Lost},
		})
	}
	return JSON([]object{{
		"fabric": f.Name, "hosts": f.Hosts, "switches": switches, "links": links, "grid": append([]int{}, f.Grid...),
		"routing": routing(f), "lanes": f.Weights, "service_levels": f.LaneOf, "slowdown": s.Slowdown, "time_ns": s.Now,
		"diameter": m.Diameter, "bisection": m.Bisection,
	}})
}

func joined(numbers []int, between string) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", between)
}

func gigabits(rate float64) string { return fmt.Sprintf("%.10g Gb/s", rate) }

func upOrDown(up bool) string {
	if up {
		return "up"
	}
	return "down"
}
