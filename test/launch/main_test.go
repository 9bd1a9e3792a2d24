//go:build linux

package launch

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/pmi"
	"github.com/softhca/softhca/internal/rig"
)

var self = must(os.Executable())

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == asRank {
		roles[os.Args[2]](number(pmi.RankVariable), os.Args[3:])
		return
	}
	rig.Main(m)
}

// site is a temporary directory, whose name marks all the processes of a test. Neither files nor processes may be left.
type site struct {
	*testing.T
	tmp string
}

func newSite(t *testing.T) site {
	t.Parallel()
	s := site{t, t.TempDir()}
	t.Cleanup(func() {
		defer func() {
			for _, pid := range s.processes("") {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}()
		if !t.Failed() {
			s.awaitNoProcess()
			if left := must(os.ReadDir(s.tmp)); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		}
	})
	return s
}

// processes returns the site's, whose command line begins with name.
func (s site) processes(name string) (pids []int) {
	for _, dir := range must(filepath.Glob("/proc/[0-9]*")) {
		if env, _ := os.ReadFile(dir + "/environ"); bytes.Contains(env, []byte("TMPDIR="+s.tmp+"\x00")) {
			if line, _ := os.ReadFile(dir + "/cmdline"); bytes.HasPrefix(line, []byte(name)) {
				pids = append(pids, must(strconv.Atoi(filepath.Base(dir))))
			}
		}
	}
	return pids
}

func (s site) awaitNoProcess() {
	s.Helper()
	rig.Eventually(s, "all processes to end", func() bool { return len(s.processes("")) == 0 })
}

// own puts a command on the site, and away from any terminal that the test has.
func (s site) own(cmd *exec.Cmd, env ...string) *exec.Cmd {
	cmd.Env = slices.Concat(os.Environ(), []string{"TMPDIR=" + s.tmp, "HCAD_SOCKET=", "GORACE=atexit_sleep_ms=0"}, env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func (s site) hcarun(args ...string) *exec.Cmd {
	return s.own(exec.Command(rig.Program(s, "cmd/hcarun"), args...))
}

// run returns all that a command wrote.
func (s site) run(cmd *exec.Cmd, status int) string {
	s.Helper()
	return s.wantExit(rig.Start(s, cmd), status)
}

func (s site) wantExit(p *rig.Process, status int) string {
	s.Helper()
	if got := p.AwaitExit(); got != status {
		s.Fatalf("the status is %d, want %d", got, status)
	}
	return p.Written()
}

func (s site) wantWords(text string, words ...string) {
	s.Helper()
	for _, w := range words {
		if !strings.Contains(text, w) {
			s.Errorf("no %q in:\n%s", w, text)
		}
	}
}

func (s site) wantLines(text string, want ...string) {
	s.Helper()
	got := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.Errorf("the lines are %.200q, want %.200q", got, want)
	}
}

func (s site) awaitCount(p *rig.Process, words string, n int) {
	s.Helper()
	rig.Eventually(s, fmt.Sprint(n, " of ", words), func() bool { return p.Exited() || strings.Count(p.Written(), words) >= n })
	if got := strings.Count(p.Written(), words); got != n {
		s.Fatalf("%q came %d times, want %d", words, got, n)
	}
}

// daemonsMet returns each rank's socket, from the output of the role "meet".
func (s site) daemonsMet(out string, size int) []string {
	s.Helper()
	own, neighbours := make([]string, size), make([]string, size)
	for line := range strings.Lines(out) {
		if words := strings.Fields(line); len(words) == 4 && words[0] == "meet" {
			rank := must(strconv.Atoi(words[1]))
			own[rank], neighbours[(rank+1)%size] = words[2], words[3]
		}
	}
	if slices.Contains(own, "") || !slices.Equal(own, neighbours) {
		s.Fatalf("the ranks did not all meet:\n%s", out)
	}
	return own
}

func distinct(list []string) int { return len(slices.Compact(slices.Sorted(slices.Values(list)))) }
