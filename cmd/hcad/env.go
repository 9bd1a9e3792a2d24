package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cbuild"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/sys"
)

// settingFormats write a variable so that its reader takes the value as it is.
var settingFormats = map[string]func(s cbuild.Setting) string{
	"shell": func(s cbuild.Setting) string {
		return fmt.Sprintf("export %s='%s'", s.Name, strings.ReplaceAll(s.Value, "'", `'\''`))
	},
	"dockerfile": func(s cbuild.Setting) string {
		return fmt.Sprintf(`ENV %s="%s"`, s.Name, strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`).Replace(s.Value))
	},
	"plain": func(s cbuild.Setting) string { return s.Name + "=" + s.Value },
}

func envCommand() *cobra.Command {
	var format, dir string
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the settings by which C programs use hcad",
		Long: `Print the environment variables that have programs load hcad's libibverbs and
librdmacm. "hcad exec" sets the same. A daemon must be running for them.

The libraries are built on first use, which needs a C compiler and the headers
of libibverbs and librdmacm.`,
		Example: "  eval \"$(hcad env)\"\n  hcad env --format plain >> \"$GITHUB_ENV\"\n  hcad env --build /usr/local/lib/softhca",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			write, known := settingFormats[strings.ToLower(format)]
			if !known {
				return cli.Usage("--format is %q; it must be shell, dockerfile or plain", format)
			}
			if dir == "" {
				dir, err = cbuild.Find()
			} else if dir, err = filepath.Abs(dir); err == nil {
				err = cbuild.Build(dir)
			}
			if err != nil {
				return err
			}
			for _, s := range cbuild.Environment(dir) {
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), write(s)); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&format, "format", "shell", "print in this `form`: shell, dockerfile, or plain for NAME=value")
	cmd.Flags().StringVar(&dir, "build", "", "build the libraries in this `directory`, as for a package (default: the user's cache)")
	return cmd
}

// offerLibraries sets the environment for a command. That they cannot be built is an error only if it plainly needs them.
func offerLibraries(command string) error {
	dir, err := cbuild.Find()
	if err != nil {
		if path, _ := exec.LookPath(command); cbuild.Needed(path) {
			return err
		}
		if errors.Is(err, syscall.EFBIG) || errors.Is(err, syscall.EMFILE) { // else a script's C programs would only find no device
			fmt.Fprintln(os.Stderr, "hcad:", sys.NameLimit(err))
		}
		return nil
	}
	for _, s := range cbuild.Environment(dir) {
		if err := os.Setenv(s.Name, s.Value); err != nil {
			return err
		}
	}
	return nil
}
