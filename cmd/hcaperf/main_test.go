//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

const asProgram = "HCAPERF_TEST_AS_PROGRAM"

// TestMain lets the test binary stand for hcaperf, and so for its workers.
func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	// Each child of a race build would otherwise sleep for a second as it exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	rig.Main(m)
}

func hcaperf(t *testing.T, env []string, args string) (stdout, stderr string, status int) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, strings.Fields(args)...)
	if env == nil {
		env = append(os.Environ(), "HCAD_SOCKET=")
	}
	var complaints strings.Builder
	cmd.Env, cmd.Stderr = append(slices.Clip(env), asProgram+"=1"), &complaints
	out, err := cmd.Output()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatal(err)
	}
	return string(out), complaints.String(), cmd.ProcessState.ExitCode()
}

func TestTableHasEveryTestOnItsLane(t *testing.T) {
	for _, path := range []string{"direct", "daemon", "udp"} {
		out, complaints, status := hcaperf(t, nil, "--iters 20 --path "+path)
		rows := strings.Split(strings.TrimSpace(out), "\n")[1:]
		if status != 0 || complaints != "" || len(rows) != len(tests) {
			t.Fatalf("status %d, with\n%s%s", status, out, complaints)
		}
		for i, row := range rows {
			if cells := strings.Fields(row); cells[0] != tests[i].name || cells[len(cells)-1] != path {
				t.Errorf("with --path %s, row %d is %q", path, i, row)
			}
		}
	}
}

func TestJSONHasTheFiguresThatApply(t *testing.T) {
	for args, lines := range map[string]int{
		"--size 1": 7, "--size 8 --window 10 --post-list 3": 7, "--size 4099 --memory heap": 7, "--size 100 --path daemon --memory heap": 7,
		"--size 8 --type uc --srq": 4, "--size 8 --events --idle-qps 3 --window 1": 7, "--all-sizes --type ud": 13,
		"--size 5000 --path udp --mtu 1024 --loss 0.5": 7, "--path udp --type uc": 2, "--all-sizes --size 100 write_bw": 7,
	} {
		out, complaints, status := hcaperf(t, nil, "--json --iters 300 "+args)
		out, _, _ = strings.Cut(out, `{"test":"send_lat","fit_`) // which noise can leave out
		if status != 0 || strings.Count(out, "\n") != lines {
			t.Fatalf("%s: status %d, with\n%s%s", args, status, out, complaints)
		}
		for line := range strings.Lines(out) {
			var result map[string]any
			if err := json.Unmarshal([]byte(line), &result); err != nil {
				t.Fatal(err)
			}
			want := []string{"bytes", "lane", "latency_us", "test"}
			if strings.HasSuffix(result["test"].(string), "_bw") {
				want = []string{"bytes", "gbytes_per_s", "lane", "mmsgs_per_s", "test"}
			}
			if !slices.Equal(slices.Sorted(maps.Keys(result)), want) {
				t.Errorf("%s: %s should have the keys %v", args, line, want)
			}
		}
	}
}

func TestItUsesTheDaemonItIsGiven(t *testing.T) {
	fabric := verbstest.New(t, nil)
	if out, complaints, status := hcaperf(t, fabric.Environ(), "read_lat --iters 1000"); status != 0 {
		t.Fatalf("status %d, with\n%s%s", status, out, complaints)
	}
	if got := fabric.Counters().DirectRequests; got < 1000 {
		t.Errorf("the daemon saw %d requests", got)
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	for args, words := range map[string]string{
		"writ_lat": "the tests are write_lat", "--path tcp": "direct, daemon or udp", "--memory stack": "alloc or heap",
		"--size 3GiB": "1 to 2147483648", "read_bw --type uc": "cannot run on UC",
		"--type ud --size 5000": "over the port's MTU", "--mtu 1024": "need --path udp", "--path udp --mtu 100": "the MTU is 100",
		"--path udp --loss 100": "below 100", "--path udp --type uc write_bw": "use --type rc",
		"--path udp --mtu 1024 --type ud --size 1025": "MTU of 1024", "--serve lo write_bw": "takes only", "--serve lo --connect 127.0.0.1": "takes only",
		"--connect=": "is empty", "--connect 127.0.0.1:x": "0 to 65535", "--connect 127.0.0.1 --path direct": "leave --path out",
		"--connect 127.0.0.1 --size 1GiB": "1 to 268435456", "--serve :1234": "a port has one address", "--connect ::1": "127.0.0.1",
	} {
		if _, complaints, status := hcaperf(t, nil, args); status == 0 || !strings.Contains(complaints, words) {
			t.Errorf("%s: status %d, with %q; want %q", args, status, complaints, words)
		}
	}
	_, complaints, status := hcaperf(t, append(os.Environ(), "HCAD_SOCKET="+t.TempDir()+"/none"), "")
	if status != 1 || !strings.Contains(complaints, "no daemon listens") {
		t.Errorf("with no daemon: status %d, with %q", status, complaints)
	}
}

func TestALostDatagramEndsTheTest(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for an answer that never comes")
	}
	t.Parallel()
	if _, complaints, status := hcaperf(t, nil, "--path udp --type ud --loss 50 --iters 1000"); status != 1 || !strings.Contains(complaints, "lost a packet") {
		t.Errorf("status %d, with %q", status, complaints)
	}
}

func TestOneWrongByteIsNoticed(t *testing.T) {
	const size = 100_000
	a, b := verbstest.New(t, nil).Pair(&verbstest.PairConfig{Size: size + 64})
	end := func(s side, mr *verbs.MR) *link {
		return &link{test: findTest("write_bw"), side: s, layout: newLayout(size, 1), outbox: mr, inbox: mr, done: 1}
	}
	from, to := end(initiator, a.MR), end(target, b.MR)
	from.fillOutbox()
	copy(b.MR.Bytes(), a.MR.Bytes())
	if err := to.checkInbox(1); err != nil {
		t.Fatal(err)
	}
	for _, at := range []int{0, 70_000, size - 9, size - 1} {
		to.message(b.MR, 0)[at] ^= 1
		if to.checkInbox(1) == nil {
			t.Errorf("a wrong byte at %d passes", at)
		}
		to.message(b.MR, 0)[at] ^= 1
	}
}

func TestJSONNamesTheLaneThatRan(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves hundreds of MiB")
	}
	lane := func(size string) string {
		var r result
		out, _, _ := hcaperf(t, nil, "write_bw --memory heap --iters 1 --json --size "+size)
		rig.Check(t, json.Unmarshal([]byte(out), &r))
		return r.Lane
	}
	// Some systems keep every poster from its peer's heap.
	if short, longest, over := lane("8"), lane("64MiB"), lane("65MiB"); longest != short || over != "daemon" {
		t.Errorf("8 B take the lane %q, 64 MiB %q, and 65 MiB %q", short, longest, over)
	}
}
