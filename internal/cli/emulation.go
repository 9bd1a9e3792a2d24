package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
)

// Emulation is the flags of every command that starts a daemon. Its fields are those of hca.Config.
type Emulation struct {
	Fabric   string
	Slowdown int
	Faults   []string
	Seed     uint64
	Strict   bool
	Waive    []string
	Hold     time.Duration
}

// EmulationFlags are the names that Define adds.
var EmulationFlags = []string{"fabric", "slowdown", "fault", "seed", "strict", "waive", "hold"}

// Define adds the flags to cmd.
func (e *Emulation) Define(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var((*Text)(&e.Fabric), "fabric", "emulate a cluster: a `preset` such as fattree:hosts=64,taper=2,link=edr4x, or a file")
	flags.Var((*Positive)(&e.Slowdown), "slowdown", "stretch the fabric's clock by this factor, so that the daemon can keep up (default 1)")
	flags.StringArrayVar(&e.Faults, "fault", nil, "inject a fault: a `rule` such as drop:rate=1%, or a file of them; can be repeated")
	flags.Var((*seed)(&e.Seed), "seed", "decides the faults, and the liberties of strict mode (default: a file's, or a random one)")
	flags.BoolVar(&e.Strict, "strict", false, "take every liberty that the standard allows an adapter, and report what programs do wrong")
	flags.StringSliceVar(&e.Waive, "waive", nil, "`kinds` of check that --strict is to leave out: "+strings.Join(ctl.Waivable, ", "))
	flags.DurationVar(&e.Hold, "hold", 0, "the longest that --strict keeps sends back from a program that neither polls nor waits (default: from 50ms to 0.5ms)")
}

// Emulates reports whether any of the flags has been given.
func (e *Emulation) Emulates() bool {
	return e.Fabric != "" || e.Strict || len(e.Faults) > 0 || e.Slowdown != 0 || e.Seed != 0 || len(e.Waive) > 0 || e.Hold != 0
}

// Start starts a daemon with the flags added to cfg. It blames the command line for a value that is refused.
func (e *Emulation) Start(cfg hca.Config) (*hca.Daemon, error) {
	cfg.Fabric, cfg.Slowdown, cfg.Faults, cfg.Seed, cfg.Strict = e.Fabric, e.Slowdown, e.Faults, e.Seed, e.Strict
	cfg.Waive, cfg.Hold = e.Waive, e.Hold
	host, err := hca.Start(&cfg)
	if errors.Is(err, syscall.EINVAL) {
		return nil, Usage("%w", cmp.Or(errors.Unwrap(err), err))
	}
	return host, err
}

// findings returns an error if strict mode has found anything on host, whose log has said what.
func findings(host *hca.Daemon) error {
	found, err := ctl.TakeFindings(context.Background(), host.Socket())
	switch {
	case err != nil || found.Total == 0:
		return err
	case found.Total == 1:
		return errors.New("strict mode has 1 finding, which is logged at level warn")
	}
	return fmt.Errorf("strict mode has %d findings, which are logged at level warn", found.Total)
}

// Text is a flag that refuses to be empty, as it would be from a shell variable that is not set.
type Text string

func (t Text) String() string { return string(t) }
func (Text) Type() string     { return "text" }

func (t *Text) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("it is empty; give a value, or leave the flag out")
	}
	*t = Text(text)
	return nil
}

// Positive is a number as a flag. It refuses 0, which hca.Config would take for the default.
type Positive int

func (p Positive) String() string { return strconv.Itoa(int(p)) }
func (Positive) Type() string     { return "number" }

func (p *Positive) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return errNotPositive
	}
	*p = Positive(n)
	return nil
}

var errNotPositive = errors.New("it must be a whole number above 0")

// seed refuses 0 too.
type seed uint64

func (s seed) String() string { return strconv.FormatUint(uint64(s), 10) }
func (seed) Type() string     { return "number" }

func (s *seed) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n == 0 {
		return errNotPositive
	}
	*s = seed(n)
	return nil
}
