//go:build linux

package jobs

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/pmi"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
)

// asRank, as the first argument, makes the test binary a rank that plays the role named next.
const asRank = "as-rank"

// inRunVariable makes that the two ranks of a Run.
const inRunVariable = "JOB_IN_RUN"

var self = must(os.Executable())

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == asRank {
		if os.Args[2] == crowdedRole { // however many cores there are
			check(os.Setenv(pmi.LocalSizeVariable, fmt.Sprint(runtime.NumCPU()+1)))
		}
		if os.Args[2] == impatientRole {
			startImpatiently()
		}
		maps.Copy(roles, failingRoles)
		play := roles[os.Args[2]]
		if os.Getenv(inRunVariable) != "" {
			check(mpi.Run(context.Background(), 2, nil, func(world *mpi.Comm) error { play(world); return nil }))
			return
		}
		world := must(mpi.Init(context.Background(), nil))
		play(world)
		check(world.Finalize())
		return
	}
	rig.Main(m)
}

// check is for ranks, which end as a plain program would.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// isolated keeps a command away from the user's daemon and terminal.
func isolated(t *testing.T, cmd *exec.Cmd, env ...string) *exec.Cmd {
	cmd.Dir, cmd.SysProcAttr = t.TempDir(), &syscall.SysProcAttr{Setsid: true}
	tmp, err := os.MkdirTemp("", "job") // short, for the sake of socket paths
	rig.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(tmp) })
	cmd.Env = append(append(os.Environ(), "TMPDIR="+tmp, "XDG_RUNTIME_DIR="+tmp, "HCAD_SOCKET=", "GORACE=atexit_sleep_ms=0"), env...)
	return cmd
}

func hcarun(t *testing.T, ranks int, args []string, env ...string) *exec.Cmd {
	return isolated(t, exec.Command(rig.Program(t, "cmd/hcarun"), slices.Concat([]string{"-np", fmt.Sprint(ranks)}, rig.StrictFlag(), args)...), env...)
}

func role(name string) []string { return []string{self, asRank, name} }

// wantEnd waits for a process, which must have this status and have written all the words.
func wantEnd(t *testing.T, p *rig.Process, status int, words ...string) {
	t.Helper()
	if got := p.AwaitExit(); got != status {
		t.Errorf("the status is %d, want %d", got, status)
	}
	for _, w := range words {
		if !strings.Contains(p.Written(), w) {
			t.Errorf("the output lacks %q", w)
		}
	}
}

func awaitReady(p *rig.Process, ranks int) {
	for rank := range ranks {
		p.AwaitOutput(fmt.Sprintf("rank %d is ready", rank))
	}
}

func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds")
	}
	t.Parallel()
}
