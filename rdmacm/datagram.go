package rdmacm

import (
	"net/netip"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/verbs"
)

// QKey is that of every queue pair in the UDP port space (RDMA_UDP_QKEY): 0x01234567.
const QKey verbs.QKey = ctl.DatagramQKey

// Destination is where datagrams go (struct rdma_ud_param). Pass AHAttr to [verbs.PD.CreateAH].
type Destination struct {
	_      [0]func()
	AHAttr verbs.AHAttr
	QPN    verbs.QPN
	QKey   verbs.QKey
}

func unpackDestination(d *ctl.CMDestination) Destination {
	return Destination{AHAttr: d.AV.Unpack(), QPN: d.QPN, QKey: d.QKey}
}

// Destination returns the peer's queue pair, once Connect has looked it up in the UDP port space.
func (id *ID) Destination() Destination {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.destination
}

// checkLent checks a ConnParam.QP. The daemon gets only its number, which another daemon's may have too.
func (id *ID) checkLent(op ctl.Op, qp *verbs.QP) error {
	if qp == nil {
		return nil
	}
	if op != ctl.OpCMAccept || id.config.PortSpace != UDP {
		return errs.Invalid("ConnParam.QP is only for Accept in the UDP port space; use CreateQP")
	}
	attr, err := qp.Query()
	if err != nil {
		return err
	}
	gid, err := id.device.QueryGID(id.DevicePort(), 0)
	if err == nil && (qp.Endpoint().GID != gid || attr.QKey != QKey) {
		err = errs.Invalid("ConnParam.QP must be a UD queue pair on port %d of %s, activated with rdmacm.QKey", id.DevicePort(), id.device.Info().Name)
	}
	return err
}

// JoinMulticast attaches the queue pair to a group, such as 239.1.2.3, and returns the way to
// that (rdma_join_multicast). The identifier must be in the UDP port space; resolving
// the group's own address makes one. With no queue pair, it only returns the way.
func (id *ID) JoinMulticast(group netip.Addr) (to Destination, err error) {
	group = group.Unmap()
	err = id.change(func() error {
		var found ctl.CMDestination
		if err := id.call(ctl.OpCMGroup, ctl.CMAddress{ID: id.handle, Addr: ctl.PackAddr(netip.AddrPortFrom(group, 0))}, &found); err != nil {
			return err
		}
		if to = unpackDestination(&found); id.qp == nil {
			return nil
		}
		if err := id.qp.AttachMcast(to.AHAttr.GRH.DGID, to.AHAttr.DLID); err != nil {
			return err
		}
		if id.groups == nil {
			id.groups = map[netip.Addr]Destination{}
		}
		id.groups[group] = to
		return nil
	})
	return to, failed(err, "join group %v", group)
}

// LeaveMulticast detaches the queue pair from a group (rdma_leave_multicast).
func (id *ID) LeaveMulticast(group netip.Addr) error {
	group = group.Unmap()
	return failed(id.change(func() error {
		to, joined := id.groups[group]
		if !joined {
			return errs.Invalid("the identifier's queue pair has not joined it")
		}
		delete(id.groups, group)
		return id.qp.DetachMcast(to.AHAttr.GRH.DGID, to.AHAttr.DLID)
	}), "leave group %v", group)
}
