//go:build linux

package process

import (
	"slices"
	"strconv"
	"testing"
	"time"
)

func TestIdleDaemonSleeps(t *testing.T) {
	t.Parallel()
	for _, lane := range []string{"--direct=true", "--direct=false"} {
		t.Run(lane, func(t *testing.T) {
			t.Parallel()
			d := startDaemon(t, lane)
			a, b := openEnd(t, d.socket), openEnd(t, d.socket)
			for range 50 {
				a.do(a.pair(b), writeOf("x", b.mr.Remote().At(0)))
			}

			// A thread that sleeps at both ends of a spell, and was not switched out in
			// between, never ran. Any regular tick shorter than the spell fails this.
			const spell = 500 * time.Millisecond
			switches := func() []string {
				return append(d.status("voluntary_ctxt_switches"), d.status("nonvoluntary_ctxt_switches")...)
			}
			eventually(t, "a spell in which the daemon does not run", func() bool {
				before, asleep := switches(), d.allThreadsIn("S")
				time.Sleep(spell)
				return asleep && d.allThreadsIn("S") && slices.Equal(before, switches())
			})

			kib, err := strconv.Atoi(d.status("VmRSS")[0])
			check(t, err)
			t.Logf("%d KiB resident", kib)
			if kib >= 40<<10 {
				t.Error("that is not under 40 MiB")
			}
		})
	}
}
