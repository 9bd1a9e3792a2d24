package fabric_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/fabric"
)

func link(from, to fabric.Node, speed fabric.Speed) fabric.Link {
	return fabric.Link{Ends: [2]fabric.Node{from, to}, Speed: speed}
}

// Neither these files nor what they mean may change: users have stored others like them.
func TestVersion1StaysReadable(t *testing.T) {
	var (
		sdr = fabric.Speed{Name: "SDR", Width: 1, Rate: 2, Signal: 2.5, Latency: 5000}
		qdr = fabric.Speed{Name: "QDR", Width: 4, Rate: 32, Signal: 40, Latency: 1300}
		edr = fabric.Speed{Name: "EDR", Width: 4, Rate: 100, Signal: 103.125, Latency: 500}
		own = fabric.Speed{Rate: 100, Signal: 100, Latency: 2000}
	)
	host := func(name string, adapters, ports int) fabric.Host {
		return fabric.Host{Name: name, Adapters: adapters, Ports: ports}
	}
	port := func(host, adapter, num int) fabric.Port { return fabric.Port{Host: host, Adapter: adapter, Num: num} }
	for path, want := range map[string]*fabric.File{
		"testdata/v1/faults.toml": {Seed: 7, Faults: []fabric.Rule{
			{Text: "drop:rate=1%", Where: "testdata/v1/faults.toml:5"},
			{Text: "drop:rate=2%,opcode=send", Where: "testdata/v1/faults.toml:7"},
		}},
		"testdata/v1/generated.toml": {
			Seed:   1<<64 - 1,
			Faults: []fabric.Rule{{Text: "drop:rate=1%", Where: "testdata/v1/generated.toml:16"}},
			Fabric: &fabric.Fabric{
				Name:     "testdata/v1/generated.toml",
				Hosts:    []fabric.Host{host("host0", 2, 1), host("host1", 2, 1)},
				Ports:    []fabric.Port{port(0, 0, 1), port(0, 1, 1), port(1, 0, 1), port(1, 1, 1)},
				Switches: []fabric.Switch{{Name: "leaf0", Latency: 100}, {Name: "leaf1", Latency: 100}, {Name: "spine0", Latency: 100}},
				Links:    []fabric.Link{link(0, 4, qdr), link(1, 4, qdr), link(2, 5, qdr), link(3, 5, qdr), link(4, 6, qdr), link(5, 6, qdr)},
				Adaptive: true,
				Weights:  []int{3, 1},
				LaneOf:   [16]int{1, 1, 1, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1},
			},
		},
		"testdata/v1/grid.toml": {Fabric: &fabric.Fabric{
			Name:     "testdata/v1/grid.toml",
			Hosts:    []fabric.Host{host("host0", 1, 1), host("host1", 1, 1), host("host2", 1, 1)},
			Ports:    []fabric.Port{port(0, 0, 1), port(1, 0, 1), port(2, 0, 1)},
			Switches: []fabric.Switch{{Name: "switch0"}, {Name: "switch1"}, {Name: "switch2"}},
			Links:    []fabric.Link{link(0, 3, edr), link(1, 4, edr), link(2, 5, edr), link(3, 4, edr), link(4, 5, edr), link(5, 3, edr)},
			Weights:  []int{1},
			Grid:     []int{3},
		}},
		"testdata/v1/explicit.toml": {Fabric: &fabric.Fabric{
			Name:     "testdata/v1/explicit.toml",
			Hosts:    []fabric.Host{host("a", 2, 2), host("B", 1, 1)},
			Ports:    []fabric.Port{port(0, 0, 1), port(0, 0, 2), port(0, 1, 1), port(0, 1, 2), port(1, 0, 1)},
			Switches: []fabric.Switch{{Name: `<b>&"`, Latency: 50}, {Name: "Øst", Latency: time.Microsecond}},
			Links:    []fabric.Link{link(0, 5, own), link(4, 6, sdr), link(5, 6, fabric.Speed{}), link(5, 6, fabric.Speed{})},
			Weights:  []int{2, 1, 1},
			LaneOf:   [16]int{0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0},
		}},
	} {
		if got, err := fabric.Load(path); err != nil {
			t.Error(err)
		} else if !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives\n%+v %+v, want\n%+v %+v", path, got, got.Fabric, want, want.Fabric)
		}
	}
}

// gist is all of a fabric but its own name and the letter case of the others.
func gist(f *fabric.Fabric) string {
	unnamed := *f
	unnamed.Name = ""
	return strings.ToLower(fmt.Sprintf("%#v", unnamed))
}

func TestExamples(t *testing.T) {
	presets := map[string]string{
		"bus.toml":       "bus:hosts=4,link=sdr1x",
		"crossbar.toml":  "crossbar:hosts=4,link=qdr4x,lanes=3:1",
		"fattree.toml":   "fattree:hosts=64,taper=2,routing=adaptive,switch_latency=100ns",
		"mesh.toml":      "mesh:dims=4x4,link=fdr4x",
		"torus.toml":     "torus:dims=3x3x3,link=40Gbps/2us",
		"hypercube.toml": "hypercube:hosts=16,link=ddr",
	}
	links := map[string]string{
		"two-racks.toml": "ada:east bob:east cy:west dee:west east:west east:west",
		"dual-rail.toml": "host0/hca0/1:rail0 host0/hca1/1:rail1 host1/hca0/1:rail0 host1/hca1/1:rail1 " +
			"host2/hca0/1:rail0 host2/hca1/1:rail1 host3/hca0/1:rail0 host3/hca1/1:rail1",
	}
	for name, preset := range presets {
		if got, want := gist(load(t, examples+name)), gist(load(t, preset)); got != want {
			t.Errorf("%s is\n%s, and %s is\n%s", name, got, preset, want)
		}
	}
	for name, want := range links {
		if got := linkNames(load(t, examples+name)); got != want {
			t.Errorf("%s has the links %s, want %s", name, got, want)
		}
	}
}

// samples returns the text of each example, of each frozen file and of each file in the manual.
func samples(t testing.TB) (texts []string) {
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	for _, pattern := range []string{examples + "*.toml", "testdata/*/*.toml"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			texts = append(texts, read(path))
		}
	}
	for _, block := range strings.Split(read("../../docs/fabric-files.md"), "```toml\n")[1:] {
		text, _, _ := strings.Cut(block, "```")
		texts = append(texts, text)
	}
	return texts
}

func TestTheFormOfAFileChangesNothing(t *testing.T) {
	meaning := func(text string) string {
		file, err := fabric.Load(write(t, text))
		if err != nil {
			t.Fatalf("%v, in\n%s", err, text)
		}
		all := fmt.Sprint(file.Seed)
		for _, rule := range file.Faults {
			all += strings.ToLower(strings.ReplaceAll(rule.Text, " ", ""))
		}
		if file.Fabric != nil {
			all += gist(file.Fabric)
		}
		return all
	}
	for _, text := range samples(t) {
		want := meaning(text)
		for form, changed := range forms(text) {
			if got := meaning(changed); got != want {
				t.Errorf("%s, this file means\n%s, want\n%s\n%s", form, got, want, text)
			}
		}
	}
}

func TestUnusualFabrics(t *testing.T) {
	for text, want := range map[string]string{
		`hosts = ["a"]`: "",
		`hosts = ["a", "b"]` + "\n" + `links = [["a", "b"]]`:                                                    "a:b",
		`topology = "crossbar"` + "\n" + `hosts = 0x0_2`:                                                        "host0:switch0 host1:switch0",
		`links = ["a/hca0/2:b/hca0"]` + "\n" + `hosts = [{name = "a", ports = 3}, "b"]`:                         "a/hca0/2:b",
		"ports = 2\nhosts = [1, 2, 3]\nlinks = ['1/hca0/1:2/hca0/2', '2/hca0/1:3/hca0/2', '3/hca0/1:1/hca0/2']": "1/hca0/1:2/hca0/2 2/hca0/1:3/hca0/2 3/hca0/1:1/hca0/2",
	} {
		if got := linkNames(load(t, write(t, "version = 1\n"+text))); got != want {
			t.Errorf("%s\nhas the links %q, want %q", text, got, want)
		}
	}
}

func TestAFileMayBeNamedLikeAPreset(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"mesh", "mesh of three.toml"} {
		if err := os.WriteFile(name, []byte("version = 1\ntopology = 'mesh'\nhosts = 3"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]int{"mesh": 16, "./mesh": 3, "mesh of three.toml": 3} {
		if got := len(load(t, name).Hosts); got != want {
			t.Errorf("%s has %d hosts, want %d", name, got, want)
		}
	}
}

// numbered returns the items of a list, each on its own line.
func numbered(format string, count int) string {
	var b strings.Builder
	for i := range count {
		fmt.Fprintf(&b, format+",\n", i)
	}
	return "[\n" + b.String() + "]\n"
}

func TestAFileAtTheLimits(t *testing.T) {
	links := strings.TrimSuffix(numbered("'h%d/hca0/1:s0', 'h%[1]d/hca0/2:s%[1]d'", fabric.MaxHosts), "]\n") +
		strings.Repeat("{ ends = 's0:s1', speed = 'qdr4x' },\n", fabric.MaxLinks-fabric.MaxPorts) + "]"
	f := load(t, write(t, "version = 1\nports = 2\nhosts = "+numbered("'h%d'", fabric.MaxHosts)+
		"switches = "+numbered("'s%d'", fabric.MaxSwitches)+"links = "+links))
	if got, want := census(f), "4096 host, 4096 s, 32768 links"; got != want {
		t.Errorf("it has %s, want %s", got, want)
	}
}

func FuzzFile(f *testing.F) {
	for _, text := range samples(f) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path := write(t, text)
		if file, err := fabric.Load(path); err != nil {
			wantError(t, err, path+":")
			if strings.HasPrefix(err.Error(), path+": ") {
				t.Errorf("%v has no line", err)
			}
		} else if file.Fabric != nil {
			checkSound(t, file.Fabric)
		}
	})
}
