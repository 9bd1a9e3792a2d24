package cbuild

import (
	"debug/elf"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	// returnsPointer picks the calls that fail with NULL.
	returnsPointer = regexp.MustCompile(`^_?(ibv|verbs)_(import|reg|create|alloc|open|init_and_alloc)_`)
	// harmless are called by vendors' libraries whatever the device, and must leave errno alone.
	harmless = regexp.MustCompile(`^(verbs_register_driver_\d+|__verbs_log)$`)
)

// exports returns a version script with all of the original's symbols, and C for each that fails with
// EOPNOTSUPP unless it is defined elsewhere. Programs bind all that they import as they load, called or not.
func (l library) exports(original string) (script, stubs []byte, err error) {
	file, err := elf.Open(original)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the system's %s: %w", l.name, err)
	}
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the symbols of %s: %w", original, err)
	}
	stubs = []byte("#include <errno.h>\n")
	versions := map[string][]string{}
	for _, s := range symbols {
		if s.Section == elf.SHN_UNDEF || s.Section == elf.SHN_ABS || s.Version == "" || s.VersionIndex.IsHidden() {
			continue
		}
		definition := fmt.Sprintf("long %s(void) { errno = EOPNOTSUPP; return %s; }", s.Name, l.refusal)
		switch {
		case elf.ST_TYPE(s.Info) == elf.STT_OBJECT:
			definition = fmt.Sprintf("_Alignas(16) char %s[%d];", s.Name, s.Size)
		case harmless.MatchString(s.Name):
			definition = fmt.Sprintf("void %s(void) {}", s.Name)
		case returnsPointer.MatchString(s.Name):
			definition = fmt.Sprintf("void *%s(void) { errno = EOPNOTSUPP; return 0; }", s.Name)
		}
		stubs = fmt.Appendf(stubs, "__attribute__((weak)) %s\n", definition)
		versions[s.Version] = append(versions[s.Version], s.Name)
	}
	rest := " local: *;"
	for _, version := range slices.Sorted(maps.Keys(versions)) {
		script, rest = fmt.Appendf(script, "%s { global: %s;%s };\n", version, strings.Join(versions[version], "; "), rest), ""
	}
	return script, stubs, nil
}
