package fabric

import (
	"errors"
	"io/fs"
	"os"
	"strings"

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
func Load(name string) (file *File, err error) {
	kind, rest := words.Kind(name)
	preset, unknown := words.Find("preset", kind, topologyNames())
	_, missing := os.Stat(name)
	switch {
	case unknown == nil && (rest == "" || missing != nil): // "mesh of four.toml" can be a file
		if file, err = readPreset(topologies[preset], rest); err != nil {
			return nil, located(short(name), err)
		}
	case missing != nil && !errors.Is(missing, fs.ErrPermission):
		return nil, words.NoFile(name, unknown)
	default:
		if file, err = readFile(name); err != nil {
			return nil, located(name, err)
		}
	}
	if file.Fabric != nil {
		file.Fabric.Name = printable(strings.TrimSpace(name))
	}
	return file, nil
}

func readPreset(t topology, text string) (*File, error) {
	settings, err := readSettings(text, t.keys())
	if err != nil {
		return nil, err
	}
	f, err := t.generate(settings)
	return &File{Fabric: f}, err
}

// readSettings reads "key=value,key=value" as a table.
func readSettings(text string, keys []string) (*value, error) {
	given, err := words.Settings(text, keys)
	settings := &value{shape: table}
	for _, s := range given {
		settings.items = append(settings.items, &value{key: s.Key, text: s.Value})
	}
	return settings, err
}
