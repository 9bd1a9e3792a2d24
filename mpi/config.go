package mpi

import (
	"cmp"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/words"
	"github.com/softhca/softhca/verbs"
)

// Off, as a limit in a Config, turns that feature off.
const Off = -1

// Config holds a job's options. Nil means the defaults. A field that is zero takes its value
// from the environment variable beside it, where 0 and "off" mean Off, or else its default.
type Config struct {
	_ [0]func()
	// Devices are dealt to the ranks in turn, and stay open. By default Init opens the daemon's
	// first, and Run starts a private daemon.
	Devices []*verbs.Device
	// Daemon configures the private daemon of a Run, or of a world of one: its fabric, slowdown, faults and strict mode, for example.
	Daemon *hca.Config
	// MachineFile places the ranks of a Run on that fabric's hosts. By default they go one on each, in turn.
	MachineFile string

	// InlineLimit is the longest packet that rides in its work request: by default and at most, 256 B.
	InlineLimit int // HCAMPI_INLINE_LIMIT
	// EagerLimit is the longest message that is sent before its receive is posted: 16 KiB by default.
	// With Off, every standard send waits for its receive, which shows up programs that rely on buffering.
	EagerLimit int // HCAMPI_EAGER_LIMIT
	// RemoteEagerLimit is the same for ranks on other hosts: 64 KiB by default.
	RemoteEagerLimit int // HCAMPI_REMOTE_EAGER_LIMIT
	// Rings is how many busy peers on this host may write their messages straight into the rank's memory: 16 by default.
	Rings int // HCAMPI_RINGS
	// CacheLimit is how many bytes the registrations that stay after their transfers may keep alive: 256 MiB by default.
	// A slice counts as its whole array.
	CacheLimit int // HCAMPI_CACHE_LIMIT

	// NoProgress leaves transfers to the program's own calls.
	NoProgress bool // HCAMPI_PROGRESS=false
	// NoDeadlockCheck neither ends a job whose ranks are all blocked, nor reports it. It is for
	// a program in which a timer, or a goroutine from outside Run, may yet send.
	NoDeadlockCheck bool // HCAMPI_DEADLOCK_CHECK=false
	// Trace gets a line for each message, and a summary for each rank.
	Trace io.Writer // HCAMPI_TRACE=true, for standard error
}

const (
	maxInline = 256
	// maxEager keeps a peer's budget within the 32 bits that count it.
	maxEager = 1 << 30
)

// settle returns c with nothing left to the environment or to a default.
func (c *Config) settle() (s Config, err error) {
	if c != nil {
		s = *c
	}
	if len(s.Devices) > 0 && (s.Daemon != nil || s.MachineFile != "") {
		return s, invalid("Daemon and MachineFile are for a private daemon, and with Devices there is none; leave one or the other out")
	}
	for _, limit := range []struct {
		field         *int
		variable      string
		usual, utmost int
	}{
		{&s.InlineLimit, "HCAMPI_INLINE_LIMIT", maxInline, maxInline},
		{&s.EagerLimit, "HCAMPI_EAGER_LIMIT", 16 << 10, maxEager},
		{&s.RemoteEagerLimit, "HCAMPI_REMOTE_EAGER_LIMIT", 64 << 10, maxEager},
		{&s.Rings, "HCAMPI_RINGS", 16, 1 << 10},
		{&s.CacheLimit, "HCAMPI_CACHE_LIMIT", 256 << 20, 1 << 40},
	} {
		set, err := limitFromEnvironment(limit.variable)
		if err != nil {
			return s, err
		}
		*limit.field = max(min(cmp.Or(*limit.field, set, limit.usual), limit.utmost), Off)
	}
	progress, progressErr := switchFromEnvironment("HCAMPI_PROGRESS", true)
	check, checkErr := switchFromEnvironment("HCAMPI_DEADLOCK_CHECK", true)
	trace, traceErr := switchFromEnvironment("HCAMPI_TRACE", false)
	s.NoProgress, s.NoDeadlockCheck = s.NoProgress || !progress, s.NoDeadlockCheck || !check
	if trace && s.Trace == nil {
		s.Trace = os.Stderr
	}
	return s, cmp.Or(progressErr, checkErr, traceErr)
}

func setting(variable string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(variable))) }

func limitFromEnvironment(variable string) (int, error) {
	text := setting(variable)
	n, err := humanize.ParseBytes(text)
	switch {
	case text == "":
		return 0, nil
	case text == "off" || err == nil && n == 0:
		return Off, nil
	case err != nil:
		return 0, invalid("%s is %q; it must be a number, such as 4096 or 64KiB, or off", variable, os.Getenv(variable))
	}
	return int(min(n, 1<<62)), nil
}

func switchFromEnvironment(variable string, usual bool) (bool, error) {
	text := setting(variable)
	on, ok := words.Switch(text)
	switch {
	case text == "":
		return usual, nil
	case !ok:
		return false, invalid("%s is %q; it must be true or false", variable, os.Getenv(variable))
	}
	return on, nil
}
