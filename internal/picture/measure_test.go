package picture

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/softhca/softhca/internal/fabric"
)

// load returns a fabric with the first of the links of each name down.
func load(t testing.TB, name string, down ...string) *fabric.Status {
	t.Helper()
	file, err := fabric.Load(name)
	if err != nil {
		t.Fatal(err)
	}
	s := Unused(file.Fabric)
	for _, link := range down {
		links, err := s.Fabric.FindLinks(link)
		if err != nil {
			t.Fatal(err)
		}
		s.Links[links[0]].Up = false
	}
	return s
}

func inFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "fabric.toml")
	if err := os.WriteFile(path, []byte("version = 1\n"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantTextbook(t *testing.T, preset string, hosts, hops, bisection int) {
	t.Helper()
	s := load(t, preset+",link=qdr4x")
	want := Measures{Diameter{SwitchHops: hops, HostLinks: hops + 2}, Bisection{bisection, 32 * float64(bisection), hosts <= fewHosts}}
	if got := Measure(s); got != want || len(s.Fabric.Hosts) != hosts {
		t.Errorf("%s has %d hosts and %+v; want %d and %+v", preset, len(s.Fabric.Hosts), got, hosts, want)
	}
}

func TestBusAndCrossbar(t *testing.T) {
	for _, n := range []int{2, 3, 8, 17, 64, 1024} {
		wantTextbook(t, fmt.Sprint("bus:hosts=", n), n, 0, 1)
		wantTextbook(t, fmt.Sprint("crossbar:hosts=", n), n, 0, n/2)
	}
}

func TestFatTrees(t *testing.T) {
	for _, k := range []int{4, 8, 12, 16} {
		wantTextbook(t, fmt.Sprint("fattree:levels=2,radix=", k), k*k/2, 2, k*k/4)
		wantTextbook(t, fmt.Sprint("fattree:levels=3,radix=", k), k*k*k/4, 4, k*k*k/8)
	}
	for _, tree := range [][2]int{{6, 2}, {12, 2}, {8, 3}, {12, 3}} {
		k, taper := tree[0], tree[1]
		two := k * k * taper / (taper + 1)
		wantTextbook(t, fmt.Sprintf("fattree:levels=2,radix=%d,taper=%d", k, taper), two, 2, two/2/taper)
		wantTextbook(t, fmt.Sprintf("fattree:levels=3,radix=%d,taper=%d", k, taper), two*k/2, 4, two*k/4/taper)
	}
	wantTextbook(t, "fattree:hosts=64,taper=2", 64, 2, 16)
	wantTextbook(t, "fattree:radix=24", 288, 2, 144)
	wantTextbook(t, "fattree:radix=36", 648, 2, 324)
}

func TestMeshesAndTori(t *testing.T) {
	for _, sides := range [][]int{{4}, {30}, {4, 4}, {6, 6}, {32, 32}, {8, 4}, {4, 8}, {3, 10}, {20, 5}, {4, 4, 4}, {8, 8, 8}, {8, 4, 3}, {4, 10, 6}, {3, 3, 6}} {
		dims, hosts, longest, meshHops, torusHops := "", 1, 0, 0, 0
		for _, side := range sides {
			dims, hosts, longest = fmt.Sprint(dims, "x", side), hosts*side, max(longest, side)
			meshHops, torusHops = meshHops+side-1, torusHops+side/2
		}
		wantTextbook(t, "mesh:dims="+dims[1:], hosts, meshHops, hosts/longest)
		wantTextbook(t, "torus:dims="+dims[1:], hosts, torusHops, 2*hosts/longest)
	}
	for _, k := range []int{3, 5, 7, 15} { // the cut needs a step in it
		wantTextbook(t, fmt.Sprintf("mesh:dims=%dx%d", k, k), k*k, 2*(k-1), k+1)
		wantTextbook(t, fmt.Sprintf("mesh:dims=%dx3", k), 3*k, k+1, 4)
	}
}

func TestHypercubes(t *testing.T) {
	for d := 1; d <= 10; d++ {
		wantTextbook(t, fmt.Sprint("hypercube:dims=", d), 1<<d, d, 1<<d/2)
	}
}

func TestAFailedLinkLowersTheBisection(t *testing.T) {
	for _, tt := range []struct {
		preset, link string
		links        int
	}{
		{"fattree:hosts=8", "leaf1:spine0", 3},
		{"fattree:radix=24", "leaf7:spine3", 143},
		{"fattree:radix=8,levels=3", "spine5:core4", 63},
		{"crossbar:hosts=64", "host40", 31},
		{"mesh:dims=8x8", "switch3:switch4", 7},
		{"torus:dims=8x8", "switch9:switch10", 15},
		{"torus:dims=4x4x4", "switch1:switch13", 31},
		{"hypercube:dims=6", "switch0:switch4", 31},
	} {
		whole, got := Measure(load(t, tt.preset)).Bisection, Measure(load(t, tt.preset, tt.link)).Bisection
		if whole.Links != tt.links+1 || got.Links != tt.links || got.Rate != whole.Rate-100 {
			t.Errorf("%s has %+v, and %+v without %s; want %d links left", tt.preset, whole, got, tt.link, tt.links)
		}
	}
}

func TestFabricsWithNoFormula(t *testing.T) {
	const twoSwitches = `
hosts = ["a", "b", "c", "d"]
switches = ["left", "right"]
[[links]]
ends = ["a", "left"]
[[links]]
ends = ["b", "right"]
[[links]]
ends = ["c", "left"]
[[links]]
ends = ["d", "right"]
[[links]]
ends = ["left", "right"]
count = 3
speed = "fdr1x"
`
	const triangle = `
ports = 2
hosts = ["a", "b", "c"]
links = [{ends = ["a/hca0/1", "b/hca0/1"]}, {ends = ["b/hca0/2", "c/hca0/1"]}, {ends = ["c/hca0/2", "a/hca0/2"]}]
`
	for name, tt := range map[string]struct {
		status *fabric.Status
		want   Measures
	}{
		"three slow links are less than two fast ones": {load(t, inFile(t, twoSwitches)), Measures{Diameter{1, 3, 0}, Bisection{3, 40.92, true}}},
		"back to back":            {load(t, inFile(t, triangle)), Measures{Diameter{0, 1, 0}, Bisection{2, 200, true}}},
		"hosts do not forward":    {load(t, inFile(t, triangle), "a:b"), Measures{Diameter{0, 1, 1}, Bisection{1, 100, true}}},
		"a ring becomes a line":   {load(t, "torus:dims=20", "switch3:switch4"), Measures{Diameter{19, 21, 0}, Bisection{1, 100, false}}},
		"a ring falls in two":     {load(t, "torus:dims=20", "switch3:switch4", "switch13:switch14"), Measures{Diameter{9, 11, 100}, Bisection{0, 0, true}}},
		"two ports for each host": {load(t, "crossbar:hosts=4,ports=2"), Measures{Diameter{0, 2, 0}, Bisection{4, 400, true}}},
		"links take no time":      {load(t, "crossbar:hosts=4,link=instant"), Measures{Diameter{0, 2, 0}, Bisection{2, 0, true}}},
		"one host":                {Unused(fabric.Plain(2, 2)), Measures{Bisection: Bisection{Exact: true}}},
	} {
		if got := Measure(tt.status); got != tt.want {
			t.Errorf("%s: got %+v; want %+v", name, got, tt.want)
		}
	}
}

func BenchmarkMeasure(b *testing.B) {
	for _, preset := range []string{"fattree:hosts=4096", "torus:dims=4096", "torus:dims=16x16x16", "mesh:dims=64x64", "hypercube:dims=12,ports=2"} {
		b.Run(preset, func(b *testing.B) {
			for s := load(b, preset, "host7"); b.Loop(); {
				Measure(s)
			}
		})
	}
}
