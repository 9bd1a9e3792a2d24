package hca

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/memreg"
	"github.com/softhca/softhca/qp"
)

// What each opening of a device may have.
const (
	maxPD          = 1 << 16
	maxCQ          = 1 << 15
	maxCQE         = 1 << 18
	maxChannels    = 256
	maxQPWR        = 1 << 15
	maxSGE         = 30
	maxInline      = 512
	maxAH          = 1 << 16
	maxSRQ         = 1 << 12
	maxMemberships = 1 << 12
)

type device struct {
	name  string
	guid  ib.GUID
	ports []*port
}

type port struct {
	device *device
	num    int
	lid    ib.LID
	mtu    ib.MTU
	gids   []ib.GID
	pkeys  []ib.PKey
	up     bool

	badPKeys, qkeyViolations uint64
}

func (p *port) String() string { return fmt.Sprintf("%s port %d", p.device.name, p.num) }

func (p *port) state() ib.PortState {
	if p.up {
		return ib.PortActive
	}
	return ib.PortDown
}

func (a *adapter) addDevice(mtu ib.MTU) {
	// The first byte marks the GUID as locally administered, and the last is left for ports.
	d := &device{name: fmt.Sprintf("hca%d", len(a.devices)), guid: ib.GUID(0x02<<56 | rand.Uint64()>>16<<8)}
	for num := 1; num <= a.config.Ports; num++ {
		lid := ib.LID(len(a.ports) + 1)
		linkLocal := ib.GID{0xfe, 0x80}
		binary.BigEndian.PutUint64(linkLocal[8:], uint64(d.guid)+uint64(num))
		loopback := netip.AddrFrom4([4]byte{127, 0, byte(lid >> 8), byte(lid)}).As16()
		p := &port{device: d, num: num, lid: lid, mtu: mtu, gids: []ib.GID{linkLocal, loopback}, pkeys: a.config.PKeys, up: true}
		d.ports, a.ports = append(d.ports, p), append(a.ports, p)
	}
	a.devices = append(a.devices, d)
}

func (a *adapter) device(index int64) (*device, error) {
	if index < 0 || index >= int64(len(a.devices)) {
		return nil, errs.New(syscall.ENODEV, "there is no device number %d", index)
	}
	return a.devices[index], nil
}

func (d *device) port(num int64) (*port, error) {
	if err := checkRange("the port", num, 1, int64(len(d.ports))); err != nil {
		return nil, err
	}
	return d.ports[num-1], nil
}

// checkAV returns an error if no packet could leave with this address vector.
func (d *device) checkAV(av ib.AHAttr) error {
	p, err := d.port(int64(av.Port))
	if err != nil {
		return errs.New(err, "in AV, %v", err)
	}
	err = checkRange("AV.SL", int64(av.SL), 0, 15)
	if av.IsGlobal {
		err = cmp.Or(err, checkRange("AV.GRH.SGIDIndex", int64(av.GRH.SGIDIndex), 0, int64(len(p.gids)-1)))
	}
	return err
}

// findPort returns the port that an address vector leads to from another.
func (a *adapter) findPort(from *port, av *ib.AHAttr) (*port, error) {
	if av.DLID == 0 || int(av.DLID) > len(a.ports) {
		if av.IsGlobal {
			return nil, fmt.Errorf("no port has the address vector's LID, %d, so GID %v cannot be reached from GID %v",
				av.DLID, av.GRH.DGID, from.gids[av.GRH.SGIDIndex])
		}
		return nil, fmt.Errorf("no port has the address vector's LID, %d", av.DLID)
	}
	p := a.ports[av.DLID-1]
	if av.IsGlobal && !slices.Contains(p.gids, av.GRH.DGID) {
		return nil, fmt.Errorf("GID %v cannot be reached from GID %v: the port with LID %d has GID %v",
			av.GRH.DGID, from.gids[av.GRH.SGIDIndex], p.lid, p.gids[0])
	}
	return p, nil
}

// setPort answers once nothing more can pass through a port that goes down.
func (s *session) setPort(c *call, request ctl.SetPort) error {
	a := s.adapter
	if !s.user.isAdmin() {
		return errs.New(syscall.EPERM, "only root and the daemon's own user may change a port, which all users share")
	}
	d, err := a.device(request.Device)
	if err != nil {
		return err
	}
	p, err := d.port(request.Port)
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
		kind := map[bool]ib.EventType{true: ib.EventPortActive, false: ib.EventPortErr}[p.up]
		for _, cl := range a.clients {
			if cl.device == d {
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

func (s *session) queryDevice(c *call, request ctl.Index) error {
	d, err := s.adapter.device(request.Index)
	if err != nil {
		return err
	}
	info := ctl.Device{
		GUID: d.guid, Ports: uint32(len(d.ports)), MaxMRSize: memreg.MaxRegionSize, MaxPD: maxPD, MaxMR: memreg.MaxRegions,
		MaxCQ: maxCQ, MaxCQE: maxCQE, MaxQP: ring.MaxQPs, MaxQPWR: maxQPWR, MaxSGE: maxSGE, MaxInlineData: maxInline,
		MaxQPRdAtomic: qp.MaxRdAtomic, AtomicCap: ib.AtomicHCA, MaxRegistered: s.adapter.maxRegistered(),
		Devices: uint32(len(s.adapter.devices)), MaxMW: memreg.MaxRegions, MaxAH: maxAH, MaxSRQ: maxSRQ, MaxSRQWR: maxQPWR,
		MaxCompChannels: maxChannels, MaxMcastGroups: maxMemberships,
	}
	copy(info.Name[:], d.name)
	return c.reply(info)
}

func (cl *client) queryPort(c *call, request ctl.Index) error {
	p, err := cl.device.port(request.Index)
	if err != nil {
		return err
	}
	return c.reply(ctl.Port{
		State: p.state(), LinkLayer: ib.LinkLayerInfiniBand, MaxMTU: ib.MTU4096, ActiveMTU: p.mtu, LID: p.lid,
		MaxMsgSize: rules.MaxMessage, GIDTableLen: uint32(len(p.gids)), PKeyTableLen: uint32(len(p.pkeys)),
		BadPKeys: p.badPKeys, QKeyViolations: p.qkeyViolations,
	})
}

func (cl *client) queryGID(c *call, request ctl.TableIndex) error {
	return queryTable(cl, c, request, func(p *port) []ib.GID { return p.gids })
}

func (cl *client) queryPKey(c *call, request ctl.TableIndex) error {
	return queryTable(cl, c, request, func(p *port) []ib.PKey { return p.pkeys })
}

func queryTable[Entry any](cl *client, c *call, request ctl.TableIndex, table func(*port) []Entry) error {
	p, err := cl.device.port(request.Port)
	if err != nil {
		return err
	}
	if err := checkRange("the index", request.Index, 0, int64(len(table(p))-1)); err != nil {
		return err
	}
	return c.reply(table(p)[request.Index])
}
