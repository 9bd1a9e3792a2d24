// Hcarun runs the ranks of an MPI job on this machine. It needs no running daemon.
//
//	hcarun -np N PROGRAM [ARG...]
package main

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
)

// maxRanks leaves each rank several of the connections that a daemon allows a user.
const maxRanks = 256

type options struct {
	ranks       int
	trace, tag  bool
	emulation   cli.Emulation
	machineFile cli.Text
}

func main() {
	var opts options
	root := &cobra.Command{
		Use:   "hcarun -np N [flags] PROGRAM [ARG...]",
		Short: "Run the ranks of an MPI job on this machine",
		Long: `hcarun runs N copies of a program, and serves them PMI-1. They use the daemon at
$HCAD_SOCKET or, without that variable, a private one. --fabric, --slowdown,
--fault, --seed and --strict always give them a private one.

Output is forwarded by whole lines, and rank 0 gets the standard input. Signals
are passed on: SIGUSR1 makes MPI ranks print their pending calls, and a second
SIGINT kills them.

The job ends when a rank fails or the ranks deadlock, and leaves no process. The
exit status is that of the first rank to fail: 128+n if signal n ended it, its
code if it aborted, 127 if it was not found, and 126 if it could not be run.`,
		Example: "  hcarun -np 4 ./stencil\n  hcarun -np 2 --tag-output --trace ./ring --laps 3\n" +
			"  hcarun -np 8 --fabric fattree:hosts=8 --slowdown 1000 -machinefile hosts ./stencil",
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cli.Usage("there is no program to run; give one, as in \"hcarun -np 4 ./hello\"")
			}
			if opts.ranks < 1 || opts.ranks > maxRanks {
				return cli.Usage("give the number of ranks, from 1 to %d, before the program, as in \"hcarun -np 4 %s\"", maxRanks, args[0])
			}
			return run(opts, args)
		},
	}
	flags := root.Flags()
	flags.IntVarP(&opts.ranks, "np", "n", 0, "run `N` ranks, up to 256; also -np")
	flags.BoolVar(&opts.tag, "tag-output", false, "begin each line of output with its rank, as in \"[3] \"")
	flags.BoolVar(&opts.trace, "trace", false, "have MPI ranks print each message's protocol, their waiting time and their cache hits")
	flags.VarP(&opts.machineFile, "machinefile", "f", "put ranks on the fabric's hosts as this `file` says; also -machinefile (default: one on each in turn)")
	flags.Var(&opts.machineFile, "hostfile", "the same `file`, by Open MPI's name for it; also -hostfile")
	opts.emulation.Define(root)
	flags.SetInterspersed(false) // what follows PROGRAM is PROGRAM's
	root.SetArgs(respell(root, os.Args[1:]))
	cli.Main(root)
}

// respell turns the flags that MPI's users write with one dash, such as -np, into ours, up to the program's name.
func respell(cmd *cobra.Command, args []string) []string {
	if len(args) > 0 && args[0] == cobra.ShellCompRequestCmd {
		return append(args[:1:1], respell(cmd, args[1:])...)
	}
	args = slices.Clone(args)
	for i := 0; i < len(args) && strings.HasPrefix(args[i], "-") && args[i] != "--"; i++ {
		name, _, valued := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		flag := cmd.Flags().Lookup(name)
		if flag != nil && !strings.HasPrefix(args[i], "--") {
			args[i] = "-" + args[i]
		} else if len(name) == 1 {
			flag = cmd.Flags().ShorthandLookup(name)
		}
		if flag != nil && flag.NoOptDefVal == "" && !valued {
			i++ // its value
		}
	}
	return args
}
