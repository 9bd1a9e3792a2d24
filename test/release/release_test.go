//go:build linux

package release

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

var commands = []string{"hcactl", "hcad", "hcaperf", "hcarun"}

func begin(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the commands")
	}
	t.Parallel()
	// So that the test cache notices any change to the sources.
	rig.Check(t, filepath.WalkDir(rig.Root(), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return err
	}))
}

func in(dir, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	return cmd
}

// installed returns a command of a user who has only bin on PATH, and an empty home.
func installed(t *testing.T, bin, name string, args ...string) *exec.Cmd {
	home := t.TempDir()
	cmd := in(home, filepath.Join(bin, name), args...)
	cmd.Env = []string{"PATH=" + bin, "HOME=" + home, "XDG_RUNTIME_DIR=" + home}
	return cmd
}

func wantMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}

// wantMainJob runs each command. hcaperf fails if the data that it moves are wrong.
func wantMainJob(t *testing.T, bin string) {
	t.Helper()
	wantMatch(t, rig.Run(t, installed(t, bin, "hcaperf", "--iters", "20")), `^write_bw +1048576 `, `^read_lat +8 `, `^send_bw `, `^atomic_lat `)
	wantMatch(t, rig.Run(t, installed(t, bin, "hcarun", "-np", "2", "hcaperf", "mpi_lat", "--iters", "20")), `^mpi_lat +8 `)
	wantMatch(t, rig.Run(t, installed(t, bin, "hcad", "exec", "--", "hcactl", "devices")), `hca0`)
}

// needOwnRepository is for tests in which git reads the source tree, if that is a repository. Git refuses another user's.
func needOwnRepository(t *testing.T) {
	t.Helper()
	if out, _ := in(rig.Root(), "git", "rev-parse", "HEAD").CombinedOutput(); strings.Contains(string(out), "safe.directory") {
		rig.Lacking(t, "git does not trust the source tree: %s", out)
	}
}

// The clone has what is committed, so this finds a file that was never added.
func TestGoInstallInAClone(t *testing.T) {
	begin(t)
	rig.NeedTools(t, "git")
	if _, err := os.Stat(filepath.Join(rig.Root(), ".git")); err != nil {
		rig.Lacking(t, "the source tree is no git repository")
	}
	needOwnRepository(t)
	clone, bin := t.TempDir(), t.TempDir()
	rig.Run(t, exec.Command("git", "clone", "--depth=1", "file://"+rig.Root(), clone))
	commit := strings.TrimSpace(rig.Run(t, in(clone, "git", "rev-parse", "--short=12", "HEAD")))
	tags := strings.Fields(rig.Run(t, in(clone, "git", "tag", "--points-at", "HEAD")))

	install := in(clone, "go", "install", "-buildvcs=true", "./cmd/...")
	install.Env = append(install.Environ(), "GOBIN="+bin)
	rig.Run(t, install)
	rig.Check(t, os.RemoveAll(clone))

	wantMainJob(t, bin)
	for _, name := range commands {
		wantMatch(t, rig.Run(t, installed(t, bin, name, "--version")), "^"+name+" version .*("+strings.Join(append(tags, commit), "|")+")$")
	}
}

func TestAnotherModuleImportsOurs(t *testing.T) {
	begin(t)
	const module = "github.com/softhca/softhca"
	dir := t.TempDir()
	rig.Check(t, os.CopyFS(dir, os.DirFS("testdata/importer")))
	// With our sums, Go need not ask the checksum database.
	rig.Run(t, exec.Command("cp", filepath.Join(rig.Root(), "go.sum"), dir))
	rig.Run(t, in(dir, "go", "mod", "init", "importer"))
	rig.Run(t, in(dir, "go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+rig.Root()))
	wantMatch(t, rig.Run(t, in(dir, "go", "test", "-mod=mod", "-vet=off", "-v", "-timeout", rig.Patience.String())), "^--- PASS: TestWrite", "^--- PASS: TestAllreduce")
}
