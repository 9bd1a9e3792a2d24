//go:build linux

package cases

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestCases(t *testing.T) {
	begin(t)
	entries, err := os.ReadDir("testdata")
	rig.Check(t, err)
	for _, entry := range entries {
		if name, isCase := strings.CutSuffix(entry.Name(), ".c"); isCase {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				program := compile(t, name)
				wantPass(t, hcadExec(t, "--", program))
				wantPass(t, sandboxed(t, hcadExec(t, "--", program)))
			})
		}
	}
}

func begin(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it compiles C")
	}
	t.Parallel()
	rig.Libraries(t, "cc")
}

// openDirectory returns a directory that any user may write.
func openDirectory(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "case") // short, for the sake of socket paths
	rig.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	rig.Check(t, os.Chmod(dir, os.ModeSticky|0o777))
	return dir
}

// compile builds testdata/NAME.c against the system's libraries, as any program is built.
func compile(t *testing.T, name string, flags ...string) string {
	t.Helper()
	program := filepath.Join(openDirectory(t), filepath.Base(name))
	rig.Run(t, exec.Command("cc", slices.Concat(
		[]string{"-O1", "-g", "-pthread", "-o", program, "testdata/" + name + ".c"}, flags, []string{"-Wl,--as-needed", "-lrdmacm", "-libverbs"})...))
	return program
}

// hcadExec returns "hcad exec" with these arguments, run by an ordinary user. Root could reach memory that others cannot.
func hcadExec(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	words := slices.Concat([]string{rig.Program(t, "cmd/hcad"), "exec"}, args)
	if os.Geteuid() == 0 {
		rig.NeedTools(t, "setpriv")
		words = slices.Concat(strings.Fields("setpriv --reuid 65534 --regid 65534 --clear-groups --pdeathsig keep"), words)
	}
	cmd := exec.Command(words[0], words[1:]...)
	// All cases share one build of the libraries.
	cache := filepath.Join(filepath.Dir(rig.Program(t, "cmd/hcad")), "cache")
	rig.Check(t, os.MkdirAll(cache, 0o777))
	rig.Check(t, os.Chmod(cache, os.ModeSticky|0o777))
	cmd.Dir = openDirectory(t)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir, "TMPDIR=" + cmd.Dir, "XDG_CACHE_HOME=" + cache}
	return cmd
}

// sandboxed puts a command, and so the daemon too, under a filter like Docker's.
func sandboxed(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	cmd.Path = rig.Program(t, "internal/rig/sandbox")
	cmd.Args = append([]string{cmd.Path}, cmd.Args...)
	return cmd
}

// wantPass returns all that a case and its daemon wrote.
func wantPass(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output := rig.Run(t, cmd)
	if !strings.Contains(output, "PASS ") {
		t.Fatalf("%v gave no verdict:\n%s", cmd, output)
	}
	return output
}
