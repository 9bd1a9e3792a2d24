package hca

import (
	"errors"
	"hash/crc32"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/cm"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/udp"
)

// firstUnprivileged is Linux's default.
const firstUnprivileged = 1024

// isMachines reports whether an address is one of the machine's own.
func isMachines(address netip.Addr) bool {
	if address.IsLoopback() || address.IsUnspecified() {
		return true
	}
	places, _ := udp.Places() // with no list, none is
	return slices.ContainsFunc(places, func(p udp.Place) bool { return p.Address == address })
}

// portsOf returns a device's ports, or with ctl.AnyDevice all.
func (h *host) portsOf(device int64) ([]*port, error) {
	if device == ctl.AnyDevice {
		return h.ports, nil
	}
	d, err := h.device(device)
	if err != nil {
		return nil, err
	}
	return d.ports, nil
}

// ownPortFor returns the port at which rdma_cm reaches an address of this daemon's, or nil if that is another's.
func (a *adapter) ownPortFor(address netip.Addr, among []*port) *port {
	if p := a.portAt(address); p != nil {
		return p
	}
	if a.config.timed && fabricAddresses.Contains(address) {
		return nil
	}
	// A RoCE port's neighbours may be other daemons on this machine, so few addresses mean this one.
	onLoopback := slices.ContainsFunc(a.links, func(p *port) bool { return p.address.IsLoopback() && p.address.Is4() && address.Is4() })
	if len(a.links) == 0 && isMachines(address) || address.IsUnspecified() || address.IsLoopback() && !onLoopback {
		return among[0]
	}
	return nil
}

// portTowards returns the RoCE port from which to reach another host: the one on its subnet, or else the first that can.
func (a *adapter) portTowards(address netip.Addr, device int64) (best *port, err error) {
	if a.config.timed {
		return nil, errs.New(syscall.EHOSTUNREACH, "no port of the fabric has the address %v; \"hcactl devices\" lists them", address)
	}
	ports, err := a.hosts[0].portsOf(device)
	if err != nil {
		return nil, err
	}
	for _, p := range ports {
		switch {
		case p.link == nil:
			return nil, errs.New(syscall.EHOSTUNREACH, "%v is not an address of this machine, and the daemon is on no network; start hcad with --listen on both machines", address)
		case p.address.Is4() != address.Is4():
		case p.link.Subnet.Contains(address):
			return p, nil
		case best == nil || best.address.IsLoopback() && !p.address.IsLoopback():
			best = p
		}
	}
	if best == nil {
		return nil, errs.New(syscall.EHOSTUNREACH, "%v cannot be reached from %v: both must be IPv4 addresses or both IPv6", address, ports[0].address)
	}
	return best, nil
}

func (ch *cmChannel) bind(c *call, request ctl.CMAddress) error {
	id, err := ch.id(request.ID)
	if err != nil {
		return err
	}
	a, address := ch.session.adapter, request.Addr.Unpack()
	ports, _ := ch.session.host.portsOf(int64(id.Device)) // it was checked when id was made
	p := a.ownPortFor(address.Addr(), ports)
	switch {
	case !address.IsValid() || p == nil || !slices.Contains(ports, p):
		return errs.New(syscall.EADDRNOTAVAIL, "%v is not an address of this device; use %v, or leave the host out for any", address.Addr(), ports[0].address)
	case address.Port() != 0 && address.Port() < firstUnprivileged && ch.session.peer.UID != 0:
		return errs.New(syscall.EACCES, "port %d needs root, as it does on hardware; choose one from %d", address.Port(), firstUnprivileged)
	}
	if !id.librdmacm && !address.Addr().IsUnspecified() {
		_ = id.SetAFOnly(true) // so that an IPv6 address leaves 0.0.0.0 free; Bind refuses the same states
	}
	if err := id.Bind(address); err != nil {
		return id.portError(err)
	}
	// As on Linux, a loopback address names no RoCE port that is elsewhere. libfabric would tell its peers to connect to it.
	elsewhere := p.link != nil && address.Addr().IsLoopback() && address.Addr() != p.address
	if !address.Addr().IsUnspecified() && !elsewhere {
		id.Path.Port = &p.manager
	}
	return c.reply(id.Route())
}

// portError gives a conflict over a port the errno that id's user expects.
func (id *cmID) portError(err error) error {
	if id.librdmacm && errors.Is(err, cm.ErrWildcardInUse) {
		return errs.New(syscall.EADDRNOTAVAIL, "%v", err)
	}
	return err
}

func (ch *cmChannel) resolve(c *call, request ctl.CMAddress) error {
	id, err := ch.id(request.ID)
	if err != nil {
		return err
	}
	remote := request.Addr.Unpack()
	if !remote.IsValid() {
		return errs.Invalid("there is no address to resolve")
	}
	if remote.Addr().IsUnspecified() { // as with sockets, that means this host
		remote = netip.AddrPortFrom(loopbackLike(remote.Addr()), remote.Port())
		if a := ch.session.adapter; a.ownPortFor(remote.Addr(), a.ports) == nil {
			remote = netip.AddrPortFrom(a.links[0].address, remote.Port())
		}
	}
	source, path, err := ch.session.adapter.findPath(id.ID, remote.Addr())
	if err == nil {
		err = id.Resolve(source, remote, path)
	}
	if err != nil {
		return err
	}
	if id.librdmacm {
		id.raise(ctl.CMEvent{Type: ctl.CMAddrResolved}, nil)
	}
	return c.reply(id.Route())
}

// portThatReaches returns the port from which to reach another host's: the one in the same place, or else the first that can.
func (a *adapter) portThatReaches(to *port, among []*port) (best *port, err error) {
	for _, p := range among {
		if a.subnet.Reaches(p.node, to.node) && (best == nil || p.num == to.num && p.manager.Device == to.manager.Device) {
			best = p
		}
	}
	if best == nil {
		return nil, noPath(among[0], to)
	}
	return best, nil
}

func loopbackLike(address netip.Addr) netip.Addr {
	if address.Is4() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

// findPath returns the way from an identifier to an address, and the address that it comes from.
func (a *adapter) findPath(id *cm.ID, address netip.Addr) (source netip.Addr, path cm.Path, err error) {
	ports, _ := a.hosts[id.Host].portsOf(int64(id.Device))
	if bound := id.Path.Port; bound != nil {
		ports = a.ports[bound.Index:][:1]
	}
	to, from := a.ownPortFor(address, ports), ports[0]
	switch {
	case to != nil:
		if slices.Contains(ports, to) {
			from = to
		} else if a.config.timed {
			if from, err = a.portThatReaches(to, ports); err != nil {
				return source, path, err
			}
		}
		if source = address; from != to && from.address.Is4() == address.Is4() {
			source = from.address
		}
		path = cm.Path{GID: to.manager.GID, LID: to.lid}
	case address.IsMulticast() && from.link == nil:
		source, path = loopbackLike(address), cm.Path{GID: address.As16()}
	default:
		if id.Path.Port == nil || from.link == nil || from.address.Is4() != address.Is4() {
			if from, err = a.portTowards(address, int64(id.Device)); err != nil {
				return source, path, err
			}
		}
		if !address.IsMulticast() { // a group is joined on the port's own interface, with no route
			if err := from.link.CheckRoute(address); err != nil {
				return source, path, err
			}
		}
		source, path = from.address, cm.Path{GID: address.As16()}
	}
	if path.Port = &from.manager; !from.up {
		err = errs.New(syscall.ENETDOWN, "%v is down; run \"hcactl port up\"", from)
	}
	return source, path, err
}

// group answers with the way to the multicast group that an IP address names.
func (ch *cmChannel) group(c *call, request ctl.CMAddress) error {
	id, err := ch.id(request.ID)
	if err != nil {
		return err
	}
	address := request.Addr.Unpack().Addr()
	switch {
	case id.Space != ctl.SpaceUDP || id.Path.Port == nil:
		return errs.Invalid("only an identifier in the UDP port space can join a group, once it is resolved")
	case !address.IsMulticast():
		return errs.Invalid("%v is no group; use an address such as 239.1.2.3 or ff0e::1", address)
	}
	av := cm.Path{Port: id.Path.Port, GID: address.As16()}.AV()
	if id.Path.Port.LID != 0 {
		const firstLID, lids = 0xc000, 0x3fff
		av.GRH.DGID[0] = 0xff
		av.DLID = ib.LID(firstLID + crc32.ChecksumIEEE(av.GRH.DGID[:])%lids)
	}
	return c.reply(ctl.CMDestination{AV: ctl.PackAV(av), QPN: ib.MulticastQPN, QKey: ctl.DatagramQKey})
}
