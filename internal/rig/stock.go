//go:build linux

package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/softhca/softhca/internal/cbuild"
	"github.com/softhca/softhca/internal/ctl"
)

const nobody = "65534"

// Account is a user without privileges on a Machine, with a daemon, whose programs load the C libraries.
type Account struct {
	*Daemon
	Machine Machine
	Home    string   // the working directory, which anyone may write
	Env     []string // all of it; a later entry overrides an earlier one
}

var (
	librariesMu sync.Mutex
	libraries   = map[string][]string{}
)

// Libraries returns the settings for the C libraries, which it builds once for each compiler, such as "cc -fsanitize=address".
func Libraries(t testing.TB, compiler string) []string {
	t.Helper()
	NeedTools(t, "cc")
	for _, header := range []string{"/usr/include/infiniband/verbs.h", "/usr/include/rdma/rdma_cma.h"} {
		if _, err := os.Stat(header); err != nil {
			Lacking(t, "%s is not installed", header)
		}
	}
	hcad := Program(t, "cmd/hcad")
	librariesMu.Lock()
	defer librariesMu.Unlock()
	if libraries[compiler] == nil {
		cmd := exec.Command(hcad, "env", "--format", "plain", "--build", filepath.Join(binDir, fmt.Sprint("lib", len(libraries))))
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), cbuild.CompilerVariable + "=" + compiler}
		libraries[compiler] = strings.Split(strings.TrimSpace(Run(t, cmd)), "\n")
	}
	return slices.Clone(libraries[compiler])
}

// NewAccount starts the daemon, with these flags. Stock programs listen on every interface, so on must be from Network.
func NewAccount(t testing.TB, on Machine, flags ...string) *Account {
	t.Helper()
	NeedTools(t, "setpriv")
	if on.Namespace == "" {
		t.Fatal("an account needs a machine of the test's own")
	}
	home, err := os.MkdirTemp("", "account") // short, for the sake of socket paths
	Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	Check(t, os.Chmod(home, os.ModeSticky|0o777))
	socket := filepath.Join(home, "hcad.sock")
	a := &Account{Machine: on, Home: home, Env: append(Libraries(t, "cc"),
		"PATH=/usr/bin:/bin:/usr/sbin:/sbin", "HOME="+home, "TMPDIR="+home, ctl.SocketVariable+"="+socket)}
	a.Daemon = &Daemon{Start(t, a.Command(Program(t, "cmd/hcad"), flags...)), socket}
	a.AwaitOutput("msg=ready")
	return a
}

// Command returns one that runs as the user.
func (a *Account) Command(name string, args ...string) *exec.Cmd {
	cmd := a.Machine.Command("setpriv", slices.Concat(
		[]string{"--reuid", nobody, "--regid", nobody, "--clear-groups", "--pdeathsig", "keep", "env", "-i"}, a.Env, []string{name}, args)...)
	cmd.Dir = a.Home
	return cmd
}

// Counts returns those of the first port.
func (a *Account) Counts() ctl.PortCounts {
	a.t.Helper()
	var counts ctl.Counts
	Check(a.t, json.Unmarshal([]byte(Run(a.t, a.Command(Program(a.t, "internal/rig/count")))), &counts))
	return counts.Ports[0]
}

// Errors returns the latest failures that the account's daemon has explained.
func (a *Account) Errors() (explained []ctl.ErrorReport) {
	a.t.Helper()
	for line := range strings.Lines(Run(a.t, a.Command(Program(a.t, "cmd/hcactl"), "errors", "--json"))) {
		var e ctl.ErrorReport
		Check(a.t, json.Unmarshal([]byte(line), &e))
		explained = append(explained, e)
	}
	return explained
}

// AwaitTCP waits until a server listens on a TCP port of the machine.
func (a *Account) AwaitTCP(server *Process, port int) {
	a.t.Helper()
	Eventually(a.t, fmt.Sprint("a listener on port ", port), func() bool {
		return server.Exited() || Run(a.t, a.Machine.Command("ss", "-Hltn", "sport", "=", fmt.Sprint(port))) != ""
	})
}
