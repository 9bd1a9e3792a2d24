package cm

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
)

// Linux's range of ephemeral ports.
const (
	firstEphemeral = 32768
	ephemerals     = 60999 - firstEphemeral + 1
)

type service struct {
	host  int
	space ctl.PortSpace
	port  uint16
}

func (s service) id() uint64 { return uint64(s.space)<<16 | uint64(s.port) }

// covers reports whether a bound address takes what comes for another. As with sockets, :: takes IPv4 too.
func covers(bound, address netip.Addr) bool {
	return bound == address || bound.IsUnspecified() && (bound.Is6() || address.Is4())
}

func (m *Manager) taken(s service, address netip.Addr) bool {
	return slices.ContainsFunc(m.bound[s], func(other *ID) bool {
		return covers(other.Local.Addr(), address) || covers(address, other.Local.Addr())
	})
}

func (id *ID) wrongState(want string) error {
	return errs.Invalid("the identifier is %v, and must be %s", id.state, want)
}

// Bind gives id its own address. Port 0 picks a free one.
func (id *ID) Bind(address netip.AddrPort) error {
	if id.state != idle || id.binds {
		return errs.Invalid("the identifier has an address already")
	}
	m, s := id.manager, service{id.Host, id.Space, address.Port()}
	if s.port != 0 && m.taken(s, address.Addr()) {
		return errs.New(syscall.EADDRINUSE, "%v is in use on this host; choose another port, or 0 for any", address)
	}
	for start, i := rand.N(ephemerals), 0; s.port == 0; i++ {
		if i == ephemerals {
			return errs.New(syscall.EADDRNOTAVAIL, "all %d ports for connecting from are in use; close some identifiers", ephemerals)
		}
		if port := uint16(firstEphemeral + (start+i)%ephemerals); !m.taken(service{id.Host, id.Space, port}, address.Addr()) {
			s.port = port
		}
	}
	id.Local, id.binds, m.bound[s] = netip.AddrPortFrom(address.Addr(), s.port), true, append(m.bound[s], id)
	return nil
}

func (id *ID) unbind() {
	if m, s := id.manager, (service{id.Host, id.Space, id.Local.Port()}); id.binds {
		if m.bound[s] = slices.DeleteFunc(m.bound[s], func(other *ID) bool { return other == id }); len(m.bound[s]) == 0 {
			delete(m.bound, s)
		}
	}
}

// Listen has a bound identifier take requests.
func (id *ID) Listen() error {
	if id.state != idle || !id.binds {
		return id.wrongState("bound to an address, and no more")
	}
	id.enter(listening)
	return nil
}

// Resolve records the way to a peer, and binds id to source unless it has an address.
func (id *ID) Resolve(source netip.Addr, remote netip.AddrPort, path Path) error {
	if id.state != idle {
		return id.wrongState("new")
	}
	if !id.binds {
		if err := id.Bind(netip.AddrPortFrom(source, 0)); err != nil {
			return err
		}
	}
	if id.Local.Addr().IsUnspecified() {
		id.Local = netip.AddrPortFrom(source, id.Local.Port())
	}
	id.Remote, id.Path = remote, path
	id.enter(resolved)
	return nil
}

// findListener also reports whether any listens on the port, at whatever address.
func (m *Manager) findListener(serviceID uint64, address netip.Addr, at *Port) (listener *ID, onPort bool) {
	s := service{at.Host, ctl.PortSpace(serviceID >> 16), uint16(serviceID)}
	for _, id := range m.bound[s] {
		if id.state != listening || s.id() != serviceID {
			continue
		}
		if onPort = true; covers(id.Local.Addr(), address) && (id.Device == ctl.AnyDevice || id.Device == at.Device) {
			return id, true
		}
	}
	return nil, onPort
}
