package verbs

import "github.com/softhca/softhca/ib"

// The value types of package [ib], which describes them.
type (
	GID         = ib.GID
	GUID        = ib.GUID
	LID         = ib.LID
	PKey        = ib.PKey
	QKey        = ib.QKey
	QPN         = ib.QPN
	PSN         = ib.PSN
	AHAttr      = ib.AHAttr
	GlobalRoute = ib.GlobalRoute
	LKey        = ib.LKey
	RKey        = ib.RKey
	MWType      = ib.MWType
	Access      = ib.Access
	SGE         = ib.SGE
	RemoteAddr  = ib.RemoteAddr
	Opcode      = ib.Opcode
	SendFlags   = ib.SendFlags
	WCOpcode    = ib.WCOpcode
	WCFlags     = ib.WCFlags
	Status      = ib.Status
	MTU         = ib.MTU
	PortState   = ib.PortState
	LinkLayer   = ib.LinkLayer
	PortAttr    = ib.PortAttr
	AtomicCap   = ib.AtomicCap
	DeviceInfo  = ib.DeviceInfo
	QPType      = ib.QPType
	QPState     = ib.QPState
	AttrMask    = ib.AttrMask
	AckTimeout  = ib.AckTimeout
	RNRTimer    = ib.RNRTimer
	QPCap       = ib.QPCap
	QPAttr      = ib.QPAttr
	EventType   = ib.EventType
)

// The constants of package [ib], which describes them.
const (
	QKeyOwn      = ib.QKeyOwn
	GRHSize      = ib.GRHSize
	MulticastQPN = ib.MulticastQPN

	MWType1 = ib.MWType1
	MWType2 = ib.MWType2

	AccessLocalWrite      = ib.AccessLocalWrite
	AccessRemoteWrite     = ib.AccessRemoteWrite
	AccessRemoteRead      = ib.AccessRemoteRead
	AccessRemoteAtomic    = ib.AccessRemoteAtomic
	AccessMWBind          = ib.AccessMWBind
	AccessZeroBased       = ib.AccessZeroBased
	AccessOnDemand        = ib.AccessOnDemand
	AccessRelaxedOrdering = ib.AccessRelaxedOrdering

	OpRDMAWrite        = ib.OpRDMAWrite
	OpRDMAWriteWithImm = ib.OpRDMAWriteWithImm
	OpSend             = ib.OpSend
	OpSendWithImm      = ib.OpSendWithImm
	OpRDMARead         = ib.OpRDMARead
	OpCompareSwap      = ib.OpCompareSwap
	OpFetchAdd         = ib.OpFetchAdd
	OpLocalInv         = ib.OpLocalInv
	OpBindMW           = ib.OpBindMW
	OpSendWithInv      = ib.OpSendWithInv

	SendFence     = ib.SendFence
	SendSignaled  = ib.SendSignaled
	SendSolicited = ib.SendSolicited

	WCSend            = ib.WCSend
	WCRDMAWrite       = ib.WCRDMAWrite
	WCRDMARead        = ib.WCRDMARead
	WCCompareSwap     = ib.WCCompareSwap
	WCFetchAdd        = ib.WCFetchAdd
	WCBindMW          = ib.WCBindMW
	WCLocalInv        = ib.WCLocalInv
	WCRecv            = ib.WCRecv
	WCRecvRDMAWithImm = ib.WCRecvRDMAWithImm

	WCGRH     = ib.WCGRH
	WCWithImm = ib.WCWithImm
	WCWithInv = ib.WCWithInv

	StatusSuccess        = ib.StatusSuccess
	StatusLocLenErr      = ib.StatusLocLenErr
	StatusLocQPOpErr     = ib.StatusLocQPOpErr
	StatusLocProtErr     = ib.StatusLocProtErr
	StatusWRFlushErr     = ib.StatusWRFlushErr
	StatusMWBindErr      = ib.StatusMWBindErr
	StatusBadRespErr     = ib.StatusBadRespErr
	StatusLocAccessErr   = ib.StatusLocAccessErr
	StatusRemInvReqErr   = ib.StatusRemInvReqErr
	StatusRemAccessErr   = ib.StatusRemAccessErr
	StatusRemOpErr       = ib.StatusRemOpErr
	StatusRetryExcErr    = ib.StatusRetryExcErr
	StatusRNRRetryExcErr = ib.StatusRNRRetryExcErr
	StatusFatalErr       = ib.StatusFatalErr

	MTU256  = ib.MTU256
	MTU512  = ib.MTU512
	MTU1024 = ib.MTU1024
	MTU2048 = ib.MTU2048
	MTU4096 = ib.MTU4096

	PortDown   = ib.PortDown
	PortInit   = ib.PortInit
	PortArmed  = ib.PortArmed
	PortActive = ib.PortActive

	LinkLayerInfiniBand = ib.LinkLayerInfiniBand
	LinkLayerEthernet   = ib.LinkLayerEthernet

	AtomicNone = ib.AtomicNone
	AtomicHCA  = ib.AtomicHCA

	RC = ib.RC
	UC = ib.UC
	UD = ib.UD

	StateReset = ib.StateReset
	StateInit  = ib.StateInit
	StateRTR   = ib.StateRTR
	StateRTS   = ib.StateRTS
	StateSQD   = ib.StateSQD
	StateSQE   = ib.StateSQE
	StateErr   = ib.StateErr

	AttrState            = ib.AttrState
	AttrCurState         = ib.AttrCurState
	AttrEnSQDAsyncNotify = ib.AttrEnSQDAsyncNotify
	AttrAccessFlags      = ib.AttrAccessFlags
	AttrPKeyIndex        = ib.AttrPKeyIndex
	AttrPort             = ib.AttrPort
	AttrQKey             = ib.AttrQKey
	AttrAV               = ib.AttrAV
	AttrPathMTU          = ib.AttrPathMTU
	AttrTimeout          = ib.AttrTimeout
	AttrRetryCount       = ib.AttrRetryCount
	AttrRNRRetry         = ib.AttrRNRRetry
	AttrRQPSN            = ib.AttrRQPSN
	AttrMaxRdAtomic      = ib.AttrMaxRdAtomic
	AttrAltPath          = ib.AttrAltPath
	AttrMinRNRTimer      = ib.AttrMinRNRTimer
	AttrSQPSN            = ib.AttrSQPSN
	AttrMaxDestRdAtomic  = ib.AttrMaxDestRdAtomic
	AttrPathMigState     = ib.AttrPathMigState
	AttrCap              = ib.AttrCap
	AttrDestQPN          = ib.AttrDestQPN

	RNRRetryForever = ib.RNRRetryForever

	EventCQErr            = ib.EventCQErr
	EventQPFatal          = ib.EventQPFatal
	EventQPReqErr         = ib.EventQPReqErr
	EventQPAccessErr      = ib.EventQPAccessErr
	EventCommEst          = ib.EventCommEst
	EventSQDrained        = ib.EventSQDrained
	EventDeviceFatal      = ib.EventDeviceFatal
	EventPortActive       = ib.EventPortActive
	EventPortErr          = ib.EventPortErr
	EventSRQLimitReached  = ib.EventSRQLimitReached
	EventQPLastWQEReached = ib.EventQPLastWQEReached
)
