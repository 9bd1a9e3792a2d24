//go:build linux

package process

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/softhca/softhca/verbs"
)

func init() { roles["pump"] = pump }

// pump makes writes and as many sends, and polls each completion, on one goroutine.
func pump(t failer) {
	a, b := newEnd(t, ""), newEnd(t, "")
	qps, wcs := defaultPair(a, b), make([]verbs.WC, 2)
	source, buffer := []verbs.SGE{a.mr.SGE(0, 64)}, []verbs.SGE{b.mr.SGE(64, 64)}
	for range countArgument(t) {
		check(t, errorOf(qps[1].PostRecv(verbs.RecvWR{SGList: buffer})))
		a.post(qps[0], verbs.SendWR{Opcode: verbs.OpRDMAWrite, SGList: source, Remote: b.mr.Remote().At(0)})
		a.post(qps[0], verbs.SendWR{Opcode: verbs.OpSend, SGList: source})
		for i, e := range [...]*end{b, a} {
			// On the direct lane they are there when the post returns.
			if n, err := e.cq.Poll(wcs); n != i+1 || wcs[0].Err() != nil || wcs[i].Err() != nil {
				t.Fatalf("a poll gave %+v, and error %v", wcs[:n], err)
			}
		}
	}
}

func countSystemCalls(t *testing.T, d *daemon, rounds int) (calls int, table string) {
	t.Helper()
	file, child := filepath.Join(t.TempDir(), "calls"), d.asClient("pump", rounds)
	cmd := exec.Command("strace", append([]string{"-c", "-f", "-o", file}, child.Args...)...)
	cmd.Env = child.Env
	run(t, cmd, 0)
	text, err := os.ReadFile(file)
	check(t, err)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[len(fields)-1] == "total" {
			calls, err = strconv.Atoi(fields[3])
			check(t, err)
		}
	}
	if calls == 0 {
		t.Fatalf("strace counted nothing:\n%s", text)
	}
	return calls, string(text)
}

func TestDirectLaneMakesNoSystemCalls(t *testing.T) {
	if out, err := exec.Command("strace", "-o", os.DevNull, program("hcad").Path, "--version").CombinedOutput(); err != nil {
		lacking(t, "strace does not run here: %v: %s", err, out)
	}
	d, rounds := startDaemon(t), scaled(1_000_000)
	few, _ := countSystemCalls(t, d, 1000)
	many, table := countSystemCalls(t, d, rounds)
	t.Logf("%d system calls with 1000 writes and sends, and %d with %d", few, many, rounds)
	// Go's runtime makes a few in every 10 ms. One for each turn of a ring would be too many.
	if many-few > 2*rounds/sendDepth {
		t.Errorf("the calls grow with the operations:\n%s", table)
	}
}
