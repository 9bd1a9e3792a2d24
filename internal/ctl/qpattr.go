package ctl

import "github.com/softhca/softhca/ib"

// AV is an ib.AHAttr.
type AV struct {
	DGID                       ib.GID
	Port, SGIDIndex            int64
	FlowLabel                  uint32
	DLID                       ib.LID
	SL, HopLimit, TrafficClass uint8
	IsGlobal                   bool
}

// PackAV returns a in the form that travels.
func PackAV(a ib.AHAttr) AV {
	return AV{
		DGID: a.GRH.DGID, Port: int64(a.Port), SGIDIndex: int64(a.GRH.SGIDIndex), FlowLabel: a.GRH.FlowLabel,
		DLID: a.DLID, SL: a.SL, HopLimit: a.GRH.HopLimit, TrafficClass: a.GRH.TrafficClass, IsGlobal: a.IsGlobal,
	}
}

// Unpack undoes PackAV.
func (a *AV) Unpack() ib.AHAttr {
	return ib.AHAttr{
		DLID: a.DLID, SL: a.SL, Port: int(a.Port), IsGlobal: a.IsGlobal,
		GRH: ib.GlobalRoute{
			DGID: a.DGID, SGIDIndex: int(a.SGIDIndex), FlowLabel: a.FlowLabel,
			HopLimit: a.HopLimit, TrafficClass: a.TrafficClass,
		},
	}
}

// QPAttr is an ib.QPAttr, but for the capacities, which the client knows.
type QPAttr struct {
	AV                           AV
	PKeyIndex, Port              int64
	RetryCount, RNRRetry         int64
	MaxRdAtomic, MaxDestRdAtomic int64
	AccessFlags                  ib.Access
	QKey                         ib.QKey
	DestQPN                      ib.QPN
	RQPSN, SQPSN                 ib.PSN
	State, CurState              ib.QPState
	PathMTU                      ib.MTU
	Timeout                      ib.AckTimeout
	MinRNRTimer                  ib.RNRTimer
	EnSQDAsyncNotify, SQDraining bool
}

// PackQPAttr returns a in the form that travels.
func PackQPAttr(a ib.QPAttr) QPAttr {
	return QPAttr{
		AV: PackAV(a.AV), PKeyIndex: int64(a.PKeyIndex), Port: int64(a.Port),
		RetryCount: int64(a.RetryCount), RNRRetry: int64(a.RNRRetry),
		MaxRdAtomic: int64(a.MaxRdAtomic), MaxDestRdAtomic: int64(a.MaxDestRdAtomic),
		AccessFlags: a.AccessFlags, DestQPN: a.DestQPN, RQPSN: a.RQPSN, SQPSN: a.SQPSN,
		State: a.State, CurState: a.CurState, PathMTU: a.PathMTU,
		Timeout: a.Timeout, MinRNRTimer: a.MinRNRTimer, SQDraining: a.SQDraining,
		QKey: a.QKey, EnSQDAsyncNotify: a.EnSQDAsyncNotify,
	}
}

// Unpack undoes PackQPAttr.
func (a *QPAttr) Unpack() ib.QPAttr {
	return ib.QPAttr{
		AV: a.AV.Unpack(), PKeyIndex: int(a.PKeyIndex), Port: int(a.Port),
		RetryCount: int(a.RetryCount), RNRRetry: int(a.RNRRetry),
		MaxRdAtomic: int(a.MaxRdAtomic), MaxDestRdAtomic: int(a.MaxDestRdAtomic),
		AccessFlags: a.AccessFlags, DestQPN: a.DestQPN, RQPSN: a.RQPSN, SQPSN: a.SQPSN,
		State: a.State, CurState: a.CurState, PathMTU: a.PathMTU,
		Timeout: a.Timeout, MinRNRTimer: a.MinRNRTimer, SQDraining: a.SQDraining,
		QKey: a.QKey, EnSQDAsyncNotify: a.EnSQDAsyncNotify,
	}
}
