package udp

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/wire"
)

// Place is one of this machine's addresses, on an interface that is up.
type Place struct {
	Address   netip.Addr
	Subnet    netip.Prefix
	Interface string
	Index     int
	LinkMTU   int
}

// Overhead returns what the headers of RoCE take from a link's MTU. These are the figures that Linux uses.
func Overhead(address netip.Addr) int {
	if address.Is6() {
		return 96
	}
	return 80
}

// FitMTU returns the largest MTU whose payload takes at most room bytes, or 0.
func FitMTU(room int) (mtu ib.MTU) {
	for code := ib.MTU256; code <= ib.MTU4096 && code.Bytes() <= room; code++ {
		mtu = code
	}
	return mtu
}

// MTU returns the largest that the link can carry.
func (p *Place) MTU() ib.MTU { return FitMTU(p.LinkMTU - Overhead(p.Address)) }

// has reports whether a port can be at an address here. Loopback has all of its subnet but the last, which broadcasts.
func (p *Place) has(address netip.Addr) bool {
	return p.Address == address || p.Address.IsLoopback() && p.Subnet.Contains(address) && p.Subnet.Contains(address.Next())
}

// Places lists this machine's addresses: IPv4 first, and link-local ones last.
func Places() ([]Place, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("cannot list the network interfaces: %w", err)
	}
	var places []Place
	for _, link := range links {
		addresses, _ := link.Addrs() // an interface that has just gone has none
		for _, a := range addresses {
			if subnet, err := netip.ParsePrefix(a.String()); err == nil && link.Flags&net.FlagUp != 0 {
				places = append(places, Place{subnet.Addr(), subnet.Masked(), link.Name, link.Index, link.MTU})
			}
		}
	}
	rank := func(p Place) int {
		if p.Address.IsLinkLocalUnicast() {
			return 256 + p.Address.BitLen()
		}
		return p.Address.BitLen()
	}
	slices.SortStableFunc(places, func(a, b Place) int { return rank(a) - rank(b) })
	return places, nil
}

// Find returns the place that an address, an interface or a subnet names.
func Find(name string) (Place, error) {
	places, err := Places()
	if err != nil {
		return Place{}, err
	}
	p, err := Choose(places, name)
	if err == nil && p.MTU() == 0 {
		err = errs.New(syscall.EMSGSIZE, "the MTU of %s is %d, and RoCE needs at least %d; raise it with \"ip link set %s mtu 1500\"",
			p.Interface, p.LinkMTU, ib.MTU256.Bytes()+Overhead(p.Address), p.Interface)
	}
	return p, err
}

// Choose is Find among given places.
func Choose(places []Place, name string) (Place, error) {
	name = strings.TrimSpace(name)
	if withPort, err := netip.ParseAddrPort(name); err == nil {
		if withPort.Port() != wire.UDPPort {
			return Place{}, errs.Invalid("cannot listen at %v: RoCEv2 always uses UDP port %d, so leave the port out", withPort, wire.UDPPort)
		}
		name = withPort.Addr().String()
	}
	address, notAddress := netip.ParseAddr(strings.Trim(name, "[]"))
	subnet, notSubnet := netip.ParsePrefix(name)
	zone, address := address.Zone(), address.WithZone("").Unmap()
	if notSubnet == nil && slices.ContainsFunc(places, func(p Place) bool { return p.Address == subnet.Addr() }) {
		address, notAddress = subnet.Addr(), nil // as "ip address" prints it
	}
	var have []string
	for _, p := range places {
		switch {
		case notAddress == nil && (zone == "" || zone == p.Interface) && p.has(address):
			p.Address = address
			return p, nil
		case notAddress != nil && (subnet.Contains(p.Address) || p.Interface == name):
			return p, nil
		}
		have = append(have, fmt.Sprintf("%v on %s", p.Address, p.Interface))
	}
	cause := "no interface of that name is up and has an address"
	switch {
	case address.IsUnspecified():
		cause = "a port has one address, which is its GID"
	case notAddress == nil:
		cause = "that is not an address of this machine"
	case notSubnet == nil:
		cause = "this machine has no address in that subnet"
	}
	return Place{}, errs.New(syscall.EADDRNOTAVAIL, "cannot listen at %q: %s; give an address, an interface or a subnet from these: %s",
		name, cause, strings.Join(have, ", "))
}

// RandomLoopback returns one of millions of loopback addresses, so that private daemons need not agree on any.
func RandomLoopback() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(1 + rand.N(254)), byte(rand.N(256)), byte(1 + rand.N(254))})
}
