package hca

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// maxGroupSize bounds the copies that one datagram makes.
const maxGroupSize = 1024

// membership is a queue pair's place in a group.
type membership struct {
	ctl.Group
	link *udp.Link // that has joined the group on the network, or nil
}

// group returns the one name that a port has for a group. RoCE ignores the LID.
func (p *port) group(gid ib.GID, lid ib.LID) ctl.Group {
	if p.link != nil {
		return ctl.Group{GID: wire.Address(gid).As16()}
	}
	return ctl.Group{GID: gid, LID: lid}
}

func (q *queuePair) membership(group ctl.Group) int {
	return slices.IndexFunc(q.groups, func(m membership) bool { return m.Group == group })
}

func (cl *client) attachMcast(c *call, request ctl.Membership) error {
	q, err := cl.qp(request.QPN)
	if err != nil {
		return err
	}
	a, p, group := cl.adapter, q.home, q.home.group(request.Group.GID, request.Group.LID)
	switch address := wire.Address(group.GID); {
	case q.kind != ib.UD:
		return errs.Invalid("only a UD queue pair can join a group, and this one is %v", q.kind)
	case p.link == nil && (group.GID[0] != 0xff || !group.LID.IsMulticast()):
		return errs.Invalid("GID %v with LID %#x is no group; the GID must start with ff, and the LID be 0xc000 to 0xfffe", group.GID, group.LID)
	case !group.GID.IsMulticast():
		return errs.Invalid("GID %v is no group; it must start with ff, or be an IPv4 group such as ::ffff:239.1.2.3", group.GID)
	case q.membership(group) >= 0:
		return c.reply()
	case cl.memberships >= maxMemberships || len(a.groups[group]) >= maxGroupSize:
		return errs.New(syscall.ENOMEM, "the limit of %d attachments, or of %d queue pairs in a group, is reached", maxMemberships, maxGroupSize)
	case p.link != nil && address.Is4() == p.address.Is4():
		if err := p.link.Join(address); err != nil {
			return err
		}
		q.groups = append(q.groups, membership{group, p.link})
	default:
		q.groups = append(q.groups, membership{Group: group})
	}
	a.groups[group] = append(a.groups[group], q)
	cl.memberships++
	return c.reply()
}

func (cl *client) detachMcast(c *call, request ctl.Membership) error {
	q, err := cl.qp(request.QPN)
	if err != nil {
		return err
	}
	group := q.home.group(request.Group.GID, request.Group.LID)
	if q.membership(group) < 0 {
		return errs.Invalid("it is not attached to GID %v with LID %#x", request.Group.GID, request.Group.LID)
	}
	q.leave(group)
	return c.reply()
}

func (q *queuePair) leave(group ctl.Group) {
	groups, i := q.client.adapter.groups, q.membership(group)
	if link := q.groups[i].link; link != nil {
		link.Leave(wire.Address(group.GID))
	}
	q.groups = slices.Delete(q.groups, i, i+1)
	if groups[group] = slices.DeleteFunc(groups[group], func(m *queuePair) bool { return m == q }); len(groups[group]) == 0 {
		delete(groups, group)
	}
	q.client.memberships--
}

var errNotForGroup = errors.New("a datagram to a group needs an address handle with IsGlobal, and MulticastQPN as its QPN")

// carryToGroup delivers a datagram to the host's members and to the network, and returns how many copies that took.
func (a *adapter) carryToGroup(from *queuePair, p *qp.Packet) (copies int) {
	av, port := p.Address, from.port
	if !av.IsGlobal || p.DestQPN != ib.MulticastQPN {
		from.lost(udp.Unreachable, p, errNotForGroup)
		return 1
	}
	members, address := a.groups[port.group(av.GRH.DGID, av.DLID)], wire.Address(av.GRH.DGID)
	switch {
	case port.link != nil && address.Is4() == port.address.Is4():
		if !a.keptFrom(nil, from, p) && !a.transmit(from, udp.RouteFor(address, &av.GRH), p) || !port.up {
			return 1
		}
	case len(members) > 0:
		if len(a.captures) > 0 {
			a.captureLocal(a.tap(from.client.user, nil), wire.Envelope{Source: port.address, Destination: address}, from.run(p))
		}
	case port.link != nil:
		from.lost(udp.Unreachable, p, fmt.Errorf("no queue pair on this host is attached to GID %v, and a port with %s reaches "+
			"only groups of its own IP version on the network", av.GRH.DGID, port.name()))
	default:
		from.lost(udp.Unreachable, p, fmt.Errorf("no queue pair is attached to GID %v with LID %#x", av.GRH.DGID, av.DLID))
	}
	a.captureForMembers(from, address, members, p)
	for _, to := range members {
		if port.up && to.home.up && !a.subnet.Reaches(port.node, to.home.node) || a.keptFrom(to.home, from, p) {
			continue
		}
		if a.deliver(from, to, p) == qp.Unreadable {
			break
		}
	}
	return len(members) + 1
}
