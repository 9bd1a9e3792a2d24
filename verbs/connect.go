package verbs

import (
	"cmp"

	"github.com/softhca/softhca/internal/errs"
)

// ConnectConfig holds the attributes that Connect sets; [QPAttr] describes them.
// Zero means zero, so start from DefaultConnectConfig. UC uses only the first three.
type ConnectConfig struct {
	_               [0]func()
	AccessFlags     Access
	PathMTU         MTU   // 0 means the smaller of the two ports' MTUs
	SL              uint8 // the service level, which picks a virtual lane
	Timeout         AckTimeout
	RetryCount      int
	RNRRetry        int
	MinRNRTimer     RNRTimer
	MaxRdAtomic     int
	MaxDestRdAtomic int
}

// DefaultConnectConfig returns what Connect uses for nil. The peer may write, read
// and use atomics. A send waits for ever for a receive, and tries every 0.64 ms. A
// peer that does not answer fails a request after about half a second.
func DefaultConnectConfig() *ConnectConfig {
	return &ConnectConfig{
		AccessFlags: AccessRemoteWrite | AccessRemoteRead | AccessRemoteAtomic,
		Timeout:     14, RetryCount: 7, RNRRetry: RNRRetryForever, MinRNRTimer: 12,
		MaxRdAtomic: 16, MaxDestRdAtomic: 16,
	}
}

// Endpoint returns what the peer passes to its Connect. It is on port 1, unless
// Modify has chosen another.
func (qp *QP) Endpoint() Endpoint {
	e := qp.device.ports[qp.port.Load()-1]
	e.QPN, e.PSN = qp.num, qp.firstPSN
	return e
}

// AHAttr returns the path to e from a local port, with a global route if e has a GID.
func (e Endpoint) AHAttr(port int) AHAttr {
	return AHAttr{Port: port, DLID: e.LID, IsGlobal: e.GID != GID{}, GRH: GlobalRoute{DGID: e.GID, HopLimit: 64}}
}

// The masks of the moves to INIT, RTR and RTS.
var readyingMasks = map[QPType][3]AttrMask{
	UD: {AttrPKeyIndex | AttrPort | AttrQKey, 0, AttrSQPSN},
	UC: {AttrPKeyIndex | AttrPort | AttrAccessFlags, AttrAV | AttrPathMTU | AttrDestQPN | AttrRQPSN, AttrSQPSN},
	RC: {
		AttrPKeyIndex | AttrPort | AttrAccessFlags,
		AttrAV | AttrPathMTU | AttrDestQPN | AttrRQPSN | AttrMaxDestRdAtomic | AttrMinRNRTimer,
		AttrSQPSN | AttrTimeout | AttrRetryCount | AttrRNRRetry | AttrMaxRdAtomic,
	},
}

// Connect takes an RC or UC queue pair from RESET or INIT through to RTS, with the
// three calls to Modify that this needs. From INIT it keeps the port and the P_Key.
// The peer does the same with this end's Endpoint; until it has, requests to it are
// retried on RC, and lost on UC. If Connect fails, the queue pair is left in the last
// state that it reached.
func (qp *QP) Connect(peer Endpoint, cfg *ConnectConfig) error {
	const doing = "connect qp %v"
	switch {
	case qp.kind == UD:
		return qp.device.failed(errs.Invalid("a UD queue pair has no peer; call Activate"), doing, qp.num)
	case peer.QPN == 0 || peer.MTU.Bytes() == 0:
		return qp.device.failed(errs.Invalid("the peer's Endpoint is incomplete; pass what its QP.Endpoint returned"), doing, qp.num)
	case cfg == nil:
		cfg = DefaultConnectConfig()
	}
	av := peer.AHAttr(int(qp.port.Load()))
	av.SL = cfg.SL
	return qp.makeReady(doing, QPAttr{
		AccessFlags: cfg.AccessFlags, AV: av, DestQPN: peer.QPN, RQPSN: peer.PSN,
		PathMTU: cmp.Or(cfg.PathMTU, min(qp.Endpoint().MTU, peer.MTU)),
		Timeout: cfg.Timeout, RetryCount: cfg.RetryCount, RNRRetry: cfg.RNRRetry, MinRNRTimer: cfg.MinRNRTimer,
		MaxRdAtomic: cfg.MaxRdAtomic, MaxDestRdAtomic: cfg.MaxDestRdAtomic,
	})
}

// Activate is Connect for a UD queue pair, which then takes the datagrams that carry qkey.
func (qp *QP) Activate(qkey QKey) error {
	const doing = "activate qp %v"
	if qp.kind != UD {
		return qp.device.failed(errs.Invalid("it is %v, and needs a peer; call Connect", qp.kind), doing, qp.num)
	}
	return qp.makeReady(doing, QPAttr{QKey: qkey})
}

func (qp *QP) makeReady(doing string, attr QPAttr) error {
	state := StateReset
	_ = qp.withoutPosts(func() error {
		if qp.send.track != nil { // or else Modify says that it is closed
			state = qp.shared.State()
		}
		return nil
	})
	masks := readyingMasks[qp.kind]
	switch state {
	case StateReset:
	case StateInit:
		masks[0] &^= AttrPKeyIndex
	default:
		return qp.device.failed(errs.Invalid("it is in %v; move it to RESET to connect it again", state), doing, qp.num)
	}
	attr.Port, attr.SQPSN = int(qp.port.Load()), qp.firstPSN
	for step, mask := range masks {
		attr.State = StateInit + QPState(step)
		if err := qp.Modify(attr, AttrState|mask); err != nil {
			return err
		}
	}
	return nil
}
