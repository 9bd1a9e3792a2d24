package hca

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/cm"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/subnet"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// port is an InfiniBand port on the host's own subnet or, if it has a link, a RoCEv2 port.
type port struct {
	device  *device
	num     int
	lid     ib.LID     // 0 on RoCE
	address netip.Addr // by which rdma_cm knows it
	mtu     ib.MTU
	gids    []ib.GID
	pkeys   []ib.PKey
	node    fabric.Node
	// It is up while it has a link that is. Being disabled takes that down.
	up, linked, disabled bool
	management           subnet.Flow // of its connection manager
	letters              uint64      // of that one's that faults have seen
	manager              cm.Port
	counts               portCounts

	link *udp.Link
	network
}

func (p *port) String() string { return fmt.Sprintf("%v port %d", p.device, p.num) }

// isGroup reports whether an address vector of the port's names a multicast group.
func (p *port) isGroup(av *ib.AHAttr) bool {
	return p.link == nil && av.DLID.IsMulticast() || p.link != nil && av.GRH.DGID.IsMulticast()
}

// name says how a peer addresses the port.
func (p *port) name() string {
	if p.link != nil {
		return fmt.Sprint("GID ", p.gids[0])
	}
	return fmt.Sprint("LID ", p.lid)
}

func (p *port) state() ib.PortState {
	if p.up {
		return ib.PortActive
	}
	return ib.PortDown
}

func (p *port) linkLayer() ib.LinkLayer {
	if p.link != nil {
		return ib.LinkLayerEthernet
	}
	return ib.LinkLayerInfiniBand
}

func (a *adapter) addPort(d *device) error {
	p := &port{device: d, num: len(d.ports) + 1, pkeys: a.config.PKeys, mtu: a.config.mtu, node: fabric.Node(len(a.ports))}
	_, p.linked = a.subnet.LinkOf(p.node)
	p.up, p.management.Port = p.linked, p.node
	if index := len(a.ports); len(a.config.places) > 0 {
		if err := a.openLink(p, a.config.places[index]); err != nil {
			return err
		}
		// Programs written for Soft-RoCE expect the address at index 1.
		p.gids = []ib.GID{p.address.As16(), p.address.As16()}
	} else {
		p.lid = ib.LID(index + 1)
		address := [4]byte{127}
		if a.config.timed {
			address = fabricAddresses.Addr().As4()
		}
		binary.BigEndian.PutUint16(address[2:], uint16(p.lid))
		p.address = netip.AddrFrom4(address)
		p.gids = []ib.GID{{0xfe, 0x80}, p.address.As16()}
		binary.BigEndian.PutUint64(p.gids[0][8:], uint64(d.guid)+uint64(p.num))
	}
	p.manager = cm.Port{Index: len(a.ports), Host: d.host.index, Device: len(d.host.devices), Num: p.num, GUID: d.guid, GID: p.gids[0], LID: p.lid, MTU: p.mtu}
	d.ports, d.host.ports, a.ports = append(d.ports, p), append(d.host.ports, p), append(a.ports, p)
	return nil
}

// destination is where an address vector leads: to another of the host's ports, or over the network, or nowhere.
type destination struct {
	remote      *port
	far         udp.Route
	unreachable error
}

func (d *destination) isFar() bool     { return d.far.Peer.IsValid() }
func (d *destination) connected() bool { return d.remote != nil || d.isFar() || d.unreachable != nil }

func (d *destination) name() string {
	if d.isFar() {
		return fmt.Sprint("GID ", ib.GID(d.far.Peer.As16()))
	}
	return d.remote.name()
}

// locate follows an address vector from a port.
func (a *adapter) locate(from *port, av *ib.AHAttr) destination {
	if from.link != nil {
		return a.locateByAddress(from, av)
	}
	if av.DLID == 0 || int(av.DLID) > len(a.ports) {
		if av.IsGlobal {
			return nowhere("no port has the address vector's LID, %d, so GID %v cannot be reached from GID %v%s",
				av.DLID, av.GRH.DGID, from.gids[av.GRH.SGIDIndex], adviceFor(av))
		}
		return nowhere("no port has the address vector's LID, %d", av.DLID)
	}
	p := a.ports[av.DLID-1]
	if av.IsGlobal && !slices.Contains(p.gids, av.GRH.DGID) {
		return nowhere("GID %v cannot be reached from GID %v: the port with LID %d has GID %v; "+
			"if the peer uses another daemon, start both with --listen", av.GRH.DGID, from.gids[av.GRH.SGIDIndex], p.lid, p.gids[0])
	}
	return destination{remote: p}
}

func adviceFor(av *ib.AHAttr) string {
	if av.DLID == 0 {
		return "; if the peer is a RoCE port, start this daemon with --listen"
	}
	return ""
}

func nowhere(format string, args ...any) destination {
	return destination{unreachable: fmt.Errorf(format, args...)}
}

func (a *adapter) locateByAddress(from *port, av *ib.AHAttr) destination {
	address := wire.Address(av.GRH.DGID)
	switch p := a.portAt(address); {
	case p != nil:
		return destination{remote: p}
	case address.Is4() != from.address.Is4() || address.IsUnspecified():
		return nowhere("GID %v cannot be reached from GID %v: both must be IPv4 addresses or both IPv6; start both daemons with --listen",
			av.GRH.DGID, from.gids[0])
	}
	return destination{far: udp.RouteFor(address, &av.GRH)}
}

func (a *adapter) portAt(address netip.Addr) *port {
	for _, p := range a.ports {
		if p.address == address {
			return p
		}
	}
	return nil
}
