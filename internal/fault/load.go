package fault

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/words"
)

// Load returns the rules in the file of that name, or else name as the only rule. It does not parse them.
func Load(name string) (*fabric.File, error) {
	kind, rest := words.Kind(name)
	_, unknown := words.Find("kind of fault", kind, kindNames)
	_, missing := os.Stat(name)
	switch {
	case unknown == nil && (rest == "" || missing != nil): // "drop test.toml" can be a file
		return &fabric.File{Faults: []fabric.Rule{{Text: name}}}, nil
	case missing == nil, errors.Is(missing, fs.ErrPermission):
	case strings.Contains(name, "="):
		return nil, Blame(name, unknown)
	default:
		return nil, words.NoFile(name, unknown)
	}
	file, err := fabric.Load(name)
	if err == nil && file.Fabric != nil {
		return nil, errs.Invalid("%q describes a fabric, and not only faults; give it as the fabric", name)
	}
	return file, err
}

// Locate puts a rule's file and line, if it has those, before an error.
func Locate(r fabric.Rule, err error) error {
	if r.Where == "" {
		return err
	}
	return errs.New(err, "%s: %v", r.Where, err)
}
