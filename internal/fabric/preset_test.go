package fabric_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/fabric"
)

func TestSpeeds(t *testing.T) {
	for word, want := range map[string]string{
		"sdr1x":          "SDR 1x (2.5 Gb/s signalling, 2 Gb/s data, 5µs)",
		"ddr12x":         "DDR 12x (60 Gb/s signalling, 48 Gb/s data, 2.5µs)",
		"QDR 4x":         "QDR 4x (40 Gb/s signalling, 32 Gb/s data, 1.3µs)",
		"fdr10":          "FDR10 4x (41.25 Gb/s signalling, 40 Gb/s data, 700ns)",
		"fdr101x":        "FDR10 1x (10.3125 Gb/s signalling, 10 Gb/s data, 700ns)",
		"fdr1x":          "FDR 1x (14.0625 Gb/s signalling, 13.64 Gb/s data, 700ns)",
		"fdr12x":         "FDR 12x (168.75 Gb/s signalling, 163.68 Gb/s data, 700ns)",
		"edr1x":          "EDR 1x (25.78125 Gb/s signalling, 25 Gb/s data, 500ns)",
		"hdr8x":          "HDR 8x (425 Gb/s signalling, 400 Gb/s data, 500ns)",
		"ndr":            "NDR 4x (425 Gb/s signalling, 400 Gb/s data, 500ns)",
		"100 Gbps / 2us": "100 Gb/s data, 2µs",
		"1Mbps/1s":       "0.001 Gb/s data, 1s",
		"1.6TBPS/0":      "1600 Gb/s data, 0s",
		"instant":        "instant",
	} {
		f := load(t, "bus:link="+word)
		speed := f.Links[0].Speed
		if speed.String() != want || f.Switches[0].Shared != speed.Rate {
			t.Errorf("%s is %v on a bus of %v Gb/s, want %s", word, speed, f.Switches[0].Shared, want)
		}
		if again := load(t, "bus:link="+speed.Word()).Links[0].Speed; again != speed {
			t.Errorf("%v is spelled %s, which means %v", speed, speed.Word(), again)
		}
	}
	for _, speed := range fabric.Speeds() {
		if got := load(t, "crossbar:link="+speed.Word()).Links[0].Speed; got != speed {
			t.Errorf("%s means %v, want %v", speed.Word(), got, speed)
		}
	}
}

func TestTheFormOfAPresetChangesNothing(t *testing.T) {
	want := load(t, "torus:dims=3x4,lanes=3:1,routing=adaptive")
	if !want.Adaptive || !slices.Equal(want.Weights, []int{3, 1}) || !slices.Equal(want.Grid, []int{3, 4}) {
		t.Errorf("the fabric is %+v", want)
	}
	for _, preset := range []string{
		"TORUS:DIMS=3X4,LANES=3:1,ROUTING=ADAPTIVE",
		" torus : routing = adaptive , dims = 3 x 4, lanes = 3 : 1,\r\n",
		"torus dims=3,4 lanes=3,1 routing=adaptive",
	} {
		if got := load(t, preset); gist(got) != gist(want) {
			t.Errorf("%q is %+v, want %+v", preset, got, want)
		}
	}
}

func TestBadPresets(t *testing.T) {
	for preset, want := range map[string]string{
		"":                                    `there is no file ""`,
		"fatree:hosts=8":                      `there is no preset "fatree"; the nearest is "fattree"`,
		"lost.toml":                           `there is no file "lost.toml"`,
		"bus:host=2":                          `bus:host=2: there is no key "host"; the nearest is "hosts"`,
		"bus:radix=2":                         `there is no key "radix"`,
		"bus:8":                               `"8" is not of the form key=value`,
		"bus:hosts=\x1b[2J":                   `hosts must be a whole number from 1 to 4096, not "\x1b[2J"`,
		"bus:hosts=4097":                      "from 1 to 4096",
		"bus:hosts=4096,adapters=64,ports=8":  "over 8192 adapter ports",
		"bus:routing=adaptve":                 `the nearest is "adaptive"`,
		"bus:link=edr3x":                      `the nearest is "edr4x"`,
		"bus:link=100Gbps":                    "and a latency, such as 100Gbps/2us",
		"bus:link=12GB/s/1us":                 "a rate in Mbps, Gbps or Tbps",
		"bus:link=0Gbps/1us":                  "from 1Mbps to 10Tbps",
		"bus:link=1Gbps/2s":                   "a time from 0 to 1s",
		"bus:switch_latency=100":              "such as 100ns",
		"bus:lanes=3::1":                      "each of lanes must be a whole number",
		"bus:lanes=3:1,service_levels=0:2":    "names lane 2, but the last lane is 1",
		"fattree:hosts=649,levels=2":          "holds 648 adapter ports, and the hosts have 649",
		"fattree:hosts=289,radix=24,levels=2": "holds 288 adapter ports",
		"fattree:radix=256,levels=3":          "over 4096 hosts",
		"fattree:taper=1.5":                   "such as 2 or 2:1",
		"fattree:taper=2,levels=1":            "one level has no uplinks",
		"fattree:taper=4,radix=4":             "radix must be at least 5",
		"mesh:dims=4x4,hosts=15":              "hosts must be left out, or the 16 that dims makes",
		"mesh:dims=4x1":                       "each of dims must be a whole number from 2",
		"mesh:dims=4096x4096x4096":            "over 4096 hosts",
		"hypercube:hosts=12":                  "a power of two in a hypercube, such as 8 or 16",
		"hypercube:dims=12,ports=3":           "over 8192 adapter ports",

		"bus:lanes=1" + strings.Repeat(":1", 15):      "from 1 to 15 numbers",
		"bus:hosts=" + strings.Repeat("1", 1_000_000): "the limit is",
	} {
		_, err := fabric.Load(preset)
		wantError(t, err, want)
	}
}

func FuzzPreset(f *testing.F) {
	kinds := []string{"bus", "crossbar", "fattree", "mesh", "torus", "hypercube"}
	f.Add(uint8(0), "hosts=3,link=2.5Gbps/1us,lanes=3:1,service_levels=1:0")
	f.Add(uint8(2), "hosts=20,radix=6,taper=2,levels=3,adapters=2,routing=adaptive")
	f.Add(uint8(4), "dims=2x3,ports=2,switch_latency=1ns")
	f.Fuzz(func(t *testing.T, kind uint8, settings string) {
		name := kinds[int(kind)%len(kinds)] + ":"
		file, err := fabric.Load(name + settings)
		if err != nil {
			wantError(t, err, name)
			return
		}
		if checkSound(t, file.Fabric); farthest(file.Fabric) < 0 {
			t.Errorf("%s is in pieces", file.Fabric.Name)
		}
	})
}
