package verbs

import "github.com/softhca/softhca/ib"

// The value types of package [ib], which describes them.
type (
	GID         = ib.GID
	GUID        = ib.GUID
	LID         = ib.LID
	PKey        = ib.PKey
	QPN         = ib.QPN
	PSN         = ib.PSN
	AHAttr      = ib.AHAttr
	GlobalRoute = ib.GlobalRoute
	LKey        = ib.LKey
	RKey        = ib.RKey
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
)

// The constants of package [ib], which describes them.
const (
	AccessLocalWrite      = ib.AccessLocalWrite
	AccessRemoteWrite     = ib.AccessRemoteWrite
	AccessRemoteRead      = ib.AccessRemoteRead
	AccessRemoteAtomic    = ib.AccessRemoteAtomic
	AccessRelaxedOrdering = ib.AccessRelaxedOrdering

	OpRDMAWrite        = ib.OpRDMAWrite
	OpRDMAWriteWithImm = ib.OpRDMAWriteWithImm
	OpSend             = ib.OpSend
	OpSendWithImm      = ib.OpSendWithImm
	OpRDMARead         = ib.OpRDMARead
	OpCompareSwap      = ib.OpCompareSwap
	OpFetchAdd         = ib.OpFetchAdd

	SendFence     = ib.SendFence
	SendSignaled  = ib.SendSignaled
	SendSolicited = ib.SendSolicited

	WCSend            = ib.WCSend
	WCRDMAWrite       = ib.WCRDMAWrite
	WCRDMARead        = ib.WCRDMARead
	WCCompareSwap     = ib.WCCompareSwap
	WCFetchAdd        = ib.WCFetchAdd
	WCRecv            = ib.WCRecv
	WCRecvRDMAWithImm = ib.WCRecvRDMAWithImm

	WCWithImm = ib.WCWithImm

	StatusSuccess        = ib.StatusSuccess
	StatusLocLenErr      = ib.StatusLocLenErr
	StatusLocQPOpErr     = ib.StatusLocQPOpErr
	StatusLocProtErr     = ib.StatusLocProtErr
	StatusWRFlushErr     = ib.StatusWRFlushErr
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
)
