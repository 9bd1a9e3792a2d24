package fabric

import (
	"strings"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/words"
)

// File is what a preset, a fabric file or a fault file says.
type File struct {
	Fabric *Fabric // nil in a fault file
	Seed   uint64  // 0 if it gives none
	Faults []Rule
}

// Rule is the text of a fault, which package fault reads.
type Rule struct {
	Text  string
	Where string // such as "lossy.toml:7"
}

// Load reads a preset, or else the file of that name. Its errors match EINVAL.
func Load(name string) (*File, error) {
	kind, rest := words.Kind(name)
	i, err := words.Find("preset", kind, topologyNames())
	if err != nil {
		return nil, errs.Invalid("there is no file %q, and %v", short(name), err)
	}
	f, err := readPreset(topologies[i], rest)
	if err != nil {
		return nil, located(short(name), err)
	}
	f.Name = printable(strings.TrimSpace(name))
	return &File{Fabric: f}, nil
}

func readPreset(t topology, text string) (*Fabric, error) {
	given, err := words.Settings(text, t.keys())
	if err != nil {
		return nil, err
	}
	settings := &value{shape: table}
	for _, s := range given {
		settings.items = append(settings.items, &value{key: s.Key, text: s.Value})
	}
	return t.generate(settings)
}
