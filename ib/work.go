package ib

// Opcode is the operation of a send work request. It is one more than its
// enum ibv_wr_opcode, so that a forgotten opcode is an error.
type Opcode uint8

// The operations of a send queue.
const (
	OpRDMAWrite Opcode = iota + 1
	OpRDMAWriteWithImm
	OpSend
	OpSendWithImm
	OpRDMARead
	OpCompareSwap
	OpFetchAdd
	OpLocalInv
	OpBindMW
	OpSendWithInv
)

var opcodeNames = map[Opcode]string{
	OpRDMAWrite:        "write",
	OpRDMAWriteWithImm: "write with immediate",
	OpSend:             "send",
	OpSendWithImm:      "send with immediate",
	OpRDMARead:         "read",
	OpCompareSwap:      "compare-swap",
	OpFetchAdd:         "fetch-add",
	OpLocalInv:         "local invalidate",
	OpBindMW:           "bind",
	OpSendWithInv:      "send with invalidate",
}

func (o Opcode) String() string { return enumName(opcodeNames, "Opcode", o) }

// SendFlags are the options of a send work request (enum ibv_send_flags).
type SendFlags uint32

const (
	// SendFence holds the request until earlier reads and atomics have completed.
	SendFence SendFlags = 1 << 0
	// SendSignaled asks for a completion. A request that fails always gets one.
	SendSignaled SendFlags = 1 << 1
	// SendSolicited wakes a receiver that waits for solicited completions only.
	SendSolicited SendFlags = 1 << 2
)

var sendFlagNames = map[SendFlags]string{
	SendFence: "SendFence", SendSignaled: "SendSignaled", SendSolicited: "SendSolicited",
}

func (f SendFlags) String() string { return flagNames(sendFlagNames, f) }

// WCOpcode is the operation that a completion reports (enum ibv_wc_opcode).
type WCOpcode uint8

// The operations in completions.
const (
	WCSend            WCOpcode = 0
	WCRDMAWrite       WCOpcode = 1
	WCRDMARead        WCOpcode = 2
	WCCompareSwap     WCOpcode = 3
	WCFetchAdd        WCOpcode = 4
	WCBindMW          WCOpcode = 5
	WCLocalInv        WCOpcode = 6
	WCRecv            WCOpcode = 128
	WCRecvRDMAWithImm WCOpcode = 129
)

var wcOpcodeNames = map[WCOpcode]string{
	WCSend:            "SEND",
	WCRDMAWrite:       "RDMA_WRITE",
	WCRDMARead:        "RDMA_READ",
	WCCompareSwap:     "COMP_SWAP",
	WCFetchAdd:        "FETCH_ADD",
	WCBindMW:          "BIND_MW",
	WCLocalInv:        "LOCAL_INV",
	WCRecv:            "RECV",
	WCRecvRDMAWithImm: "RECV_RDMA_WITH_IMM",
}

func (o WCOpcode) String() string { return enumName(wcOpcodeNames, "WCOpcode", o) }

// WCFlags say which optional fields of a completion are valid (enum ibv_wc_flags).
type WCFlags uint32

const (
	// WCGRH marks a datagram whose buffer starts with a global route header.
	WCGRH WCFlags = 1 << 0
	// WCWithImm marks a receive that carries immediate data.
	WCWithImm WCFlags = 1 << 1
	// WCWithInv marks a receive whose message invalidated a key.
	WCWithInv WCFlags = 1 << 3
)

var wcFlagNames = map[WCFlags]string{WCGRH: "WCGRH", WCWithImm: "WCWithImm", WCWithInv: "WCWithInv"}

func (f WCFlags) String() string { return flagNames(wcFlagNames, f) }
