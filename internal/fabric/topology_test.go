package fabric_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/fabric"
)

func load(t testing.TB, name string) *fabric.Fabric {
	t.Helper()
	file, err := fabric.Load(name)
	if err != nil {
		t.Fatal(err)
	}
	checkSound(t, file.Fabric)
	return file.Fabric
}

// checkSound asserts what the rest of the stack assumes of any fabric.
func checkSound(t testing.TB, f *fabric.Fabric) {
	t.Helper()
	if len(f.Hosts) == 0 || len(f.Hosts) > fabric.MaxHosts || len(f.Ports) > fabric.MaxPorts ||
		len(f.Switches) > fabric.MaxSwitches || len(f.Links) > fabric.MaxLinks {
		t.Fatalf("%s has %d hosts, %d ports, %d switches and %d links", f.Name, len(f.Hosts), len(f.Ports), len(f.Switches), len(f.Links))
	}
	var ports []fabric.Port
	for i, h := range f.Hosts {
		for p := range h.Adapters * h.Ports {
			ports = append(ports, fabric.Port{Host: i, Adapter: p / h.Ports, Num: p%h.Ports + 1})
		}
	}
	if !slices.Equal(f.Ports, ports) {
		t.Fatalf("%s has the ports %v, want %v", f.Name, f.Ports, ports)
	}
	if slices.Min(f.Weights) < 1 || len(f.Weights) > fabric.MaxLanes || slices.Max(f.LaneOf[:]) >= len(f.Weights) {
		t.Fatalf("%s has the weights %v and the lanes %v", f.Name, f.Weights, f.LaneOf)
	}
	seen := map[string]bool{}
	for n, near := range neighbours(f) {
		node := fabric.Node(n)
		name := strings.ToLower(f.NodeName(node))
		if seen[name] || slices.Contains(near, node) || f.IsPort(node) && len(near) > 1 || !f.IsPort(node) && len(near) == 0 {
			t.Fatalf("in %s, %s is a second of that name, or is wrongly linked to %v", f.Name, name, near)
		}
		seen[name] = true
	}
}

func neighbours(f *fabric.Fabric) [][]fabric.Node {
	near := make([][]fabric.Node, f.Nodes())
	for _, l := range f.Links {
		near[l.Ends[0]] = append(near[l.Ends[0]], l.Ends[1])
		near[l.Ends[1]] = append(near[l.Ends[1]], l.Ends[0])
	}
	return near
}

// farthest returns the most links between the first port and another, or -1 if some node is cut off.
func farthest(f *fabric.Fabric) int {
	near, hops := neighbours(f), slices.Repeat([]int{-1}, f.Nodes())
	hops[0] = 0
	for queue := []fabric.Node{0}; len(queue) > 0; queue = queue[1:] {
		for _, n := range near[queue[0]] {
			if hops[n] < 0 {
				hops[n], queue = hops[queue[0]]+1, append(queue, n)
			}
		}
	}
	if slices.Contains(hops, -1) {
		return -1
	}
	return slices.Max(hops[:len(f.Ports)])
}

func largestRadix(f *fabric.Fabric) (radix int) {
	for _, near := range neighbours(f) {
		radix = max(radix, len(near))
	}
	return radix
}

// census returns text such as "8 host, 4 leaf, 2 spine, 16 links".
func census(f *fabric.Fabric) string {
	text, count := fmt.Sprintf("%d host, ", len(f.Hosts)), 0
	for i, s := range f.Switches {
		if count++; i+1 == len(f.Switches) || f.Switches[i+1].Name != fmt.Sprint(strings.TrimRight(s.Name, "0123456789"), count) {
			text, count = text+fmt.Sprintf("%d %s, ", count, strings.TrimRight(s.Name, "0123456789")), 0
		}
	}
	return text + fmt.Sprintf("%d links", len(f.Links))
}

func linkNames(f *fabric.Fabric) string {
	var names []string
	for i := range f.Links {
		names = append(names, f.LinkName(i))
	}
	return strings.Join(names, " ")
}

func TestTopologies(t *testing.T) {
	for _, c := range []struct {
		preset, census  string
		radix, farthest int
	}{
		{"bus:hosts=4", "4 host, 1 bus, 4 links", 4, 2},
		{"crossbar", "2 host, 1 switch, 2 links", 2, 2},
		{"crossbar:hosts=4096,ports=2", "4096 host, 1 switch, 8192 links", 8192, 2},
		{"fattree", "8 host, 4 leaf, 2 spine, 16 links", 4, 4},
		{"fattree:hosts=8", "8 host, 4 leaf, 2 spine, 16 links", 4, 4},
		{"fattree:hosts=8,taper=2:1", "8 host, 2 leaf, 1 spine, 12 links", 6, 4},
		{"fattree:hosts=7", "7 host, 4 leaf, 2 spine, 15 links", 4, 4},
		{"fattree:hosts=8,radix=36", "8 host, 1 leaf, 8 links", 8, 2},
		{"fattree:hosts=8,radix=36,levels=2", "8 host, 2 leaf, 1 spine, 16 links", 8, 4},
		{"fattree:hosts=8,radix=36,taper=2", "8 host, 2 leaf, 1 spine, 12 links", 6, 4},
		{"fattree:hosts=16,levels=3", "16 host, 8 leaf, 8 spine, 4 core, 48 links", 4, 6},
		{"fattree:hosts=64,taper=2", "64 host, 8 leaf, 4 spine, 96 links", 12, 4},
		{"fattree:hosts=72,radix=36", "72 host, 4 leaf, 2 spine, 144 links", 36, 4},
		{"fattree:radix=24", "288 host, 24 leaf, 12 spine, 576 links", 24, 4},
		{"fattree:hosts=288", "288 host, 24 leaf, 12 spine, 576 links", 24, 4},
		{"fattree:hosts=289,radix=24", "289 host, 25 leaf, 36 spine, 24 core, 1021 links", 24, 6},
		{"fattree:radix=36", "648 host, 36 leaf, 18 spine, 1296 links", 36, 4},
		{"fattree:hosts=648", "648 host, 36 leaf, 18 spine, 1296 links", 36, 4},
		{"fattree:hosts=649", "649 host, 37 leaf, 54 spine, 36 core, 2287 links", 36, 6},
		{"fattree:hosts=1024", "1024 host, 57 leaf, 72 spine, 36 core, 3346 links", 36, 6},
		{"fattree:radix=16,levels=3", "1024 host, 128 leaf, 128 spine, 64 core, 3072 links", 16, 6},
		{"mesh:dims=4x4", "16 host, 16 switch, 40 links", 5, 8},
		{"mesh:hosts=12", "12 host, 12 switch, 29 links", 5, 7},
		{"mesh:hosts=5", "5 host, 5 switch, 9 links", 3, 6},
		{"torus:dims=4x4", "16 host, 16 switch, 48 links", 5, 6},
		{"torus:dims=4x4x4,hosts=64", "64 host, 64 switch, 256 links", 7, 8},
		{"torus:dims=2x2", "4 host, 4 switch, 8 links", 3, 4},
		{"hypercube:hosts=16", "16 host, 16 switch, 48 links", 5, 6},
		{"hypercube:dims=12", "4096 host, 4096 switch, 28672 links", 13, 14},
	} {
		f := load(t, c.preset)
		if census(f) != c.census || largestRadix(f) != c.radix || farthest(f) != c.farthest {
			t.Errorf("%s has %s, radix %d, %d links across; want %s, %d, %d", c.preset, census(f), largestRadix(f), farthest(f), c.census, c.radix, c.farthest)
		}
	}
}

func TestWiring(t *testing.T) {
	for preset, want := range map[string]string{
		"fattree:hosts=8,radix=4": "host0:leaf0 host1:leaf0 host2:leaf1 host3:leaf1 host4:leaf2 host5:leaf2 host6:leaf3 host7:leaf3 " +
			"leaf0:spine0 leaf0:spine1 leaf1:spine0 leaf1:spine1 leaf2:spine0 leaf2:spine1 leaf3:spine0 leaf3:spine1",
		"fattree:hosts=4": "host0:leaf0 host1:leaf0 host2:leaf1 host3:leaf1 leaf0:spine0 leaf0:spine0 leaf1:spine0 leaf1:spine0",
		"torus:dims=3x2": "host0:switch0 host1:switch1 host2:switch2 host3:switch3 host4:switch4 host5:switch5 " +
			"switch0:switch1 switch0:switch3 switch1:switch2 switch1:switch4 switch2:switch0 switch2:switch5 switch3:switch4 switch4:switch5 switch5:switch3",
		"mesh:dims=2,adapters=2": "host0/hca0/1:switch0 host0/hca1/1:switch0 host1/hca0/1:switch1 host1/hca1/1:switch1 switch0:switch1",
	} {
		if got := linkNames(load(t, preset)); got != want {
			t.Errorf("%s has\n%s, want\n%s", preset, got, want)
		}
	}
}

func TestFatTreesKeepToTheirRadix(t *testing.T) {
	for radix := 2; radix <= 9; radix++ {
		for taper := 1; taper < min(radix, 4); taper++ {
			most := radix / (taper + 1) * taper * (radix / 2) * radix
			for hosts := 2; hosts <= most; hosts++ {
				for _, levels := range []string{"", ",levels=3"} {
					f := load(t, fmt.Sprintf("fattree:hosts=%d,radix=%d,taper=%d%s", hosts, radix, taper, levels))
					if len(f.Hosts) != hosts || largestRadix(f) > radix || farthest(f) < 2 || farthest(f) > 6 {
						t.Fatalf("%s has %s, radix %d, %d links across", f.Name, census(f), largestRadix(f), farthest(f))
					}
				}
			}
			if _, err := fabric.Load(fmt.Sprintf("fattree:hosts=%d,radix=%d,taper=%d", max(most, radix)+1, radix, taper)); err == nil {
				t.Errorf("a radix of %d and a taper of %d hold over %d hosts", radix, taper, most)
			}
		}
	}
}
