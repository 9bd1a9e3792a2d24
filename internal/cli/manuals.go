//go:build manuals

package cli

import (
	"cmp"
	"errors"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// Main, in this build, writes root's man pages and shell completions, and does not run it.
// It is for packaging/build, and keeps the generators out of the commands that users get.
func Main(root *cobra.Command) {
	if len(os.Args) != 3 {
		log.Fatal("give the share directory and the version")
	}
	if err := writeManuals(root, os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func writeManuals(root *cobra.Command, share, version string) error {
	man, bash := filepath.Join(share, "man/man1"), filepath.Join(share, "bash-completion/completions")
	zsh, fish := filepath.Join(share, "zsh/site-functions"), filepath.Join(share, "fish/vendor_completions.d")
	for _, dir := range []string{man, bash, zsh, fish} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	root.Version, root.DisableAutoGenTag = version, true
	root.InitDefaultVersionFlag()
	prepareForMan(root)
	return errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Source: "softhca " + version, Manual: "softhca manual"}, man),
		root.GenBashCompletionFileV2(filepath.Join(bash, root.Name()), true),
		root.GenZshCompletionFile(filepath.Join(zsh, "_"+root.Name())),
		root.GenFishCompletionFile(filepath.Join(fish, root.Name()+".fish"), true),
	)
}

// prepareForMan makes the pages read as --help does. Cobra would show each flag with its default
// in place of its value's name, which for most of ours is a 0 that stands for something else.
func prepareForMan(cmd *cobra.Command) {
	cmd.InitDefaultHelpFlag()
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		name, usage := pflag.UnquoteUsage(flag)
		if !slices.Contains([]string{"", "0", "0s", "[]", "false"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		flag.DefValue = strings.ToUpper(cmp.Or(name, "bool"))
		flag.Usage = "\n> " + usage // a quotation in Markdown, which is indented under its flag
	})
	for _, sub := range cmd.Commands() {
		prepareForMan(sub)
	}
}
