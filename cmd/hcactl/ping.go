package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/wire"
)

// tries is how often a probe is sent before it counts as lost.
const tries = 3

func pingCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ping HOST",
		Short: "Check the way to another machine, and its MTU",
		Long: `Check that RoCEv2 passes between this daemon and HOST in both directions, and find
the largest MTU that does. If something is wrong it names the remedy, and exits
with status 1. HOST runs "hcad --listen", Soft-RoCE or an adapter; the MTU can be
measured only with hcad there.`,
		Args: cobra.ExactArgs(1),
	}
	timeout := cmd.Flags().Duration("timeout", 3*time.Second, "how long to wait for each kind of answer")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		host := strings.TrimSpace(args[0])
		if bare, _, err := net.SplitHostPort(host); err == nil {
			return cli.Usage("give only the host, %s: RoCEv2 always uses UDP port %d, and rdma_cm's ports lie within that", bare, wire.UDPPort)
		}
		addresses, err := net.DefaultResolver.LookupNetIP(cmd.Context(), "ip", strings.Trim(host, "[]"))
		if err != nil {
			return err
		}
		slices.SortStableFunc(addresses, func(a, b netip.Addr) int { return a.Unmap().BitLen() - b.Unmap().BitLen() })
		return ctl.Briefly(cmd.Context(), *socket, func(c *ctl.Client) error {
			for _, address := range addresses {
				p := pinger{c, address.Unmap(), *timeout, cmd.OutOrStdout()}
				if err = p.check(); !errors.Is(err, syscall.EHOSTUNREACH) { // that one is of the other IP version
					break
				}
			}
			return err
		})
	}
	return cmd
}

type pinger struct {
	client  *ctl.Client
	peer    netip.Addr
	timeout time.Duration
	out     io.Writer
}

// probe returns the most telling outcome of a few tries.
func (p *pinger) probe(mtu ib.MTU, standard bool) (best ctl.Pong, why ctl.Text, err error) {
	request := ctl.Ping{
		Device: ctl.AnyDevice, Peer: ctl.PackAddr(netip.AddrPortFrom(p.peer, 0)), Timeout: p.timeout / tries, MTU: mtu, Standard: standard,
	}
	for range tries {
		var pong ctl.Pong
		if err := p.client.Call(ctl.OpPing, request, &pong, &why); err != nil {
			return pong, "", err
		}
		if pong.Outcome != ctl.PingUnanswered || best.Outcome == ctl.PingUnanswered {
			best = pong
		}
		if pong.Outcome != ctl.PingUnanswered && pong.Outcome != ctl.PingOneWay {
			break
		}
	}
	return best, why, nil
}

func (p *pinger) say(format string, args ...any) { _, _ = fmt.Fprintf(p.out, format+"\n", args...) }

func (p *pinger) check() error {
	pong, why, err := p.probe(0, false)
	isDaemon := pong.Outcome == ctl.PingAnswered
	if err == nil && pong.Outcome == ctl.PingUnanswered {
		pong, _, err = p.probe(0, true)
	}
	local := pong.Local.Unpack().Addr()
	switch {
	case err != nil:
		return err
	case pong.Outcome == ctl.PingOwn:
		p.say("%v is this daemon's own address, and its MTU is %v", p.peer, pong.MTU)
		return nil
	case pong.Outcome == ctl.PingTurnedBack:
		return errors.New(string(why))
	case pong.Outcome == ctl.PingOneWay:
		return fmt.Errorf("%v gets this machine's packets, but its own do not reach UDP port %d at %v; "+
			"a firewall stops them: let that port in here, and out there", p.peer, wire.UDPPort, local)
	case pong.Outcome == ctl.PingUnanswered:
		return fmt.Errorf("%v does not answer %v: a firewall drops UDP port %d on the way there, its daemon's --allow leaves %v out, "+
			"NAT lies between, or the machine is down; open that port in both directions", p.peer, local, wire.UDPPort, local)
	}
	p.say("%v answers %v: UDP port %d is open in both directions, and a round trip took %v",
		p.peer, local, wire.UDPPort, pong.RoundTrip.Round(time.Microsecond))
	if !isDaemon {
		p.say("it is not hcad, so the path's MTU cannot be measured; this port's is %v", pong.MTU)
		return nil
	}
	return p.checkMTU(pong.MTU, pong.PeerMTU)
}

func (p *pinger) checkMTU(here, there ib.MTU) error {
	usable := min(here, there)
	for ; usable >= ib.MTU256; usable-- {
		pong, _, err := p.probe(usable, false)
		if err != nil {
			return err
		}
		if pong.Outcome == ctl.PingAnswered {
			break
		}
	}
	switch {
	case usable < ib.MTU256:
		return fmt.Errorf("the path loses even packets with an MTU of %v; raise the MTU of its links", ib.MTU256)
	case usable < min(here, there):
		return fmt.Errorf("the usable MTU is %v, and the path loses longer packets, though the ports have %v here and %v there; "+
			"start both daemons with --mtu %v, or raise the MTU of every link between", usable, here, there, usable)
	case here != there:
		return fmt.Errorf("the usable MTU is %v, but the ports have %v here and %v there, so rdma_cm connects in one direction only; "+
			"start both daemons with --mtu %v", usable, here, there, usable)
	}
	p.say("the usable MTU is %v", usable)
	return nil
}
