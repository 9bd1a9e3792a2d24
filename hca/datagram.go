package hca

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/qp"
)

// maxGroupSize bounds the copies that one datagram makes.
const maxGroupSize = 1024

type addressHandle struct {
	av ib.AHAttr
	pd *protectionDomain
}

func (cl *client) createAH(c *call, request ctl.CreateAH) error {
	pd, err := cl.pd(request.PD)
	if err != nil {
		return err
	}
	ah := &addressHandle{request.AV.Unpack(), pd}
	if err := cl.device.checkAV(ah.av); err != nil {
		return err
	}
	if err := checkCount("address handles", len(cl.ahs), maxAH); err != nil {
		return err
	}
	handle := cl.adapter.newHandle()
	cl.ahs[handle] = ah
	pd.ahs++
	return c.reply(ctl.Handle{Handle: handle})
}

func (cl *client) destroyAH(c *call, request ctl.Handle) error {
	ah, err := lookup(cl.ahs, "address handle", request.Handle)
	if err != nil {
		return err
	}
	delete(cl.ahs, request.Handle)
	ah.pd.ahs--
	return c.reply()
}

func (q *queuePair) Address(handle uint32) (*ib.AHAttr, error) {
	switch ah := q.client.ahs[handle]; {
	case ah == nil:
		return nil, errors.New("its address handle has been closed; keep that until the request completes")
	case ah.pd != q.pd:
		return nil, errors.New("its address handle is in another protection domain than the queue pair")
	case ah.av.Port != q.port.num:
		return nil, fmt.Errorf("its address handle is for port %d, and the queue pair is on port %d", ah.av.Port, q.port.num)
	default:
		return &ah.av, nil
	}
}

func (cl *client) attachMcast(c *call, request ctl.Membership) error {
	a, group := cl.adapter, request.Group
	q, err := cl.qp(request.QPN)
	switch {
	case err != nil:
		return err
	case q.kind != ib.UD:
		return errs.Invalid("only a UD queue pair can join a group, and this one is %v", q.kind)
	case !group.GID.IsMulticast() || !group.LID.IsMulticast():
		return errs.Invalid("GID %v with LID %#x is no group; the GID must start with ff, and the LID be 0xc000 to 0xfffe", group.GID, group.LID)
	case slices.Contains(q.groups, group):
		return c.reply()
	case cl.memberships >= maxMemberships || len(a.groups[group]) >= maxGroupSize:
		return errs.New(syscall.ENOMEM, "the limit of %d attachments, or of %d queue pairs in a group, is reached", maxMemberships, maxGroupSize)
	}
	q.groups, a.groups[group] = append(q.groups, group), append(a.groups[group], q)
	cl.memberships++
	return c.reply()
}

func (cl *client) detachMcast(c *call, request ctl.Membership) error {
	q, err := cl.qp(request.QPN)
	if err != nil {
		return err
	}
	if !slices.Contains(q.groups, request.Group) {
		return errs.Invalid("it is not attached to GID %v with LID %#x", request.Group.GID, request.Group.LID)
	}
	q.leave(request.Group)
	return c.reply()
}

func (q *queuePair) leave(group ctl.Group) {
	groups := q.client.adapter.groups
	q.groups = slices.DeleteFunc(q.groups, func(g ctl.Group) bool { return g == group })
	if groups[group] = slices.DeleteFunc(groups[group], func(m *queuePair) bool { return m == q }); len(groups[group]) == 0 {
		delete(groups, group)
	}
	q.client.memberships--
}

// carryDatagram delivers a UD packet, and returns how many copies that took.
func (a *adapter) carryDatagram(from *queuePair, p *qp.Packet) (copies int) {
	av := p.Address
	p.SLID = from.port.lid
	if av.IsGlobal {
		p.GRH = &a.grh
		(&wire.GRH{
			Source: from.port.gids[av.GRH.SGIDIndex], Destination: av.GRH.DGID, PayloadLength: uint16(p.Opcode.Size(int(p.Length))),
			FlowLabel: av.GRH.FlowLabel, TrafficClass: av.GRH.TrafficClass, HopLimit: av.GRH.HopLimit,
		}).Put(p.GRH)
	}
	if !av.DLID.IsMulticast() {
		remote, err := a.findPort(from.port, av)
		a.carryTo(from, remote, err, p)
		return 1
	}

	members := a.groups[ctl.Group{GID: av.GRH.DGID, LID: av.DLID}]
	switch {
	case !av.IsGlobal || p.DestQPN != ib.MulticastQPN:
		from.dropped(nil, p, errors.New("a datagram to a group needs an address handle with IsGlobal, and MulticastQPN as its QPN"))
	case len(members) == 0:
		from.dropped(nil, p, fmt.Errorf("no queue pair is attached to GID %v with LID %#x", av.GRH.DGID, av.DLID))
	default:
		for _, to := range members {
			if a.deliver(from, to, p) == qp.Unreadable {
				break
			}
		}
	}
	return max(len(members), 1)
}
