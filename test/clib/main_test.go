//go:build linux

package clib

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
)

const sanitizing = "cc -fsanitize=address,undefined -fno-sanitize-recover=all"

func TestMain(m *testing.M) { rig.Main(m) }

func begin(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it compiles C")
	}
	t.Parallel()
}

// scratch returns a path that lasts for all the tests.
func scratch(t *testing.T, name string) string {
	return filepath.Join(filepath.Dir(rig.Program(t, "cmd/hcad")), name)
}

var compiling sync.Mutex

// scenario returns a command for the C program, which with the libraries is under the sanitizers.
func scenario(t *testing.T, socket string, args ...string) *exec.Cmd {
	t.Helper()
	settings, program := rig.Libraries(t, sanitizing), scratch(t, "scenarios")
	compiling.Lock()
	defer compiling.Unlock()
	if _, err := os.Stat(program); err != nil {
		const dir = "testdata/scenarios/"
		_, _ = os.ReadDir(dir) // so that the test cache notices changes to it
		sources, _ := filepath.Glob(dir + "*.c")
		// It is linked with the system's libraries, as any program is.
		words := slices.Concat(strings.Fields(sanitizing+" -D_GNU_SOURCE -g -Wall -Wextra -Werror -pthread"), sources, []string{"-o", program, "-libverbs", "-lrdmacm"})
		rig.Run(t, exec.Command(words[0], words[1:]...))
	}
	cmd := exec.Command(program, args...)
	cmd.Env = slices.Concat(settings, []string{ctl.SocketVariable + "=" + socket})
	return cmd
}

func wantSuccess(t *testing.T, p *rig.Process) {
	t.Helper()
	if status := p.AwaitExit(); status != 0 {
		t.Fatalf("the status is %d", status)
	}
}

func wantWords(t *testing.T, text string, all ...string) {
	t.Helper()
	for _, words := range all {
		if !strings.Contains(text, words) {
			t.Errorf("%q is not in:\n%s", words, text)
		}
	}
}
