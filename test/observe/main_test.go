//go:build linux

package observe

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/rig"
)

const daemonUID, aliceUID, bobUID, carolUID = 65530, 65531, 65532, 65533

func TestMain(m *testing.M) {
	if name := os.Getenv(tenantVariable); name != "" {
		beTenant(name)
		return
	}
	rig.Main(m)
}

// must is for steps that are not what a test is about.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v; want %v", what, got, wanted)
	}
}

// as makes a command run as another user.
func as(uid uint32, cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

// daemonsDirectory is one that root gave to the daemon, as its clients demand.
func daemonsDirectory(t *testing.T) string {
	rig.NeedRoot(t, "run programs as other users")
	parent := must(os.MkdirTemp("", "softhca-observe-"))
	t.Cleanup(func() { _ = os.RemoveAll(parent) })
	dir := filepath.Join(parent, "run")
	check(errors.Join(os.Mkdir(dir, 0), os.Chmod(parent, 0o755), os.Chmod(dir, 0o755), os.Chown(dir, daemonUID, daemonUID)))
	return dir
}

// startService starts a daemon for all users, as a user of its own. Loading eBPF is its only privilege, if any.
func startService(t *testing.T, ebpf bool, flags ...string) *rig.Daemon {
	t.Helper()
	socket := filepath.Join(daemonsDirectory(t), "hcad.sock")
	cmd := as(daemonUID, exec.Command(rig.Program(t, "cmd/hcad"), append(flags, "--system", "--socket", socket)...))
	if ebpf {
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_BPF}
	}
	d := &rig.Daemon{Process: rig.Start(t, cmd), Socket: socket}
	d.AwaitOutput("msg=ready")
	return d
}

func whileStopped(t *testing.T, p *rig.Process, do func()) {
	t.Helper()
	check(p.Process.Signal(syscall.SIGSTOP))
	rig.Eventually(t, "every thread to stop", func() bool {
		for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.Process.Pid))) {
			if stat, err := os.ReadFile(path); err != nil || !strings.Contains(string(stat), ") T ") {
				return false
			}
		}
		return true
	})
	do()
	check(p.Process.Signal(syscall.SIGCONT))
}
