//go:build linux

package docs

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/hca"
)

var (
	leftToCI     = regexp.MustCompile(`(?m)^ *(go|sudo|docker|hcad exec .*-- go) .*$`)
	startsDaemon = regexp.MustCompile(`(?m)^ *hcad( +-.*| *&.*)?$`)
)

func buildCommands(t *testing.T) (dir string) {
	dir = t.TempDir()
	build := exec.Command("go", "build", "-buildvcs=false", "-o", dir, "./cmd/...", "./examples/...")
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	glob("cmd/*/*", "examples/*/*", "examples/mpi/*/*") // so that the test cache notices changes to them
	return dir
}

func TestShellBlocksRun(t *testing.T) {
	bin := buildCommands(t)
	for _, b := range blocks(t, "sh") {
		script := leftToCI.ReplaceAllString(strings.ReplaceAll(b.text, "\\\n", ""), "")
		if strings.TrimSpace(script) == "" {
			continue
		}
		t.Run(b.place, func(t *testing.T) {
			dir := t.TempDir()
			socket := filepath.Join(dir, "hcad.sock") // never the user's own daemon, nor the system's
			if !startsDaemon.MatchString(script) {
				host := must(hca.Start(&hca.Config{Socket: socket}))
				defer func() { check(host.Close()) }()
			}
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			// A file, since a pipe would stay open in whatever the block leaves running.
			out := must(os.Create(filepath.Join(t.TempDir(), "output")))
			defer out.Close()
			sh := exec.CommandContext(ctx, "sh", "-exc", script)
			sh.Dir, sh.Stdout, sh.Stderr, sh.SysProcAttr = dir, out, out, &syscall.SysProcAttr{Setpgid: true}
			sh.Env = append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "HCAD_SOCKET="+socket, "XDG_RUNTIME_DIR="+dir, "TMPDIR="+dir)
			check(sh.Start())
			err := sh.Wait()
			_ = syscall.Kill(-sh.Process.Pid, syscall.SIGKILL)
			if err != nil {
				t.Errorf("%v:\n%s", err, must(os.ReadFile(out.Name())))
			}
		})
	}
}

func TestEveryFlagAndCommandIsDocumented(t *testing.T) {
	bin, page := buildCommands(t), read("docs/commands.md")
	listed := regexp.MustCompile(`(?m)^ {6}(--[a-z-]+)|^  ([a-z]+)  +[A-Z]`)
	for _, line := range []string{"hcad", "hcad exec", "hcactl", "hcactl qps", "hcactl ping", "hcarun"} {
		words := strings.Fields(line + " --help")
		for _, m := range listed.FindAllStringSubmatch(string(must(exec.Command(filepath.Join(bin, words[0]), words[1:]...).Output())), -1) {
			if name := m[1] + m[2]; name != "help" && !strings.Contains(page, "`"+name) && !strings.Contains(page, "`"+line+" "+name) {
				t.Errorf("the page lacks %s %s", line, name)
			}
		}
	}
}
