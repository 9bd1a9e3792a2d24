//go:build linux

package docs

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/softhca/softhca/verbstest"
)

func TestTheTutorialShowsWhatItsProgramPrints(t *testing.T) {
	program := exec.Command("go", "run", "-buildvcs=false", ".")
	program.Dir, program.Env = filepath.Join(root, "examples/firstqp"), verbstest.New(t, nil).Environ()
	varying := regexp.MustCompile(`0x[0-9a-f]+|pid \d+`)
	page := varying.ReplaceAllString(read("docs/tutorial.md"), "")
	out := varying.ReplaceAllString(string(must(program.Output())), "")
	want(t, strings.Count(out, "\n"), 4)
	for line := range strings.Lines(out) {
		if !strings.Contains(page, "\n"+line) {
			t.Errorf("the tutorial lacks %q", line)
		}
	}
}
