package hca

import (
	"cmp"
	"fmt"
	"math/rand/v2"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/udp"
)

// What each opening of a device may have.
const (
	maxPD          = 1 << 16
	maxCQ          = 1 << 15
	maxCQE         = 1 << 18
	maxQPWR        = 1 << 15
	maxSGE         = 30
	maxInline      = 512
	maxAH          = 1 << 16
	maxSRQ         = 1 << 12
	maxMemberships = 1 << 12
)

type device struct {
	host  *host
	name  string
	guid  ib.GUID
	ports []*port
}

func (d *device) String() string {
	if d.host.name != "" {
		return d.host.name + "/" + d.name
	}
	return d.name
}

func (a *adapter) addDevice(h *host, ports int) error {
	// The first byte marks the GUID as locally administered, and the last is left for ports.
	d := &device{host: h, name: fmt.Sprintf("hca%d", len(h.devices)), guid: ib.GUID(0x02<<56 | rand.Uint64()>>16<<8)}
	for range ports {
		if err := a.addPort(d); err != nil {
			return err
		}
	}
	h.devices, a.devices = append(h.devices, d), append(a.devices, d)
	return nil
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
	} else if p.link != nil {
		err = errs.Invalid("%v is a RoCE port, which has no LIDs; set AV.IsGlobal, and the peer's GID in AV.GRH.DGID", p)
	}
	return err
}

func (s *session) queryDevice(c *call, request ctl.Index) error {
	d, err := s.host.device(request.Index)
	if err != nil {
		return err
	}
	info := ctl.Device{
		GUID: d.guid, Ports: uint32(len(d.ports)), MaxMRSize: memreg.MaxRegionSize, MaxPD: maxPD, MaxMR: memreg.MaxRegions,
		MaxCQ: maxCQ, MaxCQE: maxCQE, MaxQP: ring.MaxQPs, MaxQPWR: maxQPWR, MaxSGE: maxSGE, MaxInlineData: maxInline,
		MaxQPRdAtomic: qp.MaxRdAtomic, AtomicCap: ib.AtomicHCA, MaxRegistered: s.adapter.maxRegistered(),
		Devices: uint32(len(s.host.devices)), MaxMW: memreg.MaxRegions, MaxAH: maxAH, MaxSRQ: maxSRQ, MaxSRQWR: maxQPWR,
		MaxCompChannels: uint32(s.adapter.maxChannels()), MaxMcastGroups: maxMemberships, Slowdown: uint32(s.adapter.config.Slowdown),
	}
	copy(info.Name[:], d.name)
	copy(info.Host[:], d.host.name)
	return c.reply(info)
}

func (cl *client) queryPort(c *call, request ctl.Index) error {
	p, err := cl.device.port(request.Index)
	if err != nil {
		return err
	}
	var index uint32
	if p.link != nil {
		index = uint32(p.link.Index)
	}
	return c.reply(ctl.Port{
		Interface: index, Link: cl.adapter.speedOf(p),
		State: p.state(), LinkLayer: p.linkLayer(), MaxMTU: ib.MTU4096, ActiveMTU: p.mtu, LID: p.lid,
		MaxMsgSize: rules.MaxMessage, GIDTableLen: uint32(len(p.gids)), PKeyTableLen: uint32(len(p.pkeys)),
		BadPKeys: p.counts.drops[udp.BadPKey], QKeyViolations: p.counts.qkeyViolations,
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
