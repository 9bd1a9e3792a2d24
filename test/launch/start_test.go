//go:build linux

package launch

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestCommandLine(t *testing.T) {
	s := newSite(t)
	for _, flags := range []string{"-np 2", "-n 2", "--np 2", "-np=2", "-n2", "--trace -np 2 --", "-n 1 -np 2"} {
		out := s.run(s.hcarun(append(strings.Fields(flags), "echo", "-np", "--help", "--")...), 0)
		s.wantLines(out, "-np --help --", "-np --help --")
	}
	for _, line := range []string{"", "true", "-np", "-np 2", "-np 0 true", "-np -1 true", "-np 257 true", "-np two true", "true -np 2"} {
		s.wantWords(s.run(s.hcarun(strings.Fields(line)...), 2), "hcarun --help")
	}
}

func TestProgramsThatCannotRun(t *testing.T) {
	s, dir := newSite(t), t.TempDir()
	rig.Check(t, os.WriteFile(dir+"/plain", nil, 0o600))
	rig.Check(t, os.WriteFile(dir+"/softhca-garbage", []byte{0}, 0o700))
	for program, status := range map[string]int{"softhca-garbage": 127, "./absent": 127, "./plain": 126, "./softhca-garbage": 126, dir: 126} {
		cmd := s.hcarun("-np", "3", program)
		cmd.Dir = dir
		if out := s.run(cmd, status); strings.Count(out, "\n") != 1 || !strings.Contains(out, program) {
			t.Errorf("for %s it says %q", program, out)
		}
	}
}

func TestRanksMeetOnAPrivateDaemon(t *testing.T) {
	s := newSite(t)
	if sockets := s.daemonsMet(s.run(s.hcarun("-np", "64", self, asRank, "meet"), 0), 64); distinct(sockets) != 1 {
		t.Errorf("the sockets are %q", sockets)
	}
}

func TestRanksUseARunningDaemon(t *testing.T) {
	s, d := newSite(t), rig.StartDaemon(t, rig.Machine{})
	out := s.run(s.own(s.hcarun("-np", "2", self, asRank, "meet"), "HCAD_SOCKET="+d.Socket), 0)
	if sockets := s.daemonsMet(out, 2); !slices.Equal(sockets, []string{d.Socket, d.Socket}) {
		t.Errorf("the sockets are %q", sockets)
	}
}

func TestEnvironment(t *testing.T) {
	s := newSite(t)
	const script = `echo $PMI_RANK $PMI_SIZE $MPI_LOCALNRANKS $HCAMPI_TRACE`
	s.wantLines(s.run(s.own(s.hcarun("-np", "2", "--trace", "sh", "-c", script), "PMI_RANK=9"), 0), "0 2 2 1", "1 2 2 1")
	s.wantLines(s.run(s.hcarun("-np", "1", rig.Program(t, "cmd/hcarun"), "-np", "2", "sh", "-c", script), 0), "0 2 2", "1 2 2")
}

func TestRanksInheritDescriptors(t *testing.T) {
	s, path := newSite(t), filepath.Join(t.TempDir(), "file")
	file := must(os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))
	defer file.Close()
	cmd := s.hcarun("-np", "2", "sh", "-c", `echo three >&3; echo five >&5; echo cmd=get_appnum >&$PMI_FD; head -n 1 <&$PMI_FD`)
	cmd.ExtraFiles = []*os.File{file, nil, file}
	s.wantLines(s.run(cmd, 0), "cmd=appnum appnum=0", "cmd=appnum appnum=0")
	s.wantLines(string(must(os.ReadFile(path))), "three", "five", "three", "five")
}

func TestTooFewDescriptors(t *testing.T) {
	s := newSite(t)
	cmd := s.own(exec.Command("sh", "-c", fmt.Sprintf("ulimit -n 64; exec %s -np 64 sleep 1000", rig.Program(t, "cmd/hcarun"))))
	s.wantWords(s.run(cmd, 1), "ulimit -n")
}
