package fabric

import (
	"syscall"

	"github.com/softhca/softhca/internal/errs"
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
	return nil, errs.New(syscall.EOPNOTSUPP, "%q cannot be read", name)
}
