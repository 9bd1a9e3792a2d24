//go:build linux

package soak

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/rig"
)

// gauges are what a daemon must not pile up.
var gauges = [...]struct {
	name  string
	drift int // allowed under traffic, on top of a quarter, as clients come and go
	kept  int // allowed once they have all gone
}{
	{"private KiB", 8 << 10, 24 << 10}, // Go's collector gives memory back slowly
	{"shared KiB", 16 << 10, 0},
	{"descriptors", 32, 0},
	{"shared mappings", 32, 0},
	{"other mappings", 32, 64},
}

// holdings has a reading of each gauge.
type holdings [len(gauges)]int

const (
	sampleCount = 200
	// In a shorter soak the daemons are still warming up, and only the end is judged.
	leastForDrift = time.Minute
)

func (d *daemon) holdings() (h holdings, err error) {
	dir := fmt.Sprint("/proc/", d.Cmd.Process.Pid)
	status, err := os.ReadFile(dir + "/status")
	if err != nil {
		return h, err
	}
	var private, shared int
	for field, kib := range map[string]*int{"RssAnon:": &private, "RssShmem:": &shared} {
		_, rest, _ := strings.Cut(string(status), field)
		if _, err := fmt.Sscan(rest, kib); err != nil {
			return h, fmt.Errorf("%s/status lacks %s %w", dir, field, err)
		}
	}
	descriptors, err := os.ReadDir(dir + "/fd")
	if err != nil {
		return h, err
	}
	maps, err := os.ReadFile(dir + "/maps")
	files := strings.Count(string(maps), "/memfd:")
	return holdings{private, shared, len(descriptors), files, strings.Count(string(maps), "\n") - files}, err
}

func (d *daemon) sample(s *soak, _ *rand.Rand) error {
	for s.pause(max(*duration/sampleCount, 100*time.Millisecond)) {
		h, err := d.holdings()
		if err != nil {
			return fmt.Errorf("the %s daemon has gone: %w", d.name, err)
		}
		d.samples = append(d.samples, h)
	}
	return nil
}

// windows returns the medians of the second and of the last quarter of the soak.
func (d *daemon) windows() (warm, late holdings) {
	n := len(d.samples)
	return median(d.samples[n/4 : n/2]), median(d.samples[n-n/4:])
}

func median(samples []holdings) (middle holdings) {
	if len(samples) == 0 {
		return middle
	}
	for i := range middle {
		sorted := slices.SortedFunc(slices.Values(samples), func(a, b holdings) int { return a[i] - b[i] })
		middle[i] = sorted[len(sorted)/2][i]
	}
	return middle
}

// checkHoldings is for when all clients have gone.
func (d *daemon) checkHoldings(t *testing.T) {
	warm, late := d.windows()
	for i, g := range gauges {
		if *duration >= leastForDrift && late[i] > warm[i]+warm[i]/4+g.drift {
			t.Errorf("under traffic, the %s daemon's %s grew from %d to %d", d.name, g.name, warm[i], late[i])
		}
	}
	for end := time.Now().Add(rig.Patience); ; time.Sleep(10 * time.Millisecond) {
		var err error
		d.atEnd, err = d.holdings()
		rig.Check(t, err)
		var excess []string
		for i, g := range gauges {
			if d.atEnd[i] > d.atStart[i]+g.kept {
				excess = append(excess, fmt.Sprintf("%d %s, and began with %d", d.atEnd[i], g.name, d.atStart[i]))
			}
		}
		if excess == nil {
			return
		}
		if time.Now().After(end) {
			t.Errorf("with no clients, the %s daemon holds %s", d.name, strings.Join(excess, "; "))
			return
		}
	}
}
