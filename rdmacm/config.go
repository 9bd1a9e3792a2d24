package rdmacm

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/verbs"
)

// PortSpace says what kind of service a port stands for (enum rdma_port_space).
type PortSpace uint8

// The port spaces.
const (
	TCP PortSpace = iota // connections of RC queue pairs
	UDP                  // look-ups of UD queue pairs, and multicast
)

// Config holds the options of an identifier. Nil means the defaults.
type Config struct {
	_ [0]func()
	// Device is the one to use. By default the address chooses one, which is opened once
	// for the whole process, and stays open.
	Device *verbs.Device
	// Socket and Host are as in [verbs.Config]. They are ignored if Device is set.
	Socket, Host string
	PortSpace    PortSpace
	// AckTimeout is how long the queue pair waits before it sends a packet again (RDMA_OPTION_ID_ACK_TIMEOUT).
	// A client's holds for both ends, unless the listener has its own. 0 means 17, which is 537 ms.
	AckTimeout verbs.AckTimeout
}

func (c *Config) orDefault() Config {
	if c == nil {
		return Config{}
	}
	own := *c
	if own.Device != nil {
		at := own.Device.Config()
		own.Socket, own.Host = at.Socket, at.Host
	}
	return own
}

func (s PortSpace) packed() (ctl.PortSpace, error) {
	switch s {
	case TCP:
		return ctl.SpaceTCP, nil
	case UDP:
		return ctl.SpaceUDP, nil
	}
	return 0, errs.Invalid("PortSpace is %d; it must be TCP or UDP", s)
}

// lookUp returns what "host:port" stands for, IPv4 first. With no host, that is fallback.
func lookUp(ctx context.Context, addr string, fallback netip.Addr) ([]netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(strings.TrimSpace(addr))
	if err != nil {
		return nil, errs.Invalid("the address must be HOST:PORT, such as \"server:7471\", \"[::1]:7471\" or \":7471\" (%v)", err)
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, errs.Invalid("the port is %q; it must be a number from 0 to 65535", service)
	}
	hosts := []netip.Addr{fallback}
	if literal, err := netip.ParseAddr(host); err == nil { // the resolver would add 0.0.0.0 to ::
		hosts[0] = literal
	} else if host != "" {
		if hosts, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			return nil, fmt.Errorf("%w (%w)", err, syscall.EHOSTUNREACH)
		}
	}
	var all []netip.AddrPort
	for _, h := range hosts {
		all = append(all, netip.AddrPortFrom(h.Unmap(), uint16(port)))
	}
	slices.SortStableFunc(all, func(a, b netip.AddrPort) int { return a.Addr().BitLen() - b.Addr().BitLen() })
	return all, nil
}
