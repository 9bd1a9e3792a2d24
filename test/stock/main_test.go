//go:build linux

package stock

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const loopback = "127.0.0.1"

// need begins every test. The tests run side by side, since several programs only sleep or watch a clock.
func need(t *testing.T, tools ...string) {
	t.Helper()
	if testing.Short() {
		t.Skip("the race detector sees nothing of C programs")
	}
	t.Parallel()
	rig.NeedTools(t, append(tools, "ss", "stdbuf")...)
}

// newUser returns one who has a machine and a daemon alone.
func newUser(t *testing.T, flags ...string) *rig.Account {
	t.Helper()
	machine, _ := rig.Network(t, 1500)
	return rig.NewAccount(t, machine, flags...)
}

// command returns one for a line of words. Its output arrives line by line, as on a terminal.
func command(user *rig.Account, line string) *exec.Cmd {
	return user.Command("stdbuf", append([]string{"-oL"}, strings.Fields(line)...)...)
}

func start(t *testing.T, user *rig.Account, line string) *rig.Process {
	t.Helper()
	return rig.Start(t, command(user, line))
}

// succeed waits for a program that must end well, and with no complaint from the libraries. It returns the output.
func succeed(t *testing.T, p *rig.Process) string {
	t.Helper()
	if status := p.AwaitExit(); status != 0 || strings.Contains(p.Written(), "softhca:") {
		t.Fatalf("%v ended with status %d, or drew an explanation", p.Cmd, status)
	}
	return p.Written()
}

// awaitListener waits until a server listens through rdma_cm.
func awaitListener(t *testing.T, user *rig.Account, server *rig.Process) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint(server.Cmd, " to listen"), func() bool {
		return server.Exited() || rig.Run(t, user.Command(rig.Program(t, "cmd/hcactl"), "listeners", "--json")) != ""
	})
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), w) {
			t.Errorf("%q is missing from:\n%s", w, text)
		}
	}
}

// wantCarried checks that a daemon's port has sent and received at least so many bytes of payload.
func wantCarried(t *testing.T, user *rig.Account, sent, received uint64) {
	t.Helper()
	if c := user.Counts(); c.BytesSent < sent || c.BytesReceived < received {
		t.Errorf("the daemon sent %d B and received %d B, want at least %d and %d", c.BytesSent, c.BytesReceived, sent, received)
	}
}
