package hca

import (
	"slices"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/fabric"
)

// portFor returns the port that a command names, if its user may change that.
func (s *session) portFor(device, num int64) (*port, error) {
	if !s.user.isAdmin() {
		return nil, errs.New(syscall.EPERM, "only root and the daemon's own user may change a port, which all users share")
	}
	d, err := s.host.device(device)
	if err != nil {
		return nil, err
	}
	return d.port(num)
}

// setPort answers once nothing more can pass through a port that goes down.
func (s *session) setPort(c *call, request ctl.SetPort) error {
	p, err := s.portFor(request.Device, request.Port)
	if err != nil {
		return err
	}
	link, linked := s.adapter.subnet.LinkOf(p.node)
	if !linked {
		return errs.New(syscall.ENOLINK, "%v has no link, so it stays down; give it one in the fabric's file", p)
	}
	p.disabled = !request.Up
	s.adapter.reviewLinks([]int{link}, func() { _ = c.reply() })
	return nil
}

// reviewLinks takes links up or down, as their ports and outages now demand. It calls then once that holds.
func (a *adapter) reviewLinks(links []int, then func()) {
	f := a.config.fabric
	isDisabled := func(n fabric.Node) bool { return f.IsPort(n) && a.ports[n].disabled }
	changed, ports := map[bool][]int{}, map[*port]bool{}
	for _, link := range links {
		ends := f.Links[link].Ends
		up := a.outages[link] == 0 && !slices.ContainsFunc(ends[:], isDisabled)
		if up != a.subnet.Link(link).Up {
			changed[up] = append(changed[up], link)
			if a.config.timed {
				a.config.Logger.Info("link changed", "link", f.LinkName(link), "up", up)
			}
		}
		for _, end := range ends {
			if f.IsPort(end) {
				ports[a.ports[end]] = true
				a.setPortState(a.ports[end], up)
			}
		}
	}
	for up, links := range changed {
		a.subnet.SetLinks(links, up)
	}
	var affected []*queuePair
	for _, q := range a.qps {
		if ports[q.port] {
			affected = append(affected, q)
		}
	}
	a.quiesce(nil, "changing a port", affected, func() {
		for _, q := range affected {
			a.reconsider(q)
		}
		then()
	})
}

func (a *adapter) setPortState(p *port, up bool) {
	if p.up == up {
		return
	}
	p.up = up
	a.config.Logger.Info("port changed", "port", p, "state", p.state())
	kind := ib.EventPortActive
	if !up {
		kind = ib.EventPortErr
		p.counts.downed++
	}
	for _, cl := range a.clients {
		if cl.device == p.device {
			cl.raise(event{kind: kind, object: uint32(p.num)})
		}
	}
}
