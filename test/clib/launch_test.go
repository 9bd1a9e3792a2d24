//go:build linux

package clib

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/softhca/softhca/internal/cbuild"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
)

// awkward has all that a shell or a Dockerfile would take for syntax.
const awkward = "it's \"a\" $cache `b` \\c"

// hcad returns a command for a user who has set nothing but a cache directory.
func hcad(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.Command(rig.Program(t, "cmd/hcad"), args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "XDG_CACHE_HOME=" + scratch(t, awkward)}
	return cmd
}

var caching sync.Mutex

// cached returns the directory in which hcad has built the libraries on first use.
func cached(t *testing.T) string {
	t.Helper()
	needHeaders(t)
	caching.Lock()
	defer caching.Unlock()
	first, _, _ := strings.Cut(rig.Run(t, hcad(t, "env", "--format", "plain")), "\n")
	dir := strings.TrimPrefix(first, "LD_LIBRARY_PATH=")
	if !strings.HasPrefix(dir, scratch(t, awkward)+"/softhca/") {
		t.Fatalf("the first setting is %s", first)
	}
	return dir
}

func wantDevice(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	// Two lines are headings, and any more would be a complaint of the loader's.
	if out := rig.Run(t, cmd); strings.Count(out, "\n") != 3 {
		t.Errorf("%v wrote:\n%s", cmd, out)
	}
}

func wantFailure(t *testing.T, cmd *exec.Cmd, words ...string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err == nil {
		t.Errorf("%v succeeded", cmd)
	}
	wantWords(t, string(out), words...)
}

func TestCgoUnderTheRaceDetector(t *testing.T) {
	begin(t)
	cached(t)
	cmd := hcad(t, "exec", "--", "sh", "-c", `go test -race -count=1 -vet=off >&2 && "$0"`, rig.Program(t, "internal/rig/count"))
	cmd.Dir = "testdata/cgo"
	_, _ = os.ReadDir(cmd.Dir) // so that the test cache notices changes to it
	cmd.Env = append(cmd.Env, "CGO_ENABLED=1", "GOPATH="+t.TempDir(), "GOCACHE="+strings.TrimSpace(rig.Run(t, exec.Command("go", "env", "GOCACHE"))))
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	var counts ctl.Counts
	rig.Check(t, json.Unmarshal(out, &counts))
	if sent := counts.Ports[0].BytesSent; sent < 4*1000 {
		t.Errorf("%d B went through the daemon", sent)
	}
}

func TestNoCompiler(t *testing.T) {
	begin(t)
	without := func(args ...string) *exec.Cmd {
		cmd := hcad(t, args...)
		cmd.Env = append(cmd.Env, cbuild.CompilerVariable+"="+filepath.Join(t.TempDir(), "cc"))
		return cmd
	}
	var complaints strings.Builder
	cmd := without("exec", "--", rig.Program(t, "internal/rig/count"))
	cmd.Stderr = &complaints
	if err := cmd.Run(); err != nil || complaints.Len() > 0 {
		t.Errorf("a Go program gave %v, and %q", err, &complaints)
	}
	const advice = "apt-get install gcc libc6-dev libibverbs-dev librdmacm-dev"
	wantFailure(t, without("env"), advice)
	rig.NeedTools(t, "ibv_devices")
	wantFailure(t, without("exec", "--", "ibv_devices"), advice)
}

func TestInstalledLibraries(t *testing.T) {
	begin(t)
	rig.NeedTools(t, "ibv_devices")
	prefix := t.TempDir()
	program, libraries := filepath.Join(prefix, "bin/hcad"), filepath.Join(prefix, "lib/softhca")
	rig.Run(t, exec.Command("install", "-D", rig.Program(t, "cmd/hcad"), program))
	rig.Check(t, os.CopyFS(libraries, os.DirFS(cached(t))))
	link := filepath.Join(t.TempDir(), "hcad")
	rig.Check(t, os.Symlink(program, link))
	devices := func() *exec.Cmd {
		cmd := exec.Command(link, "exec", "--", must(exec.LookPath("ibv_devices")))
		cmd.Env = []string{"PATH=" + prefix} // which has no compiler
		return cmd
	}
	wantDevice(t, devices())

	rig.Check(t, os.WriteFile(filepath.Join(libraries, "sources"), []byte("of another release"), 0o644))
	wantFailure(t, devices(), "C compiler")
}

func TestEnvFormats(t *testing.T) {
	begin(t)
	rig.NeedTools(t, "ibv_devices")
	dir := cached(t)

	daemon := rig.StartDaemon(t, rig.Machine{})
	shell := func(script string) *exec.Cmd {
		cmd := exec.Command("sh", "-c", `eval "$("$0" env)"; `+script, rig.Program(t, "cmd/hcad"))
		cmd.Env = hcad(t).Env
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+daemon.Socket+".d", ctl.SocketVariable+"="+daemon.Socket)
		return cmd
	}
	wantDevice(t, shell("ibv_devices"))
	// What was there stays, and a second time adds nothing.
	if got, want := rig.Run(t, shell(`eval "$("$0" env)"; printf %s "$LD_LIBRARY_PATH"`)), dir+":"+daemon.Socket+".d"; got != want {
		t.Errorf("the path is %s; want %s", got, want)
	}

	quoted := strings.Replace(dir, awkward, "it's \\\"a\\\" \\$cache `b` \\\\c", 1)
	wantWords(t, rig.Run(t, hcad(t, "env", "--format", "dockerfile")), `ENV LD_LIBRARY_PATH="`+quoted+"\"\n", "ENV HCAD_EXPLAIN=\"1\"\n")

	plain := exec.Command("ibv_devices")
	plain.Env = append(strings.Split(strings.TrimSpace(rig.Run(t, hcad(t, "env", "--format", "plain"))), "\n"), ctl.SocketVariable+"="+daemon.Socket)
	wantDevice(t, plain)
	wantFailure(t, hcad(t, "env", "--format", "fish"), "shell, dockerfile or plain")
}

// With such a path the loader would silently take the system's libraries.
func TestPathsThatTheLoaderMisreads(t *testing.T) {
	begin(t)
	needHeaders(t)
	for _, name := range []string{"a:b", "a;b", "a\nb", "$ORIGIN", "${LIB}"} {
		dir := filepath.Join(t.TempDir(), name)
		wantFailure(t, hcad(t, "env", "--build", dir), "LD_LIBRARY_PATH cannot name")
		cmd := hcad(t, "env")
		cmd.Env = append(cmd.Env, "XDG_CACHE_HOME="+dir)
		wantFailure(t, cmd, "LD_LIBRARY_PATH cannot name", "XDG_CACHE_HOME")
	}
}

func needHeaders(t *testing.T) {
	t.Helper()
	rig.NeedTools(t, "cc")
	if _, err := os.Stat("/usr/include/rdma/rdma_cma.h"); err != nil { // whose package brings that of libibverbs
		rig.Lacking(t, "%v", err)
	}
}
