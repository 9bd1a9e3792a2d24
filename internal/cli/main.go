//go:build !manuals

package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"
)

// Main runs root on the process's arguments, and exits. It prints an error
// once, as "name: words". The status is 2 for a usage error, which includes
// whatever cobra refuses before RunE, and 1 for any other.
//
// Signals do not cancel the command's context: a command that has something to
// clean up asks for them itself.
func Main(root *cobra.Command) {
	os.Exit(run(context.Background(), root))
}
