package cm

import (
	"math/rand/v2"
	"net/netip"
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

// ErrWildcardInUse is the EADDRINUSE of two addresses of which one is a wildcard. Linux reports that as EADDRNOTAVAIL.
var ErrWildcardInUse = errs.New(syscall.EADDRINUSE, "a wildcard address takes the port")

// sharing holds the options that let identifiers have the same port.
type sharing struct {
	reuse             bool
	afOnly, afOnlySet bool
}

// SetReuse lets id bind to an address that others have which also allow it (RDMA_OPTION_ID_REUSEADDR).
func (id *ID) SetReuse(on bool) error {
	if id.state == listening || !on && (id.state != idle || id.binds) {
		return errs.Invalid("REUSEADDR cannot be set on a listener, nor cleared once the identifier has an address")
	}
	id.reuse = on
	return nil
}

// SetAFOnly says whether id keeps to the IP version of its address (RDMA_OPTION_ID_AFONLY).
func (id *ID) SetAFOnly(on bool) error {
	if id.state != idle {
		return id.wrongState("new or only bound, to set AFONLY")
	}
	id.afOnly, id.afOnlySet = on, true
	return nil
}

// keepsToVersion reports whether id, at an address, leaves the other IP version alone. By default only IPv4 does, as with sockets.
func (id *ID) keepsToVersion(address netip.Addr) bool {
	if id.afOnlySet {
		return id.afOnly
	}
	return address.Is4()
}

// covers reports whether a listener takes what comes for an address.
func (id *ID) covers(address netip.Addr) bool {
	own := id.Local.Addr()
	return own == address || own.IsUnspecified() && (own.Is4() == address.Is4() || !id.keepsToVersion(own))
}

// rival returns an identifier that keeps id from having an address and a port, or nil. With reuse, those that also allow it do not.
func (id *ID) rival(address netip.Addr, port uint16, reuse bool) *ID {
	for other := range id.manager.bound[service{id.Host, id.Space, port}] {
		theirs := other.Local.Addr()
		switch {
		case other == id, reuse && other.reuse:
		case address.Is4() != theirs.Is4() && id.keepsToVersion(address) && other.keepsToVersion(theirs):
		case address == theirs || address.IsUnspecified() || theirs.IsUnspecified():
			return other
		}
	}
	return nil
}

func (id *ID) checkPort(address netip.AddrPort, reuse bool) error {
	other := id.rival(address.Addr(), address.Port(), reuse)
	if other == nil {
		return nil
	}
	kind, remedy := error(syscall.EADDRINUSE), "choose another port, or 0 for any"
	if address.Addr().IsUnspecified() || other.Local.Addr().IsUnspecified() {
		kind = ErrWildcardInUse
	}
	if address.Addr().Is4() != other.Local.Addr().Is4() {
		remedy += "; IPv4 and IPv6 share a port only if the IPv6 identifier has AFONLY"
	}
	return errs.New(kind, "%v is in use on this host, by an identifier at %v; %s", address, other.Local, remedy)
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
	if err := id.checkPort(address, id.reuse); err != nil { // nothing is ever bound to port 0
		return err
	}
	for start, i := rand.N(ephemerals), 0; s.port == 0; i++ {
		if i == ephemerals {
			return errs.New(syscall.EADDRNOTAVAIL, "all %d ports for connecting from are in use; close some identifiers", ephemerals)
		}
		if port := uint16(firstEphemeral + (start+i)%ephemerals); id.rival(address.Addr(), port, false) == nil {
			s.port = port
		}
	}
	if m.bound[s] == nil {
		m.bound[s] = map[*ID]struct{}{}
	}
	id.Local, id.binds, m.bound[s][id] = netip.AddrPortFrom(address.Addr(), s.port), true, struct{}{}
	return nil
}

func (id *ID) unbind() {
	if m, s := id.manager, (service{id.Host, id.Space, id.Local.Port()}); id.binds {
		delete(m.bound[s], id)
		if len(m.bound[s]) == 0 {
			delete(m.bound, s)
		}
	}
}

// Listen has a bound identifier take requests.
func (id *ID) Listen() error {
	if id.state != idle || !id.binds {
		return id.wrongState("bound to an address, and no more")
	}
	// A listener shares its address with nobody.
	if id.reuse {
		if err := id.checkPort(id.Local, false); err != nil {
			return err
		}
		id.reuse = false
	}
	id.enter(listening)
	return nil
}

// Listening reports whether id takes requests, and how many wait for its answer.
func (id *ID) Listening() (backlog int, listens bool) { return id.waiting, id.state == listening }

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
	for id := range m.bound[s] {
		if id.state != listening || s.id() != serviceID {
			continue
		}
		if onPort = true; id.covers(address) && (id.Device == ctl.AnyDevice || id.Device == at.Device) {
			return id, true
		}
	}
	return nil, onPort
}
