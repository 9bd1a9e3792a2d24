//go:build linux

package cases

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
)

func TestOtherUsersGetInOnlyIfTheyDescend(t *testing.T) {
	begin(t)
	rig.NeedRoot(t, "run programs as another user")
	devices := func(socket string) (string, error) {
		out, err := exec.Command("setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups",
			rig.Program(t, "cmd/hcactl"), "devices", "--socket", socket).CombinedOutput()
		return string(out), err
	}
	for _, descendants := range []bool{false, true} {
		daemon, err := hca.Start(&hca.Config{Descendants: descendants})
		rig.Check(t, err)
		t.Cleanup(func() { rig.Check(t, daemon.Close()) })
		if out, err := devices(daemon.Socket()); (err == nil) != descendants || !descendants && !strings.Contains(out, "--system") {
			t.Errorf("with Descendants %v, a child of another user gets %v: %s", descendants, err, out)
		}
	}

	// This test's other children do not descend from an "hcad exec".
	cmd := asRoot(t, "sh", "env")
	cmd.Args = append(cmd.Args, "-c", `echo "at $HCAD_SOCKET is ready"; exec sleep infinity`)
	command := rig.Start(t, cmd)
	command.AwaitOutput("is ready")
	_, rest, _ := strings.Cut(command.Written(), "at ")
	if out, err := devices(strings.Fields(rest)[0]); err == nil || !strings.Contains(out, "serves only user 0") {
		t.Errorf("a stranger gets %v: %s", err, out)
	}
}
