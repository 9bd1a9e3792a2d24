//go:build linux

package strict

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
)

func wantEnd(t *testing.T, cmd *exec.Cmd, status int, words ...string) {
	t.Helper()
	wantExit(t, rig.Start(t, cmd), status, words...)
}

func wantExit(t *testing.T, p *rig.Process, status int, words ...string) {
	t.Helper()
	if got := p.AwaitExit(); got != status {
		t.Errorf("%v ended with status %d, want %d", p.Cmd, got, status)
	}
	wantWords(t, p.Written(), words...)
}

func TestCPrograms(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles C")
	}
	t.Parallel()
	// hcad exec looks beside its own directory before it builds libraries anew.
	settings, root := rig.Libraries(t, "cc"), t.TempDir()
	buggy, hcad := filepath.Join(root, "buggy"), filepath.Join(root, "bin/hcad")
	rig.Run(t, exec.Command("install", "-D", rig.Program(t, "cmd/hcad"), hcad))
	rig.Check(t, os.Mkdir(filepath.Join(root, "lib"), 0o755))
	rig.Check(t, os.Symlink(strings.TrimPrefix(settings[0], "LD_LIBRARY_PATH="), filepath.Join(root, "lib/softhca")))
	_, _ = os.ReadFile("testdata/buggy.c") // so that the test cache notices changes to it
	rig.Run(t, exec.Command("cc", "-Wall", "-Wextra", "-Werror", "-o", buggy, "testdata/buggy.c", "-libverbs"))
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Env = append(slices.Clone(settings), "PATH="+os.Getenv("PATH"), "XDG_CACHE_HOME="+root)
		return cmd
	}
	for _, tt := range []struct {
		mistake string
		status  int
		words   []string
	}{
		{"none", 0, nil},
		{"reuse", 1, []string{"level=WARN", "qp=0x10", "buffer-changed: the buffer of request 7 (send of 64 B"}},
		{"shallow", 1, []string{"small-cq: with request 7", "of 4 entries can put 8", "hcad: strict mode has 1 finding"}},
		{"deregister", 1, []string{"region-in-use", "request 5 (receive of 64 B"}},
		{"leak", 1, []string{"left-open: device hca0 was abandoned by its process with 1 completion queue, 1 protection domain, 1 queue pair, 2 regions"}},
		{"repost", 3, nil},
		{"length", 3, nil},
	} {
		t.Run(tt.mistake, func(t *testing.T) {
			wantEnd(t, command(hcad, "exec", "--", buggy, tt.mistake), 0)
			wantEnd(t, command(hcad, "exec", "--strict", "--hold", "1h", "--", buggy, tt.mistake), tt.status, tt.words...)
		})
	}
	t.Run("waivers", func(t *testing.T) {
		wantEnd(t, command(hcad, "exec", "--strict", "--waive", "poison", "--", buggy, "repost"), 0)
		wantEnd(t, command(hcad, "exec", "--strict", "--waive", "small-cq,left-open", "--", buggy, "leak"), 0)
		wantEnd(t, command(hcad, "exec", "--strict", "--waive", "leftopen", "--", buggy), 2, `"left-open"`)
		wantEnd(t, command(hcad, "exec", "--waive", "left-open", "--", buggy), 2, "only strict mode")
	})
	t.Run("a failure keeps its status", func(t *testing.T) {
		p := rig.Start(t, command(hcad, "exec", "--strict", "--", "sh", "-c", `"$0" leak; "$0" leak; "$0" leak; exit 9`, buggy))
		wantExit(t, p, 9, "left-open", "more=2")
		if strings.Count(p.Written(), "left-open") > 1 {
			t.Error("findings bury the failure")
		}
	})
	t.Run("hcarun", func(t *testing.T) {
		wantEnd(t, command(rig.Program(t, "cmd/hcarun"), "-np", "2", "--strict", buggy, "none"), 0)
		wantEnd(t, command(rig.Program(t, "cmd/hcarun"), "-np", "2", "--strict", buggy, "leak"), 1, "strict mode has 2 findings")
		p := rig.Start(t, command(rig.Program(t, "cmd/hcarun"), "-np", "1", "--strict", "sh", "-c", `"$0" leak; "$0" leak; exit 9`, buggy))
		if wantExit(t, p, 9, "more=1"); strings.Count(p.Written(), "left-open") > 1 {
			t.Error("findings bury the failure")
		}
	})
	t.Run("hcactl", func(t *testing.T) {
		daemon, cmd := rig.StartDaemon(t, rig.Machine{}, "--strict"), exec.Command(buggy, "deregister")
		cmd.Env = append(slices.Clone(settings), ctl.SocketVariable+"="+daemon.Socket)
		wantEnd(t, cmd, 0)
		wantEnd(t, daemon.Client("cmd/hcactl", "errors"), 0, " strict ", "region-in-use")
	})
}

func TestRunReturnsFindings(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "hcad.sock")
	err := mpi.Run(t.Context(), 1, &mpi.Config{Daemon: &hca.Config{Strict: true, Socket: socket}}, func(*mpi.Comm) error {
		device, err := verbs.Open(t.Context(), "", &verbs.Config{Socket: socket})
		if err != nil {
			return err
		}
		defer device.Close()
		_, err = device.AllocPD()
		return err
	})
	if err == nil {
		t.Fatal("the job succeeded")
	}
	wantWords(t, err.Error(), "left-open", "1 protection domain")
}

// The examples of MPI run in strict mode in test/jobs.
func TestExamplesRunClean(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the examples")
	}
	t.Parallel()
	dir, host := t.TempDir(), udp.RandomLoopback().String()
	original := filepath.Join(dir, "original")
	rig.Check(t, os.WriteFile(original, make([]byte, 5<<20), 0o600))
	for name, args := range map[string][2][]string{
		"pingpong": {{"-addr", host + ":7001", "server"}, {"-addr", host + ":7001", "-n", "50", "client"}},
		"kvstore":  {{"-addr", host + ":7002", "serve", "key=value"}, {"-addr", host + ":7002", "get", "key", "absent"}},
		"rcopy":    {{"receive", ":7471", filepath.Join(dir, "copy")}, {"send", "127.0.0.1:7471", original}},
		"devices":  {},
	} {
		t.Run(name, func(t *testing.T) {
			daemon := rig.StartDaemon(t, rig.Machine{}, "--strict")
			server := rig.Start(t, daemon.Client("examples/"+name, args[0]...))
			if args[1] != nil {
				server.AwaitOutput("listening on")
				wantEnd(t, daemon.Client("examples/"+name, args[1]...), 0)
			}
			if name == "kvstore" {
				rig.Check(t, server.Process.Signal(os.Interrupt))
			}
			wantExit(t, server, 0)
			rig.Check(t, ctl.CheckFindings(t.Context(), daemon.Socket))
		})
	}
}
