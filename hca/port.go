package hca

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/cm"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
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
	up      bool
	manager cm.Port
	counts  portCounts

	link *udp.Link
	network
}

func (p *port) String() string { return fmt.Sprintf("%s port %d", p.device.name, p.num) }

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
	p := &port{device: d, num: len(d.ports) + 1, pkeys: a.config.PKeys, up: true, mtu: a.config.mtu}
	if index := len(a.ports); len(a.config.places) > 0 {
		if err := a.openLink(p, a.config.places[index]); err != nil {
			return err
		}
		// Programs written for Soft-RoCE expect the address at index 1.
		p.gids = []ib.GID{p.address.As16(), p.address.As16()}
	} else {
		p.lid = ib.LID(index + 1)
		p.address = netip.AddrFrom4([4]byte{127, 0, byte(p.lid >> 8), byte(p.lid)})
		p.gids = []ib.GID{{0xfe, 0x80}, p.address.As16()}
		binary.BigEndian.PutUint64(p.gids[0][8:], uint64(d.guid)+uint64(p.num))
	}
	p.manager = cm.Port{Index: len(a.ports), Device: len(a.devices), Num: p.num, GUID: d.guid, GID: p.gids[0], LID: p.lid, MTU: p.mtu}
	d.ports, a.ports = append(d.ports, p), append(a.ports, p)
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
	return destination{far: udp.Route{Peer: address, TOS: av.GRH.TrafficClass}}
}

func (a *adapter) portAt(address netip.Addr) *port {
	for _, p := range a.ports {
		if p.address == address {
			return p
		}
	}
	return nil
}

// portFor returns the port that a command names, if its user may change that.
func (s *session) portFor(device, num int64) (*port, error) {
	if !s.user.isAdmin() {
		return nil, errs.New(syscall.EPERM, "only root and the daemon's own user may change a port, which all users share")
	}
	d, err := s.adapter.device(device)
	if err != nil {
		return nil, err
	}
	return d.port(num)
}

// setPort answers once nothing more can pass through a port that goes down.
func (s *session) setPort(c *call, request ctl.SetPort) error {
	a := s.adapter
	p, err := s.portFor(request.Device, request.Port)
	if err != nil {
		return err
	}
	var affected []*queuePair
	for _, q := range a.qps {
		if q.port == p {
			affected = append(affected, q)
		}
	}
	if p.up != request.Up {
		p.up = request.Up
		a.config.Logger.Info("port changed", "port", p, "state", p.state())
		kind := ib.EventPortActive
		if !p.up {
			kind = ib.EventPortErr
			p.counts.downed++
		}
		for _, cl := range a.clients {
			if cl.device == p.device {
				cl.raise(event{kind: kind, object: uint32(p.num)})
			}
		}
	}
	a.quiesce(nil, "changing a port", affected, func() {
		for _, q := range affected {
			a.reconsider(q)
		}
		_ = c.reply()
	})
	return nil
}
