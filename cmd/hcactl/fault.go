package main

import (
	"context"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/fault"
	"github.com/softhca/softhca/internal/show"
	"github.com/softhca/softhca/internal/words"
)

func faultCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fault add|list|remove|clear",
		Short: "Add, list and remove faults",
		Long:  "Add, list and remove faults. Only root and the daemon's own user may.",
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cli.Usage("fault must be followed by add, list, remove or clear")
			}
			return cli.Usage("%v", words.Unknown("command", args[0], []string{"add", "list", "remove", "clear"}))
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "add RULE|FILE...",
		Short: "Add rules, and print their numbers",
		Long: `Add rules, or those in files, and print their numbers. If one is refused, the
others are removed again. A rule is KIND:KEY=VALUE,... and the kinds are drop,
duplicate, reorder, delay, corrupt, down, flap, partition, error and fail.`,
		Example: "  hcactl fault add drop:rate=1%,opcode=send\n  hcactl fault add down:link=leaf0:spine1,for=2s\n" +
			"  hcactl fault add fail:verb=create_cq,nth=3,errno=ENOMEM",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return addFaults(cmd, *socket, args) },
	}, &cobra.Command{
		Use: "remove ID...", Short: "Remove rules by their numbers", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return removeFaults(cmd.Context(), *socket, args) },
	}, &cobra.Command{
		Use: "clear", Short: "Remove every rule", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ctl.RemoveFault(cmd.Context(), *socket, ctl.AllFaults)
		},
	}, listFaultsCommand(socket))
	return cmd
}

func addFaults(cmd *cobra.Command, socket string, names []string) error {
	ctx := cmd.Context()
	before, err := ctl.ListFaults(ctx, socket)
	if err != nil {
		return err
	}
	var rules []fabric.Rule
	for _, name := range names {
		file, err := fault.Load(name)
		if err != nil {
			return err
		}
		if rules = append(rules, file.Faults...); file.Seed != 0 && file.Seed != before.Seed {
			cmd.PrintErrf("hcactl: the daemon keeps its seed, %d; start it with --seed %d for that of %q\n", before.Seed, file.Seed, name)
		}
	}
	// A forced error cannot be taken back, so no rule is added before all have been read.
	for _, r := range rules {
		if _, err := fault.Parse(r.Text); err != nil {
			return fault.Locate(r, err)
		}
	}
	var added []string
	for _, r := range rules {
		id, err := ctl.AddFault(ctx, socket, r.Text)
		if err != nil {
			_ = removeFaults(ctx, socket, added) // the first error says more
			return fault.Locate(r, err)
		}
		added = append(added, fmt.Sprint(id))
	}
	for _, id := range added {
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), id); err != nil {
			return err
		}
	}
	return nil
}

func removeFaults(ctx context.Context, socket string, ids []string) error {
	for _, text := range ids {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil || id == ctl.AllFaults {
			return cli.Usage("ID is %q; it must be a number from \"hcactl fault list\"", text)
		}
		if err := ctl.RemoveFault(ctx, socket, uint32(id)); err != nil {
			return err
		}
	}
	return nil
}

func listFaultsCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the seed, the rules and how often each has struck", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object a line")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		faults, err := ctl.ListFaults(cmd.Context(), *socket)
		if err != nil {
			return err
		}
		var text string
		if !*asJSON {
			text = fmt.Sprintf("seed %d\n%s", faults.Seed, show.Faults(faults.Rules))
		} else if text, err = show.JSON(faults.Rules); err != nil {
			return err
		}
		_, err = io.WriteString(cmd.OutOrStdout(), text)
		return err
	}
	return cmd
}
