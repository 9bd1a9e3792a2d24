package verbs

import "github.com/softhca/softhca/internal/errs"

// ConnectConfig holds the attributes that Connect sets; [QPAttr] describes them.
// Zero means zero, so start from DefaultConnectConfig.
type ConnectConfig struct {
	_               [0]func()
	AccessFlags     Access
	PathMTU         MTU // 0 means the smaller of the two ports' MTUs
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

// Connect takes the queue pair from RESET or INIT through to RTS, with the three
// calls to Modify that this needs. The peer does the same with this end's Endpoint;
// until it has, requests to it are retried. If Connect fails, the queue pair is left
// in the last state that it reached.
func (qp *QP) Connect(peer Endpoint, cfg *ConnectConfig) error {
	if cfg == nil {
		cfg = DefaultConnectConfig()
	}
	attr, err := qp.Query()
	switch {
	case err != nil:
		return err
	case attr.State > StateInit:
		return errs.Invalid("verbs: connect qp %v: it is in %v; move it to RESET to connect it again", qp.num, attr.State)
	case peer.QPN == 0 || peer.MTU.Bytes() == 0:
		return errs.Invalid("verbs: connect qp %v: the peer's Endpoint is incomplete; pass what its QP.Endpoint returned", qp.num)
	}
	own, port := qp.Endpoint(), int(qp.port.Load())
	attr = QPAttr{
		Port: port, PKeyIndex: attr.PKeyIndex, AccessFlags: cfg.AccessFlags,
		AV:      AHAttr{Port: port, DLID: peer.LID, IsGlobal: peer.GID != GID{}, GRH: GlobalRoute{DGID: peer.GID, HopLimit: 64}},
		PathMTU: cfg.PathMTU, DestQPN: peer.QPN, RQPSN: peer.PSN, SQPSN: own.PSN,
		Timeout: cfg.Timeout, RetryCount: cfg.RetryCount, RNRRetry: cfg.RNRRetry, MinRNRTimer: cfg.MinRNRTimer,
		MaxRdAtomic: cfg.MaxRdAtomic, MaxDestRdAtomic: cfg.MaxDestRdAtomic,
	}
	if attr.PathMTU == 0 {
		attr.PathMTU = min(own.MTU, peer.MTU)
	}
	for _, step := range [...]struct {
		state QPState
		mask  AttrMask
	}{
		{StateInit, AttrPKeyIndex | AttrPort | AttrAccessFlags},
		{StateRTR, AttrAV | AttrPathMTU | AttrDestQPN | AttrRQPSN | AttrMaxDestRdAtomic | AttrMinRNRTimer},
		{StateRTS, AttrSQPSN | AttrTimeout | AttrRetryCount | AttrRNRRetry | AttrMaxRdAtomic},
	} {
		attr.State = step.state
		if err := qp.Modify(attr, AttrState|step.mask); err != nil {
			return err
		}
	}
	return nil
}
