//go:build linux

package api

import (
	"flag"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

const recordPath = "testdata/names.txt"

var record = flag.Bool("record", false, "add new names to "+recordPath)

func TestMain(m *testing.M) { rig.Main(m) }

func TestNamesAreAsRecorded(t *testing.T) {
	present := slices.Concat(
		inSources(t, "variable", ".", `"((?:HCAD|HCAMPI)_[A-Z_]+)"`),
		inSources(t, "function", ".", `(?m)^(?:const |struct |enum )*\w+ \**(_?(?:ibv|rdma)_\w+)\([^;{]*\)\s*\{`),
		inSources(t, "route", "internal/metrics", `"(GET /\w+)"`),
		inSources(t, "metric", "internal/metrics", `"(softhca_\w+)"`), // some need eBPF
		inSources(t, "key", "cmd/hcaperf", `json:"(\w+)`),
		inSources(t, "key", "internal", `json:"(\w+)`),
		scraped(t),
	)
	for _, program := range []string{"hcad", "hcactl", "hcaperf", "hcarun"} {
		present = append(present, commandLine(t, program)...)
	}
	slices.Sort(present)
	present = slices.Compact(present)

	text, err := os.ReadFile(recordPath)
	rig.Check(t, err)
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, name := range recorded {
		if !slices.Contains(present, name) {
			t.Errorf("%s has gone, and programs may rely on it", name)
		}
	}
	if *record && !t.Failed() {
		rig.Check(t, os.WriteFile(recordPath, []byte(strings.Join(present, "\n")+"\n"), 0o666))
		return
	}
	for _, name := range present {
		if !slices.Contains(recorded, name) {
			t.Errorf("%s is new; if it can be kept for good, run this test with -record", name)
		}
	}
}

// inSources returns what a pattern's group matches in the product's Go and C under a directory.
func inSources(t *testing.T, kind, dir, pattern string) (names []string) {
	matcher := regexp.MustCompile(pattern)
	rig.Check(t, filepath.WalkDir(filepath.Join(rig.Root(), dir), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bench", "examples", "test", "testdata"}, entry.Name()):
			return fs.SkipDir
		case strings.HasSuffix(path, "_test.go") || !slices.Contains([]string{".go", ".c", ".h"}, filepath.Ext(path)):
			return nil
		}
		text, err := os.ReadFile(path)
		for _, m := range matcher.FindAllSubmatch(text, -1) {
			names = append(names, kind+" "+string(m[1]))
		}
		return err
	}))
	return names
}

var (
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[a-z-]+)`)
	commandList = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
)

// commandLine returns a command's flags and subcommands, and theirs.
func commandLine(t *testing.T, words ...string) []string {
	command := strings.Join(words, " ")
	help := rig.Run(t, exec.Command(rig.Program(t, "cmd/"+words[0]), slices.Concat(words[1:], []string{"--help"})...))
	names := []string{"command " + command}
	_, flags, _ := strings.Cut(help, "\nFlags:")
	for _, m := range flagLine.FindAllStringSubmatch(flags, -1) {
		for _, name := range m[1:] {
			if name != "" && m[2] != "--help" {
				names = append(names, "flag "+command+" "+name)
			}
		}
	}
	if list := commandList.FindStringSubmatch(help); list != nil {
		for line := range strings.Lines(list[1]) {
			if sub := strings.Fields(line)[0]; sub != "help" {
				names = append(names, commandLine(t, append(slices.Clone(words), sub)...)...)
			}
		}
	}
	return names
}

// scraped returns the metrics of a daemon with a fabric, and their labels.
func scraped(t *testing.T) (names []string) {
	d := rig.StartDaemon(t, rig.Machine{}, "--metrics=127.0.0.1:0", "--fabric=crossbar")
	response, err := http.Get("http://" + d.MetricsAddress() + "/metrics")
	rig.Check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	rig.Check(t, err)
	label := regexp.MustCompile(`(\w+)="`)
	for _, m := range regexp.MustCompile(`(?m)^((?:softhca|node)_\w+)(.*)`).FindAllStringSubmatch(string(text), -1) {
		names = append(names, "metric "+m[1])
		for _, l := range label.FindAllStringSubmatch(m[2], -1) {
			names = append(names, "metric "+m[1]+" "+l[1])
		}
	}
	return names
}
