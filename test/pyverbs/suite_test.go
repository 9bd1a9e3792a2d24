//go:build linux

package pyverbs

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

const (
	debianPackage = "python3-pyverbs"
	pinnedRelease = "44."
	suiteDir      = "/usr/share/doc/rdma-core/tests"
	python        = "/usr/bin/python3" // another one on the PATH would not find pyverbs
)

//go:embed runner.py
var runner []byte

// needPackage returns the version that is installed.
func needPackage(t *testing.T) string {
	t.Helper()
	rig.NeedTools(t, "dpkg-query", python)
	out, _ := exec.Command("dpkg-query", "--show", "--showformat", "${db:Status-Status} ${Version}", debianPackage).Output()
	version, installed := strings.CutPrefix(string(out), "installed ")
	if !installed {
		rig.Lacking(t, "%s is not installed", debianPackage)
	}
	if !strings.HasPrefix(version, pinnedRelease) {
		rig.Lacking(t, "%s is %s, and the outcomes are pinned for %sx", debianPackage, version, pinnedRelease)
	}
	return version
}

// findSuite returns the directory of the tests. Slim images install nothing in
// /usr/share/doc, so there it fetches the package again, and unpacks it in scratch.
func findSuite(t *testing.T, version, scratch string) string {
	t.Helper()
	if _, err := os.Stat(filepath.Join(suiteDir, "run_tests.py")); err == nil {
		return suiteDir
	}
	download := exec.Command("apt-get", "download", debianPackage+"="+version)
	download.Dir = scratch
	out, err := download.CombinedOutput()
	archives, _ := filepath.Glob(filepath.Join(scratch, "*.deb"))
	if err != nil || len(archives) != 1 {
		rig.Lacking(t, "%s is missing, and %v failed; run apt-get update: %v\n%s", suiteDir, download, err, out)
	}
	root := filepath.Join(scratch, "unpacked")
	rig.Run(t, exec.Command("dpkg-deb", "--extract", archives[0], root))
	return filepath.Join(root, suiteDir)
}

// runnerCommand returns one that runs the suite as the user.
func runnerCommand(t *testing.T, user *rig.Account, version string, args ...string) *exec.Cmd {
	t.Helper()
	script := filepath.Join(user.Home, "runner.py") // the user may not be able to read the source tree
	rig.Check(t, os.WriteFile(script, runner, 0o644))
	return user.Command(python, append([]string{script, "--suite", findSuite(t, version, user.Home)}, args...)...)
}
