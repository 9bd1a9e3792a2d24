// Package fabric describes a cluster's hosts, switches and links, and reads that from presets and files.
package fabric

import "time"

// The limits of a fabric.
const (
	MaxHosts    = 4096
	MaxPorts    = 8192 // of all adapters together
	MaxSwitches = 4096
	MaxLinks    = 32768
	// MaxLanes is the standard's number of virtual lanes for data.
	MaxLanes      = 15
	ServiceLevels = 16
)

// Fabric is a description that has passed its checks. Names are unique among hosts and
// switches, whatever their letter case.
type Fabric struct {
	Name     string   `json:"name"` // the preset, or the file
	Hosts    []Host   `json:"hosts"`
	Ports    []Port   `json:"ports"` // by host, then adapter, then number
	Switches []Switch `json:"switches"`
	Links    []Link   `json:"links"`

	// Adaptive has a switch pick the least loaded of the shortest ways for each packet.
	Adaptive bool `json:"adaptive"`
	// Weights has an entry of at least 1 for each virtual lane.
	Weights []int `json:"weights"`
	// LaneOf maps service levels to virtual lanes.
	LaneOf [ServiceLevels]int `json:"lane_of"`

	// Grid gives the sides of a mesh, torus or hypercube. Its switches count along the first side first.
	Grid []int `json:"grid,omitempty"`
}

// Host is a machine.
type Host struct {
	Name     string `json:"name"`
	Adapters int    `json:"adapters"`
	Ports    int    `json:"ports"` // of each adapter
}

// Port is an adapter's. It has at most one link, and forwards nothing.
type Port struct {
	Host    int `json:"host"`
	Adapter int `json:"adapter"` // from 0
	Num     int `json:"num"`     // from 1
}

// Switch forwards packets.
type Switch struct {
	Name    string        `json:"name"`
	Latency time.Duration `json:"latency"`
	// Shared, unless 0, is the Gb/s that all of its traffic shares, as on a bus.
	Shared float64 `json:"shared,omitempty"`
}

// Node is an index in Ports or, from the end of those on, in Switches.
type Node int

// Link carries its Speed in each direction.
type Link struct {
	Ends  [2]Node `json:"ends"`
	Speed Speed   `json:"speed"`
}

// Speed is a link's. The zero Speed takes no time.
type Speed struct {
	Name   string  `json:"name,omitempty"` // such as "QDR"; empty unless it is a preset
	Width  int     `json:"width,omitempty"`
	Rate   float64 `json:"rate"`   // Gb/s of data, over all of its width
	Signal float64 `json:"signal"` // Gb/s with the encoding
	// Latency is that of a message between two adapters of this speed. Between switches it plays no part.
	Latency time.Duration `json:"latency"`
}

// Nodes returns how many ports and switches there are.
func (f *Fabric) Nodes() int { return len(f.Ports) + len(f.Switches) }

// IsPort reports whether n is an adapter's port, and not a switch.
func (f *Fabric) IsPort(n Node) bool { return int(n) < len(f.Ports) }

// Switch returns the switch that n is.
func (f *Fabric) Switch(n Node) *Switch { return &f.Switches[int(n)-len(f.Ports)] }

// Plain returns the fabric of a daemon that was given none: one host, whose ports a switch joins in no time.
func Plain(adapters, ports int) *Fabric {
	f := &Fabric{Hosts: []Host{{"host0", adapters, ports}}, Switches: []Switch{{Name: "switch"}}, Weights: []int{1}}
	for i := range adapters * ports {
		f.Ports = append(f.Ports, Port{Adapter: i / ports, Num: i%ports + 1})
		f.Links = append(f.Links, Link{Ends: [2]Node{Node(i), Node(adapters * ports)}})
	}
	return f
}
