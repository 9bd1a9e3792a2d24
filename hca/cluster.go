package hca

import (
	"net/netip"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/fabric"
)

// fabricAddresses hold those of a fabric's ports, which end with their LIDs. Other loopback addresses mean a process's own host.
var fabricAddresses = netip.MustParsePrefix("127.1.0.0/16")

// host is one of the fabric's machines. Without a fabric there is one, which has no name.
type host struct {
	index   int
	name    string
	devices []*device
	ports   []*port
}

func (a *adapter) addHosts() error {
	for i, described := range a.config.fabric.Hosts {
		h := &host{index: i}
		if a.config.timed {
			h.name = described.Name
		}
		a.hosts = append(a.hosts, h)
		for range described.Adapters {
			if err := a.addDevice(h, described.Ports); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *host) device(index int64) (*device, error) {
	if index < 0 || index >= int64(len(h.devices)) {
		return nil, errs.New(syscall.ENODEV, "there is no device number %d", index)
	}
	return h.devices[index], nil
}

func (s *session) chooseHost(c *call, name ctl.Text) error {
	if s.client != nil || s.events != nil {
		return errs.New(syscall.EBUSY, "a connection cannot change its host once it is in use")
	}
	index, err := s.adapter.config.fabric.FindHost(string(name))
	switch {
	case err == nil:
		s.host = s.adapter.hosts[index]
		return c.reply()
	case s.adapter.config.timed:
		return errs.New(syscall.ENODEV, "%v; correct $%s", err, ctl.HostVariable)
	}
	return errs.New(syscall.ENODEV, "there is no host %.64q, since this daemon has no fabric; start it with --fabric, or unset $%s", name, ctl.HostVariable)
}

func (s *session) describeFabric(c *call, _ nothing) error {
	a := s.adapter
	status := fabric.Status{Fabric: a.config.fabric, Slowdown: a.config.Slowdown, Now: a.clock - a.began, Pace: a.pace.Pace}
	status.Withheld = !s.user.isAdmin()
	for i := range a.config.fabric.Links {
		link := a.subnet.Link(i)
		if status.Withheld {
			link = fabric.LinkStatus{Up: link.Up}
		}
		status.Links = append(status.Links, link)
	}
	return c.replyJSON(status)
}

func (s *session) trace(c *call, request ctl.Trace) error {
	a := s.adapter
	for _, index := range []int64{request.From, request.To} {
		if err := checkRange("a port's index", index, 0, int64(len(a.ports)-1)); err != nil {
			return err
		}
	}
	from, to := a.ports[request.From], a.ports[request.To]
	if !a.subnet.Reaches(from.node, to.node) {
		return noPath(from, to)
	}
	return c.replyJSON(a.subnet.Trace(from.node, to.node))
}

func noPath(from, to *port) error {
	return errs.New(syscall.EHOSTUNREACH, "no working links lead from %v to %v; \"hcactl topology\" shows which are down", from, to)
}
