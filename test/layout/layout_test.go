// Package layout holds the tests of the project's own shape.
package layout

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/softhca/softhca/"

// list returns, for each package, those of this module that a field of "go list" names.
func list(t *testing.T, field string) map[string][]string {
	t.Helper()
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	packages := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		var ours []string
		for _, path := range strings.Fields(line) {
			if name, found := strings.CutPrefix(path, module); found {
				ours = append(ours, name)
			}
		}
		packages[ours[0]] = ours[1:]
	}
	return packages
}

func TestImportsFollowTheArchitecture(t *testing.T) {
	doc, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(doc), "## Packages")
	section, _, _ = strings.Cut(section, "\n## ")
	rows := regexp.MustCompile("(?m)^\\| (`.*`) \\|").FindAllStringSubmatch(section, -1)
	row := func(name string) int {
		for ; name != "."; name = path.Dir(name) { // a row stands for the packages below it too
			if i := slices.IndexFunc(rows, func(r []string) bool { return strings.Contains(r[1], "`"+name+"`") }); i >= 0 {
				return i
			}
		}
		return -1
	}
	for name, imports := range list(t, "Imports") {
		if row(name) < 0 {
			t.Errorf("%s is not in the table", name)
		}
		for _, imported := range imports {
			if row(imported) > row(name) {
				t.Errorf("%s imports %s, which is below it", name, imported)
			}
		}
	}
}

func TestApplicationsDoNotLinkTheDaemon(t *testing.T) {
	deps := list(t, "Deps")["verbs"]
	if !slices.Contains(deps, "internal/memreg") || slices.Contains(deps, "internal/qp") || slices.Contains(deps, "hca") {
		t.Errorf("verbs links %v", deps)
	}
}
