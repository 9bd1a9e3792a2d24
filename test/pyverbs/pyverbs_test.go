//go:build linux

package pyverbs

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

const (
	vendorNeutral = 170
	leastPasses   = 105
	needsRoCE     = "test_addr.AHTest.test_create_ah_roce"
)

var (
	//go:embed passes.txt
	passes string
	//go:embed skips.txt
	skips string
)

func TestMain(m *testing.M) { rig.Main(m) }

type result struct{ Name, Outcome, Detail string }

// pinned returns the results in the two files, by name.
func pinned(t *testing.T) map[string]result {
	results, counts := map[string]result{}, map[string]int{}
	for outcome, list := range map[string]string{"pass": passes, "skip": skips} {
		for line := range strings.Lines(list) {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				name, reason, _ := strings.Cut(line, "\t")
				results[name] = result{name, outcome, reason}
				counts[outcome]++
			}
		}
	}
	if len(results) != vendorNeutral || counts["pass"]+counts["skip"] != vendorNeutral || counts["pass"] < leastPasses {
		t.Fatalf("the files name %d tests, as %v; want %d, each once, with at least %d passes", len(results), counts, vendorNeutral, leastPasses)
	}
	return results
}

// dependsOnMachine reports whether a test gets further on a machine with huge pages or a GPU.
func (r result) dependsOnMachine() bool {
	return strings.Contains(r.Detail, "huge pages") || strings.Contains(r.Detail, "/dev/dri")
}

func TestSuite(t *testing.T) {
	if testing.Short() {
		t.Skip("the suite is slow")
	}
	version := needPackage(t)
	t.Run("InfiniBand", func(t *testing.T) {
		machine, _ := rig.Network(t, 1500)
		user := rig.NewAccount(t, machine)
		checkRun(t, user, runnerCommand(t, user, version), pinned(t))
	})
	t.Run("RoCE", func(t *testing.T) {
		machine, _ := rig.Network(t, 1500)
		address, due := machine.IPv4.String(), pinned(t)
		due[needsRoCE] = result{Name: needsRoCE, Outcome: "pass"}
		user := rig.NewAccount(t, machine, "--listen", address)
		checkRun(t, user, runnerCommand(t, user, version, "--address", address), due)
	})
}

func checkRun(t *testing.T, user *rig.Account, cmd *exec.Cmd, due map[string]result) {
	var printed strings.Builder
	cmd.Stderr = &printed
	out, err := cmd.Output()
	// The rdma_cm tests fork, and take a child's death by a signal for success.
	if err != nil || strings.Contains(printed.String(), "Fatal Python error") {
		t.Errorf("the runner failed, or a process crashed: %v", err)
	}

	for line := range bytes.Lines(out) {
		var got result
		rig.Check(t, json.Unmarshal(line, &got))
		want := due[got.Name]
		delete(due, got.Name)
		if got != want && (got.Outcome == "fail" || !want.dependsOnMachine()) {
			t.Errorf("%s: %s %s\nwant: %s %s", got.Name, got.Outcome, got.Detail, want.Outcome, want.Detail)
		}
	}
	for name := range due {
		t.Errorf("%s did not run", name)
	}
	const leastRequests = 1000
	if counts := user.Counts(); counts.DaemonRequests < leastRequests || counts.BytesReceived == 0 {
		t.Errorf("the daemon ran %d requests, and delivered %d B", counts.DaemonRequests, counts.BytesReceived)
	}
	if t.Failed() {
		t.Logf("the suite printed:\n%s", &printed)
	}
}
