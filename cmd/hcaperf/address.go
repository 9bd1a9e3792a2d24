package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

const defaultPort = "18515"

// locate returns what HOST or HOST:PORT stands for. A server's HOST can be an interface or a subnet too.
func locate(ctx context.Context, addr string, serving bool) (netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(addr)
	if err != nil {
		host = strings.Trim(addr, "[]")
	}
	port, err := strconv.ParseUint(cmp.Or(service, defaultPort), 10, 16)
	if err != nil {
		return netip.AddrPort{}, cli.Usage("the port is %q; it must be a number from 0 to 65535", service)
	}
	address, err := locateHost(ctx, cmp.Or(host, "::"), serving)
	return netip.AddrPortFrom(address.Unmap(), uint16(port)), err
}

func locateHost(ctx context.Context, host string, serving bool) (netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return address, nil
	}
	if _, err := net.InterfaceByName(host); serving && (err == nil || strings.Contains(host, "/")) {
		place, err := udp.Find(host)
		return place.Address, err
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.Addr{}, err
	}
	return slices.MinFunc(addresses, func(a, b netip.Addr) int { return a.Unmap().BitLen() - b.Unmap().BitLen() }), nil
}

// sourceFor returns the address at which a private daemon can reach a server's.
func sourceFor(server netip.Addr) (netip.Addr, error) {
	if server.IsLoopback() && server.Is4() {
		return udp.RandomLoopback(), nil
	}
	// Connecting a UDP socket only chooses a route.
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(server, wire.UDPPort)))
	if err != nil {
		return netip.Addr{}, fmt.Errorf("this machine has no route to %v: %w", server, err)
	}
	defer conn.Close()
	source := conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	if source == server || server.IsUnspecified() {
		return source, fmt.Errorf("%v is this machine, and two daemons cannot share an address; use 127.0.0.1 at both ends, or --path udp", server)
	}
	return source, nil
}
