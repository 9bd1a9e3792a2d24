package hca

import (
	"cmp"
	"slices"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/fault"
)

// portSet is by node. Nil stands for no choice, and so for all.
type portSet []bool

// has reports whether a port is in the set. A nil port is elsewhere than in this daemon.
func (s portSet) has(p *port) bool { return s == nil || p != nil && s[p.node] }

func (s portSet) hasAny(ports []*port) bool { return slices.ContainsFunc(ports, s.has) }

// findNames looks up what a rule names, and refuses one that could do nothing here.
func (a *adapter) findNames(r *rule) error {
	for _, name := range r.Links {
		links, err := a.config.fabric.FindLinks(name)
		if err != nil {
			return err
		}
		r.links = append(r.links, links...)
	}
	slices.Sort(r.links)
	r.links = slices.Compact(r.links)

	var err, toErr error
	r.ports, err = a.findPorts(slices.Concat(r.Hosts, r.Devices))
	r.to, toErr = a.findPorts(r.To)
	switch {
	case err != nil || toErr != nil:
		return cmp.Or(err, toErr)
	case r.Kind == fault.Partition && len(a.links) == 0 && !slices.Contains(r.ports, false):
		return errs.Invalid("it leaves nothing on the other side; name only the hosts, devices or ports of one side")
	case r.Kind == fault.Flap:
		return a.checkFlap(r)
	case r.Kind == fault.Error && r.After == 0:
		_, err = a.findVictims(slices.Concat(r.QPs, r.CQsOf))
	}
	return err
}

func (a *adapter) findPorts(names []string) (set portSet, err error) {
	if len(names) > 0 {
		set = make(portSet, len(a.ports))
	}
	for _, name := range names {
		nodes, err := a.config.fabric.FindNodes(name)
		if err != nil {
			return nil, err
		}
		for _, n := range nodes {
			if !a.config.fabric.IsPort(n) {
				return nil, errs.Invalid("%q is a switch; name a host, a device or a port, or select the switch's links with link", name)
			}
			set[n] = true
		}
	}
	return set, nil
}
