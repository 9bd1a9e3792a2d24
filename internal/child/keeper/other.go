//go:build !linux

package keeper

import (
	"os"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/sys"
)

// Each of these is described beside its Linux form.

type Command struct{}

func Prepare(string) (*Command, error) { return nil, sys.ErrNotLinux }
func (*Command) Linger()               {}
func (*Command) EndLeftovers() error   { return nil }
func (*Command) Close()                {}

func (*Command) Run(_, _ []string, _ <-chan os.Signal) (cli.ExitCode, error) {
	return 1, sys.ErrNotLinux
}
