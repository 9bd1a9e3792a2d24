//go:build linux

package cluster

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbstest"
)

const fourHosts = "crossbar:hosts=4"

func TestMain(m *testing.M) { rig.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	rig.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// shell runs a command line, in which the project's programs can be named, and returns all that it wrote.
func shell(t *testing.T, env []string, line string) (output string, status int) {
	t.Helper()
	var bin string
	for _, name := range []string{"cmd/hcad", "cmd/hcarun", "examples/mpi/hello"} {
		bin = filepath.Dir(rig.Program(t, name))
	}
	cmd := exec.Command("sh", "-c", line)
	if env == nil {
		env = append(os.Environ(), "HCAD_SOCKET=", "HCAD_HOST=")
	}
	// With no compiler, hcad exec does not build the C libraries.
	cmd.Env = append(slices.Clip(env), "PATH="+bin+":"+os.Getenv("PATH"), "HCAD_CC=false", "TMPDIR="+shortTempDir(t))
	p := rig.Start(t, cmd)
	status = p.AwaitExit()
	return p.Written(), status
}

// shortTempDir leaves room for the path of a socket.
func shortTempDir(t *testing.T) string {
	dir := must(os.MkdirTemp("", "cluster"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// sentBy returns the bytes of payload that each port has put on its link.
func sentBy(status fabric.Status) []uint64 {
	sent := make([]uint64, len(status.Fabric.Ports))
	for i, link := range status.Fabric.Links {
		for side, end := range link.Ends {
			if status.Fabric.IsPort(end) {
				sent[end] = status.Links[i].From[side].Bytes
			}
		}
	}
	return sent
}

func sentOn(t *testing.T, f *verbstest.Fabric) []uint64 {
	return sentBy(must(cluster.Ask(patiently(t), f.Config().Socket)).Status)
}

func wantWords(t *testing.T, text string, all ...string) {
	t.Helper()
	for _, words := range all {
		if !strings.Contains(text, words) {
			t.Errorf("%q is not in:\n%s", words, text)
		}
	}
}
