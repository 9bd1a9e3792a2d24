//go:build linux

package main

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbstest"
)

func TestTimesAreOnTheClockOfARunningFabric(t *testing.T) {
	t.Parallel()
	// A message takes 10 ms of real time, so no load makes 5 µs into as many on a slowed clock.
	env := verbstest.New(t, &hca.Config{Fabric: "crossbar:hosts=4,link=sdr4x", Slowdown: 2000}).Environ()
	for _, args := range []string{"send_lat", "mpi_lat --hosts host3,host1"} {
		out, complaints, status := hcaperf(t, env, "--json --iters 2 "+args)
		var r result
		if status != 0 || json.Unmarshal([]byte(out), &r) != nil {
			t.Fatalf("%s: status %d, with\n%s%s", args, status, out, complaints)
		}
		if r.Signal != 10 || r.Data != 8 || r.Slowdown != 2000 || r.Latency < 2.5 || r.Latency >= 5*2000 {
			t.Errorf("%s gave %s", args, out)
		}
	}
}

func TestRowsOfAFabricThatIsTooFastAreMarked(t *testing.T) {
	t.Parallel()
	const flags = "--fabric crossbar:hosts=4,link=qdr4x --hosts Host3,host1 --iters 20 --size 8 "
	for _, name := range []string{"read_lat", "mpi_lat"} {
		out, complaints, _ := hcaperf(t, nil, flags+name)
		for _, words := range []string{"host3 to host1 over QDR 4x (40 Gb/s signalling, 32 Gb/s data", "WRONG", "use --slowdown 1"} {
			if !strings.Contains(out, words) {
				t.Errorf("%q is not in:\n%s%s", words, out, complaints)
			}
		}
	}
	if out, _, _ := hcaperf(t, nil, flags+"read_lat --json"); !strings.Contains(out, `"wrong":true,"slowdown_needed":1`) {
		t.Errorf("the JSON is %s", out)
	}
}

func TestASweepStopsAtWhatTheSlowdownAllows(t *testing.T) {
	if testing.Short() {
		t.Skip("its last messages are slow")
	}
	t.Parallel()
	// A byte takes 80 ms.
	out, complaints, status := hcaperf(t, nil, "--fabric crossbar:hosts=2,link=1Mbps/1us --slowdown 10000 --all-sizes --iters 1 --json write_bw")
	lines := strings.Split(strings.TrimSpace(out), "\n")
	var last result
	rig.Check(t, json.Unmarshal([]byte(lines[len(lines)-1]), &last))
	if status != 0 || last.Bytes != 8 {
		t.Errorf("status %d, with\n%s%s", status, out, complaints)
	}
}

func TestItRunsCleanInStrictMode(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"--size 5000 --window 4", "--size 8 --type ud --srq --events", "--size 8 --idle-qps 2 send_bw"} {
		if out, complaints, status := hcaperf(t, nil, "--strict --iters 10 "+args); status != 0 || strings.Contains(complaints, "finding") {
			t.Errorf("%s: status %d, with\n%s%s", args, status, out, complaints)
		}
	}
}

func TestTheFitGivesBackBothFigures(t *testing.T) {
	var out strings.Builder
	p := newPrinter(&options{allSizes: true}, &out, &out)
	for size := 1; size <= 1<<20; size *= 2 {
		rig.Check(t, p.row(result{Test: "send_lat", Bytes: size, Latency: 1.3 + float64(size)/4000}, "daemon", 0))
	}
	if f, found := fitRows(p.sweep); !found || math.Abs(f.Latency-1.3) > 1e-6 || math.Abs(f.Bandwidth-4) > 1e-6 {
		t.Errorf("the fit is %+v", f)
	}
	if rig.Check(t, p.endTest()); !strings.HasSuffix(out.String(), "fit: T = 1.30 µs + size / 4.00 GB/s (32.0 Gb/s)\n") {
		t.Errorf("the table is\n%s", &out)
	}
}

func TestFabricRefusalsNameTheCause(t *testing.T) {
	for args, words := range map[string]string{
		"--hosts host0,host1": "the daemon has none", "--fabric crossbar:hosts=2 --hosts host0": "two hosts",
		"--fabric crossbar:hosts=2 --hosts host0,hots1": `the nearest is "host1"`, "--fabric crossbar:hosts=2 --path udp": "not for UDP",
	} {
		if _, complaints, status := hcaperf(t, nil, args); status != 2 || !strings.Contains(complaints, words) {
			t.Errorf("%s: status %d, with %q; want %q", args, status, complaints, words)
		}
	}
	if out, status := underHcarun(t, 2, "mpi_lat --fabric crossbar:hosts=2"); status != 2 || !strings.Contains(out, "the launcher chooses") {
		t.Errorf("status %d, with %q", status, out)
	}
}
