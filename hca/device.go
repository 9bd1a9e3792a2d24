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
	maxPD       = 1 << 16
	maxCQ       = 1 << 15
	maxCQE      = 1 << 18
	maxChannels = 256
	maxQPWR     = 1 << 15
	maxSGE      = 30
	maxInline   = 512
)

const defaultPKey ib.PKey = 0xffff

type device struct {
	name  string
	guid  ib.GUID
	ports []*port
}

type port struct {
	num   int
	lid   ib.LID
	mtu   ib.MTU
	gids  []ib.GID
	pkeys []ib.PKey
}

func newDevice(index int) *device {
	// The first byte marks the GUID as locally administered, and the last is left for ports.
	d := &device{name: fmt.Sprintf("hca%d", index), guid: ib.GUID(0x02<<56 | rand.Uint64()>>16<<8)}
	linkLocal := ib.GID{0xfe, 0x80}
	binary.BigEndian.PutUint64(linkLocal[8:], uint64(d.guid)+1)
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1}).As16()
	d.ports = []*port{{num: 1, lid: 1, mtu: ib.MTU4096, gids: []ib.GID{linkLocal, loopback}, pkeys: []ib.PKey{defaultPKey}}}
	return d
}

func (a *adapter) device(index int64) (*device, error) {
	if index < 0 || index >= int64(len(a.devices)) {
		return nil, errs.New(syscall.ENOENT, "there is no device number %d", index)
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

// findPort returns the port that an address vector leads to.
func (a *adapter) findPort(av ib.AHAttr) (*port, error) {
	for _, d := range a.devices {
		for _, p := range d.ports {
			if p.lid != av.DLID {
				continue
			}
			if av.IsGlobal && !slices.Contains(p.gids, av.GRH.DGID) {
				return nil, fmt.Errorf("the port with LID %d has GID %v, not the %v of the address vector", p.lid, p.gids[0], av.GRH.DGID)
			}
			return p, nil
		}
	}
	return nil, fmt.Errorf("no port has the address vector's LID, %d", av.DLID)
}

func (s *session) queryDevice(c *call, request ctl.Index) error {
	d, err := s.adapter.device(request.Index)
	if err != nil {
		return err
	}
	info := ctl.Device{
		GUID: d.guid, Ports: uint32(len(d.ports)), MaxMRSize: memreg.MaxRegionSize, MaxPD: maxPD, MaxMR: memreg.MaxRegions,
		MaxCQ: maxCQ, MaxCQE: maxCQE, MaxQP: ring.MaxQPs, MaxQPWR: maxQPWR, MaxSGE: maxSGE, MaxInlineData: maxInline,
		MaxQPRdAtomic: qp.MaxRdAtomic, AtomicCap: ib.AtomicHCA,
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
		State: ib.PortActive, LinkLayer: ib.LinkLayerInfiniBand, MaxMTU: ib.MTU4096, ActiveMTU: p.mtu, LID: p.lid,
		MaxMsgSize: rules.MaxMessage, GIDTableLen: uint32(len(p.gids)), PKeyTableLen: uint32(len(p.pkeys)),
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
