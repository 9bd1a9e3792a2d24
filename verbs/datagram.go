package verbs

import (
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
)

// UDDest says where a send on a UD queue pair goes.
type UDDest struct {
	_    [0]func()
	AH   *AH // must stay open until the request has completed
	QPN  QPN
	QKey QKey // must equal that of the queue pair there, or the datagram is dropped
}

// AH is an address handle (struct ibv_ah): the path to a port, or to a multicast group.
type AH struct {
	handle
	id ctl.Handle
}

// CreateAH makes an address handle (ibv_create_ah). Like hardware, it does not check
// that anyone is there.
func (pd *PD) CreateAH(attr AHAttr) (*AH, error) {
	d := pd.device
	ah := &AH{handle: handle{device: d}}
	if err := d.call(ctl.OpCreateAH, ctl.CreateAH{PD: pd.id.Handle, AV: ctl.PackAV(attr)}, &ah.id); err != nil {
		return nil, d.failed(pd.ifClosed(err, errPDClosed), "create address handle")
	}
	return ah, nil
}

// CreateAHFromWC makes the address handle for a reply to a datagram that arrived on
// port (ibv_create_ah_from_wc). buf is the receive's buffer, or its first GRHSize bytes.
func (pd *PD) CreateAHFromWC(wc *WC, buf []byte, port int) (*AH, error) {
	attr, err := pd.device.replyPath(wc, buf, port)
	if err != nil {
		return nil, pd.device.failed(err, "create address handle from completion")
	}
	return pd.CreateAH(attr)
}

func (d *Device) replyPath(wc *WC, buf []byte, port int) (AHAttr, error) {
	if wc == nil || wc.Status != StatusSuccess || wc.SrcQPN == 0 {
		return AHAttr{}, errs.Invalid("it is not that of a datagram that was received")
	}
	request := ctl.ReplyPath{Port: int64(port), SLID: wc.SLID, SL: wc.SL, HasGRH: wc.Flags&WCGRH != 0}
	if len(buf) >= len(request.GRH) {
		copy(request.GRH[:], buf)
	}
	var av ctl.AV
	err := d.client.Call(ctl.OpReplyPath, request, &av)
	return av.Unpack(), err
}

// Close releases the handle (ibv_destroy_ah).
func (ah *AH) Close() error {
	if ah == nil {
		return nil
	}
	d := ah.device
	return d.failed(ah.close(func() error { return d.client.Call(ctl.OpDestroyAH, ah.id) }, func() {}), "close address handle")
}

// AttachMcast has a UD queue pair receive what is sent to a multicast group, its own
// datagrams included (ibv_attach_mcast). Attaching twice is the same as once.
func (qp *QP) AttachMcast(gid GID, lid LID) error {
	return qp.call("attach qp %v to a group", ctl.OpAttachMcast, ctl.Membership{QPN: qp.num, Group: ctl.Group{GID: gid, LID: lid}})
}

// DetachMcast undoes AttachMcast (ibv_detach_mcast).
func (qp *QP) DetachMcast(gid GID, lid LID) error {
	return qp.call("detach qp %v from a group", ctl.OpDetachMcast, ctl.Membership{QPN: qp.num, Group: ctl.Group{GID: gid, LID: lid}})
}
