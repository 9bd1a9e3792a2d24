package cbuild

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/softhca/softhca/internal/ctl"
)

// Setting is an environment variable.
type Setting struct{ Name, Value string }

// misread matches what the loader takes for a separator or replaces, and what would end a line of settings.
var misread = regexp.MustCompile(`[:;\n]|\$\{?(ORIGIN|LIB|PLATFORM)\b`)

// checkLoadable refuses a directory with which programs would silently get the system's libraries.
func checkLoadable(dir string) error {
	if part := misread.FindString(dir); part != "" {
		return fmt.Errorf("LD_LIBRARY_PATH cannot name %q, because of its %q; choose another directory with XDG_CACHE_HOME or --build", dir, part)
	}
	return nil
}

// Environment returns what a program needs to use the libraries in dir, on top of what is set already.
func Environment(dir string) []Setting {
	preloaded := filepath.Join(dir, preload)
	if strings.Contains(dir, " ") { // which would part two names
		preloaded = preload
	}
	return []Setting{
		prepend("LD_LIBRARY_PATH", dir),
		prepend("LD_PRELOAD", preloaded),
		// AddressSanitizer would refuse to start behind any preloaded library.
		prepend("ASAN_OPTIONS", "verify_asan_link_order=0"),
		{ctl.ExplainVariable, cmp.Or(os.Getenv(ctl.ExplainVariable), "1")},
	}
}

func prepend(name, first string) Setting {
	rest := slices.DeleteFunc(strings.Split(os.Getenv(name), ":"), func(s string) bool { return s == "" || s == first })
	return Setting{name, strings.Join(append([]string{first}, rest...), ":")}
}

// Needed reports whether a program is linked with one of the libraries. One that loads them later goes unnoticed.
func Needed(program string) bool {
	file, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer file.Close()
	imports, _ := file.ImportedLibraries() // a static program has none
	return slices.ContainsFunc(libraries, func(l library) bool { return slices.Contains(imports, l.name+".1") })
}
