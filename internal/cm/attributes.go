package cm

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/wire"
)

// The attributes that take a connection's queue pair to RTR, and on to RTS.
const (
	ToRTR = ib.AttrState | ib.AttrAccessFlags | ib.AttrAV | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRQPSN | ib.AttrMaxDestRdAtomic | ib.AttrMinRNRTimer
	ToRTS = ib.AttrState | ib.AttrSQPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxRdAtomic
)

// attr returns the attributes of id's queue pair, given what its peer has announced.
func (id *ID) attr(peers *wire.CM, responderResources, initiatorDepth uint8) ib.QPAttr {
	attr := ib.QPAttr{
		AV: id.Path.AV(), PathMTU: id.request.MTU, DestQPN: peers.QPN, RQPSN: id.psn, SQPSN: peers.PSN,
		Timeout: id.request.Timeout, RetryCount: int(id.request.RetryCount), RNRRetry: int(peers.RNRRetryCount),
		MaxDestRdAtomic: int(responderResources), MaxRdAtomic: int(initiatorDepth), AccessFlags: ib.AccessRemoteWrite,
	}
	if attr.AV.GRH.TrafficClass = id.request.TrafficClass; responderResources > 0 {
		attr.AccessFlags |= ib.AccessRemoteRead | ib.AccessRemoteAtomic
	}
	if id.AckTimeout != 0 {
		attr.Timeout = id.AckTimeout
	}
	return attr
}

// asWanted is attr with the depths that the peer has asked for.
func (id *ID) asWanted(peers *wire.CM) ib.QPAttr {
	return id.attr(peers, min(peers.InitiatorDepth, qp.MaxRdAtomic), min(peers.ResponderResources, qp.MaxRdAtomic))
}

// QPAttr returns what takes a queue pair to a state, for a user who moves it (rdma_init_qp_attr).
func (id *ID) QPAttr(state ib.QPState) (ib.QPAttr, ib.AttrMask, error) {
	attr, masks := id.agreed, [...]ib.AttrMask{ib.AttrState | ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccessFlags, ToRTR, ToRTS}
	switch {
	case state < ib.StateInit || state > ib.StateRTS:
		return attr, 0, errs.Invalid("the state is %v; it must be INIT, RTR or RTS", state)
	case id.Path.Port == nil:
		return attr, 0, id.wrongState("on a device, by its address")
	case id.isLookup():
		attr = ib.QPAttr{QKey: ctl.DatagramQKey}
		masks = [...]ib.AttrMask{ib.AttrState | ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey, ib.AttrState, ib.AttrState | ib.AttrSQPSN}
	case id.state == asked:
		attr = id.asWanted(&id.request)
	case state != ib.StateInit && attr.PathMTU == 0:
		return attr, 0, id.wrongState("a request, or have had its peer's answer")
	}
	attr.State, attr.Port = state, id.Path.Port.Num
	return attr, masks[state-ib.StateInit], nil
}

// ready takes the queue pair to RTS, unless its user will.
func (id *ID) ready() error {
	if id.Manual {
		return nil
	}
	return id.user.Ready(id.agreed)
}
