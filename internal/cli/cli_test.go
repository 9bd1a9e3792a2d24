package cli

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestStatusAndOutput(t *testing.T) {
	const hint = "Run 'tool sub --help' for usage.\n"
	tests := []struct {
		name   string
		args   []string
		err    error
		status int
		output string
	}{
		{"success", []string{"sub"}, nil, 0, ""},
		{"failure", []string{"sub"}, errors.New("broke"), 1, "tool: broke\n"},
		{"usage", []string{"sub"}, Usage("size %d is odd", 3), 2, "tool: size 3 is odd\n" + hint},
		{"exit code", []string{"sub"}, fmt.Errorf("child: %w", ExitCode(7)), 7, ""},
		{"bad flag", []string{"sub", "--no"}, nil, 2, "tool: unknown flag: --no\n" + hint},
		{"bad argument", []string{"sub", "x"}, nil, 2, "tool: unknown command \"x\" for \"tool sub\"\n" + hint},
		{"version", []string{"--version"}, nil, 0, "tool version " + version() + "\n"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			root := &cobra.Command{Use: "tool"}
			root.AddCommand(&cobra.Command{
				Use:  "sub",
				Args: cobra.NoArgs,
				RunE: func(*cobra.Command, []string) error { return tt.err },
			})
			var out strings.Builder
			root.SetOut(&out)
			root.SetErr(&out)
			root.SetArgs(tt.args)
			if status := run(t.Context(), root); status != tt.status || out.String() != tt.output {
				t.Errorf("status %d, output %q; want %d, %q", status, &out, tt.status, tt.output)
			}
		})
	}
}
