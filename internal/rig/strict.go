//go:build linux

package rig

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/mpi"
)

// strictVariable, set to anything, puts the daemons of the MPI tests and the examples in strict mode.
const strictVariable = "SOFTHCA_TEST_STRICT"

// Strict reports whether tests that can run in strict mode should.
func Strict() bool { return os.Getenv(strictVariable) != "" }

// HostConfig is the configuration of such a test's host.
func HostConfig() *hca.Config { return &hca.Config{Strict: Strict()} }

// JobConfig is cfg, which may be nil, for such a test's mpi.Run.
func JobConfig(cfg *mpi.Config) *mpi.Config {
	var own mpi.Config
	if cfg != nil {
		own = *cfg
	}
	if Strict() && len(own.Devices) == 0 && own.Daemon == nil {
		own.Daemon = HostConfig()
	}
	return &own
}

// StrictFlag is the same for a command's arguments.
func StrictFlag() []string {
	if Strict() {
		return []string{"--strict"}
	}
	return nil
}

// AgainStrictly runs the short form of the package's tests that match pattern in strict mode.
func AgainStrictly(t *testing.T, pattern string) {
	if Strict() || testing.Short() {
		t.Skip("the tests are strict already, or short")
	}
	t.Parallel()
	self, err := os.Executable()
	Check(t, err)
	cmd := exec.Command(self, "-test.short", "-test.v", "-test.run", pattern, "-test.timeout", (5 * Patience).String())
	cmd.Env = append(os.Environ(), strictVariable+"=1")
	if !strings.Contains(Run(t, cmd), "--- PASS") {
		t.Errorf("no test matches %q", pattern)
	}
}
