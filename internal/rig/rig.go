//go:build linux

package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience only tells a hang from slowness.
const Patience = 60 * time.Second

var (
	binDir  string
	buildMu sync.Mutex
)

// Main is the TestMain of a package that uses Program.
func Main(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "softhca-bin-"); err == nil {
		err = os.Chmod(binDir, 0o755) // some tests run programs as another user
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = os.RemoveAll(binDir)
	os.Exit(status)
}

// Root returns the top of the source tree.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "../..")
}

// Program returns the path of a program, such as "cmd/hcad", which it builds once.
func Program(t testing.TB, name string) string {
	t.Helper()
	buildMu.Lock()
	defer buildMu.Unlock()
	built := filepath.Join(binDir, path.Base(name))
	if _, err := os.Stat(built); err != nil {
		list := exec.Command("go", "list", "-deps", "-f", "{{if .Module}}{{if .Module.Main}}{{.Dir}}{{end}}{{end}}", "./"+name)
		list.Dir = Root()
		for dir := range strings.Lines(Run(t, list)) {
			_, _ = os.ReadDir(strings.TrimSpace(dir)) // so that the test cache notices changes to it
		}
		build := exec.Command("go", "build", "-buildvcs=false", "-o", built, "./"+name)
		build.Dir = Root()
		Run(t, build)
		Check(t, os.Chmod(built, 0o755))
	}
	return built
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Run runs a command that must succeed, and returns all that it wrote.
func Run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// Lacking skips a test that this system cannot run. In CI that would hide it for good, so there it fails.
func Lacking(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// NeedTools lets a test go on only if the programs are installed.
func NeedTools(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			Lacking(t, "%s is not installed", name)
		}
	}
}

// NeedRoot lets a test go on only as root.
func NeedRoot(t testing.TB, why string) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacking(t, "only root can %s", why)
	}
}

// Eventually waits for something that no event announces.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	for end := time.Now().Add(Patience); !done(); <-tick.C {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
