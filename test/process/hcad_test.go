//go:build linux

package process

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/verbs"
)

// wantServing checks that data moves through the daemon.
func (d *daemon) wantServing() {
	d.t.Helper()
	e := newEnd(d.t, d.socket)
	defer func() { check(d.t, e.dev.Close()) }()
	e.do(e.pair(e), writeOf("alive", e.mr.Remote().At(0)))
	if got := string(e.mr.Bytes()[:5]); got != "alive" {
		d.t.Errorf("a write left %q", got)
	}
}

func TestHcadHelpAndVersion(t *testing.T) {
	t.Parallel()
	for args, words := range map[string][]string{
		"--help":      {"exec", "--socket", "--direct", "--log-level", "--version"},
		"exec --help": {"CMD", "--socket", "--direct", "--log-level"},
		"--version":   {"hcad version "},
	} {
		stdout, stderr := run(t, program("hcad", strings.Fields(args)...), 0)
		wantWords(t, stdout, words...)
		if stderr != "" {
			t.Errorf("hcad %s complained: %s", args, stderr)
		}
	}
}

func TestHcadBadUsage(t *testing.T) {
	t.Parallel()
	for args, words := range map[string]string{
		"--nonsense":                  "unknown flag: --nonsense",
		"--direct=maybe":              "--direct",
		"--log-level loud":            "debug, info, warn or error",
		"--socket":                    "needs an argument",
		"serve":                       `unknown command "serve"`,
		"exec":                        "needs a command",
		"exec --":                     "needs a command",
		"exec --direct false -- true": "--direct=false",
		"exec --nonsense -- true":     "unknown flag: --nonsense",
		"exec --log-level=loud true":  "debug, info, warn or error",
	} {
		stdout, stderr := run(t, program("hcad", strings.Fields(args)...), 2)
		wantWords(t, stderr, words, "--help")
		if stdout != "" || !strings.HasPrefix(stderr, "hcad: ") || strings.Count(stderr, "\n") != 2 {
			t.Errorf("hcad %s printed %q and %q; want one error and one hint", args, stdout, stderr)
		}
	}
}

func TestHcadStopsCleanly(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run(sig.String(), func(t *testing.T) {
			d := startDaemon(t)
			e := openEnd(t, d.socket) // a client does not hold it up
			e.pair(e)
			d.signal(sig)
			d.wantExit(0)
			wantEmpty(t, filepath.Dir(d.socket))
		})
	}
}

func TestHcadFindsItsSocket(t *testing.T) {
	t.Parallel()
	for variable, tt := range map[string]struct{ value, socket string }{
		"HCAD_SOCKET":     {"named.sock", "named.sock"},
		"XDG_RUNTIME_DIR": {".", "softhca/hcad.sock"},
		"TMPDIR":          {".", "softhca-" + strconv.Itoa(os.Getuid()) + "/hcad.sock"},
	} {
		t.Run(variable, func(t *testing.T) {
			dir := t.TempDir()
			env := []string{"XDG_RUNTIME_DIR=", "TMPDIR=" + t.TempDir(), variable + "=" + filepath.Join(dir, tt.value)}
			d := awaitReady(t, withEnv(program("hcad"), env...), filepath.Join(dir, tt.socket))
			stdout, _ := run(t, withEnv(program("devices"), env...), 0)
			wantWords(t, stdout, "hca0")

			info, err := os.Stat(d.socket)
			check(t, err)
			if info.Mode().Perm()&0o077 != 0 {
				t.Errorf("other users can reach the socket: %v", info.Mode())
			}
		})
	}
}

func TestHcadLogLevel(t *testing.T) {
	t.Parallel()
	for level, chatty := range map[string]bool{"debug": true, "info": false} {
		d := startDaemon(t, "--log-level", level)
		d.wantServing()
		d.signal(syscall.SIGTERM)
		d.wantExit(0)
		if log := d.stderr.String(); strings.Contains(log, "level=DEBUG") != chatty {
			t.Errorf("at level %s it logged:\n%s", level, log)
		}
	}
}

func TestHcadOutlivesItsLog(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	check(t, err)
	check(t, r.Close())
	socket := filepath.Join(t.TempDir(), "hcad.sock")
	cmd := program("hcad", "--socket", socket, "--log-level=debug")
	cmd.Stderr = w
	d := &daemon{start(t, cmd), socket}
	check(t, w.Close())
	eventually(t, "the daemon", func() bool {
		return d.Exited() || errorOf(verbs.Devices(t.Context(), &verbs.Config{Socket: socket})) == nil
	})
	d.wantServing()
}

func TestHcadReplacesAStaleSocket(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	d.kill()
	check(t, errorOf(os.Stat(d.socket)))
	startDaemonAt(t, d.socket).wantServing()
}

func TestHcadRefusesBesideALiveDaemon(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	for _, args := range [][]string{{"--socket", d.socket}, {"exec", "--socket", d.socket, "echo", "ran"}} {
		stdout, stderr := run(t, program("hcad", args...), 1)
		wantWords(t, stderr, "already running", d.socket)
		if stdout != "" {
			t.Errorf("hcad %v printed %q", args, stdout)
		}
		d.wantServing()
	}
}

func TestHcadLeavesOtherFilesAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := filepath.Join(dir, "notes")
	check(t, os.WriteFile(file, []byte("precious"), 0o600))
	_, stderr := run(t, program("hcad", "--socket", file), 1)
	wantWords(t, stderr, file, "not a socket")
	if text, err := os.ReadFile(file); string(text) != "precious" {
		t.Errorf("the file now holds %q (%v)", text, err)
	}
	check(t, os.Remove(file))

	_, stderr = run(t, program("hcad", "--socket", filepath.Join(dir, "missing", "hcad.sock")), 1)
	wantWords(t, stderr, "missing", "its directory does not exist")
	wantEmpty(t, dir)
}

// A socket address holds only 108 bytes.
func TestHcadLongSocketPath(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200), strings.Repeat("e", 200))
	check(t, os.MkdirAll(dir, 0o700))
	socket := filepath.Join(dir, "hcad.sock")
	startDaemonAt(t, socket).kill()
	d := startDaemonAt(t, socket)
	d.wantServing()
	d.signal(syscall.SIGTERM)
	d.wantExit(0)
	wantEmpty(t, dir)
}

// No detour through a directory shortens the last element.
func TestHcadSocketNameTooLong(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, stderr := run(t, program("hcad", "--socket", filepath.Join(dir, strings.Repeat("s", 200))), 1)
	wantWords(t, stderr, "too long")
	wantEmpty(t, dir)
}
