//go:build linux

package stock

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestIdentifiersHearOfAMissingRouteAndOfTheDaemonsDeath(t *testing.T) {
	need(t, "cc")
	user, _ := twoUsers(t)
	user.Env = append(user.Env, "CASE_ADDR="+user.Machine.IPv4.String())
	program := filepath.Join(user.Home, "orphan")
	rig.Run(t, exec.Command("cc", "-Wall", "-Wextra", "-Werror", "-o", program, "testdata/orphan.c", "-lrdmacm", "-libverbs"))
	p := start(t, user, program)
	p.AwaitOutput("ready")
	rig.Check(t, user.Process.Process.Kill())
	p.AwaitOutput("PASS")
}
