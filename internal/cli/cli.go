// Package cli is what all the commands share: --version, the form of error
// messages, and exit statuses.
package cli

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/sys"
)

// ExitCode is an error that makes Main exit with that status and print nothing.
type ExitCode int

func (c ExitCode) Error() string { return "exit status " + strconv.Itoa(int(c)) }

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usage returns an error that blames the command line: Main prints it with a
// pointer to --help, and exits with status 2.
func Usage(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// IsUsage reports whether err is, or wraps, one from Usage.
func IsUsage(err error) bool {
	_, usage := errors.AsType[usageError](err)
	return usage
}

func run(ctx context.Context, root *cobra.Command) int {
	root.Version = version()
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.CompletionOptions.DisableDefaultCmd = true

	// Cobra's own errors have no type, so they are known by when they come.
	started := false
	noteStart(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[ExitCode](err); ok {
		return int(code)
	}
	root.PrintErrf("%s: %v\n", root.Name(), sys.NameLimit(err))
	if IsUsage(err) || !started {
		root.PrintErrf("Run '%s --help' for usage.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

// noteStart makes the RunE of cmd and of its descendants set *started.
func noteStart(cmd *cobra.Command, started *bool) {
	if runE := cmd.RunE; runE != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return runE(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		noteStart(sub, started)
	}
}

// version is the module's version as the Go tool recorded it.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
