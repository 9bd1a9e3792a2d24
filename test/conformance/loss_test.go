//go:build linux

package conformance

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
)

const lossPercent = 5

// tally adds up what the daemons of a network have counted.
type tally struct{ resent, gaps, injected, duplicates, corrupt atomic.Uint64 }

func (c *tally) watch(d daemon) {
	d.t.Cleanup(func() {
		counts, err := ctl.Count(context.Background(), d.Socket)
		rig.Check(d.t, err)
		for _, port := range counts.Ports {
			c.resent.Add(port.PacketsResent)
			c.gaps.Add(port.Retries["sequence_error"])
			c.injected.Add(port.Drops["injected"])
			c.duplicates.Add(port.Drops["duplicate"])
			c.corrupt.Add(port.Drops["bad_icrc"] + port.Drops["malformed"])
		}
	})
}

func (c *tally) wantRecovery(t *testing.T) {
	t.Logf("%d packets were sent again, and %d gaps were reported", c.resent.Load(), c.gaps.Load())
	if c.resent.Load() == 0 || c.gaps.Load() == 0 || c.corrupt.Load() != 0 {
		t.Errorf("want some of both, and no corrupt packets in place of %d", c.corrupt.Load())
	}
}

// runLossy runs the RC cases of some topics, or of all, and returns when their daemons have gone.
func (n *network) runLossy(t *testing.T, topics ...string) {
	l := n.lane()
	l.lossy = true
	t.Run("RC", func(t *testing.T) {
		for _, group := range suite {
			if len(topics) == 0 || slices.Contains(topics, group.topic) {
				t.Run(group.topic, func(t *testing.T) {
					t.Parallel()
					l.run(t, group.cases...)
				})
			}
		}
	})
}

func underFirewallLoss(t *testing.T, ipv6 bool, topics ...string) {
	n, counted := newNetwork(t, jumbo, ipv6), new(tally)
	n.started = counted.watch
	for _, m := range n.machines {
		// A veth would pass a batch whole, and the firewall take that for one packet.
		rig.Run(t, m.Command("ip", "link", "set", rig.Interface, "gso_max_segs", "1"))
		m.Firewall(t, "input",
			"udp dport 4791 counter",
			fmt.Sprintf("udp dport 4791 meta length > %d counter", jumbo),
			fmt.Sprintf("udp dport 4791 numgen random mod 100 < %d counter drop", lossPercent))
	}
	n.runLossy(t, topics...)
	counted.wantRecovery(t)
	for _, m := range n.machines {
		var packets []int
		for _, match := range regexp.MustCompile(`packets (\d+)`).FindAllStringSubmatch(rig.Run(t, m.Command("nft", "list", "ruleset")), -1) {
			count, err := strconv.Atoi(match[1])
			rig.Check(t, err)
			packets = append(packets, count)
		}
		seen, batches, dropped := packets[0], packets[1], packets[2]
		t.Logf("a firewall dropped %d of %d packets", dropped, seen)
		if percent := 100 * dropped / max(seen, 1); percent < lossPercent/2 || percent >= 2*lossPercent || batches > 0 {
			t.Errorf("want about %d%%, and no batches in place of %d", lossPercent, batches)
		}
	}
}

func TestLossOverIPv4(t *testing.T) { underFirewallLoss(t, false) }

func TestLossOverIPv6(t *testing.T) { underFirewallLoss(t, true, "post", "random") }

func TestMishapsWithWorkers(t *testing.T) {
	n, counted := newNetwork(t, jumbo, false), new(tally)
	n.flags = []string{"--workers=4"}
	n.started = func(d daemon) {
		counted.watch(d)
		rig.Check(d.t, ctl.SetLinkMishaps(context.Background(), d.Socket, "", 1, ctl.Mishaps{Seed: 1, Loss: 0.02, Duplicate: 0.02, Reorder: 0.02}))
	}
	n.runLossy(t, "transfer", "shared receives", "random")
	if counted.wantRecovery(t); counted.injected.Load() == 0 || counted.duplicates.Load() == 0 {
		t.Errorf("%d packets were lost and %d came twice; want some of both", counted.injected.Load(), counted.duplicates.Load())
	}
}
