package steer

import (
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// noticeEvery is how often a daemon's packet for an unknown queue pair passes, so that it can be told why.
const noticeEvery = time.Millisecond

const (
	// In struct __sk_buff.
	lengthAt      = 0
	segmentSizeAt = 176
	// In the IP headers.
	ipv4SourceAt = 12
	ipv6SourceAt = 8
	// In the UDP header.
	sourcePortAt = 0
	udpSize      = 8
	// In the base transport header. The number is the low 24 bits of its word.
	opcodeAt  = 0
	destQPNAt = 4
)

// Registers that survive calls.
const (
	skb     = asm.R6 // where LoadAbs expects it
	size    = asm.R7 // of the UDP payload, and later the destination queue pair's slot
	packets = asm.R8
	counts  = asm.R9 // the worker's tally
)

// chooser returns the program of a group of sockets. It sees the UDP payload. Where that
// is too short for the load, the program ends with 0, so the first worker counts such runts.
//
// It cannot drop: to its sender that would look like a closed port.
func chooser(workers int) asm.Instructions {
	return asm.Instructions{
		asm.Mov.Reg(skb, asm.R1),
		asm.LoadAbs(destQPNAt, asm.Word),
		asm.And.Imm(asm.R0, int32(workers-1)),
		asm.Return(),
	}
}

// filter makes the program of one worker's socket. That sees the UDP header and what follows.
type filter struct {
	board   *ebpf.Map
	allowed *ebpf.Map // nil if all sources are
	address netip.Addr
}

// program checks in the order in which user space does, so that both name the same cause.
func (f *filter) program(worker int) asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.Mov.Reg(skb, asm.R1), f.point(counts, talliesAt+worker*tallySize)},
		countPackets(), f.checkSource(), checkSize(), f.checkQP(), verdicts())
}

func (f *filter) point(r asm.Register, offset int) asm.Instruction {
	return asm.LoadMapValue(r, f.board.FD(), uint32(offset))
}

// countPackets leaves in size that of the first packet, which in a batch is the longest.
func countPackets() asm.Instructions {
	return asm.Instructions{
		asm.LoadMem(size, skb, lengthAt, asm.Word),
		asm.Sub.Imm32(size, udpSize),
		asm.Mov.Imm(packets, 1),
		asm.LoadMem(asm.R1, skb, segmentSizeAt, asm.Word),
		asm.JEq.Imm(asm.R1, 0, "counted"),
		asm.JLE.Reg(size, asm.R1, "counted"),
		asm.Sub.Imm(size, 1),
		asm.Div.Reg(size, asm.R1),
		asm.Add.Reg(packets, size),
		asm.Mov.Reg(size, asm.R1),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("counted"),
	}
}

func (f *filter) checkSource() asm.Instructions {
	if f.allowed == nil {
		return nil
	}
	const key = -24 // on the stack: the length of a prefix, and then the address
	sourceAt, bits := int32(ipv6SourceAt), int32(f.address.BitLen())
	if f.address.Is4() {
		sourceAt = ipv4SourceAt
	}
	return asm.Instructions{
		// With CAP_BPF alone, a helper may not be given a part of the stack that was never written.
		asm.Mov.Imm(asm.R1, 0),
		asm.StoreMem(asm.RFP, key, asm.R1, asm.DWord),
		asm.StoreMem(asm.RFP, key+8, asm.R1, asm.DWord),
		asm.StoreMem(asm.RFP, key+16, asm.R1, asm.DWord),
		asm.StoreImm(asm.RFP, key, int64(bits), asm.Word),
		asm.Mov.Reg(asm.R1, skb),
		asm.Mov.Imm(asm.R2, sourceAt),
		asm.Mov.Reg(asm.R3, asm.RFP),
		asm.Add.Imm(asm.R3, key+4),
		asm.Mov.Imm(asm.R4, bits/8),
		asm.Mov.Imm(asm.R5, unix.BPF_HDR_START_NET),
		asm.FnSkbLoadBytesRelative.Call(),
		asm.JNE.Imm(asm.R0, 0, "pass"),
		asm.LoadMapPtr(asm.R1, f.allowed.FD()),
		asm.Mov.Reg(asm.R2, asm.RFP),
		asm.Add.Imm(asm.R2, key),
		asm.FnMapLookupElem.Call(),
		asm.JNE.Imm(asm.R0, 0, "allowed"),
		add(notAllowedAt, packets),
		asm.Ja.Label("drop"),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("allowed"),
	}
}

func checkSize() asm.Instructions {
	return asm.Instructions{
		asm.JLT.Imm(size, wire.MinPacket, "runt"),
		// A batch may hold packets for several queue pairs, and cannot be dropped in part.
		asm.JNE.Imm(packets, 1, "pass"),
		// A length that no packet has is another cause than an unknown queue pair.
		asm.JGT.Imm(size, wire.MaxPacket, "pass"),
		asm.JSet.Imm(size, 3, "pass"),
	}
}

func (f *filter) checkQP() asm.Instructions {
	const slot = size
	return asm.Instructions{
		asm.LoadAbs(udpSize+destQPNAt, asm.Word),
		asm.And.Imm(asm.R0, knownSlots-1),
		asm.Mov.Reg(slot, asm.R0),
		asm.LSh.Imm(asm.R0, 1),
		f.point(asm.R1, knownAt),
		asm.Add.Reg(asm.R1, asm.R0),
		asm.LoadMem(asm.R0, asm.R1, 0, asm.Half),
		asm.JNE.Imm(asm.R0, 0, "pass"),

		f.point(asm.R1, passUnknownAt),
		asm.LoadMem(asm.R0, asm.R1, 0, asm.DWord),
		asm.JNE.Imm(asm.R0, 0, "pass"),

		// These are for the port, whichever queue pair they name.
		asm.LoadAbs(udpSize+opcodeAt, asm.Byte),
		asm.JGE.Imm(asm.R0, int32(wire.OpcodeWhyDropped), "pass"),
		asm.JEq.Imm(asm.R0, int32(wire.OpcodeCongestion), "pass"),

		asm.LoadAbs(sourcePortAt, asm.Half),
		asm.Sub.Imm(asm.R0, udp.FirstSourcePort),
		asm.JGE.Imm(asm.R0, udp.SourcePorts, "unknown"),
		asm.FnKtimeGetNs.Call(),
		asm.And.Imm(slot, noticeSlots-1),
		asm.LSh.Imm(slot, 3),
		f.point(asm.R1, noticedAt),
		asm.Add.Reg(asm.R1, slot),
		asm.LoadMem(asm.R2, asm.R1, 0, asm.DWord),
		asm.Add.Imm(asm.R2, int32(noticeEvery)),
		asm.JLT.Reg(asm.R0, asm.R2, "unknown"),
		asm.StoreMem(asm.R1, 0, asm.R0, asm.DWord),
		asm.Ja.Label("pass"),
	}
}

// verdicts end the program, with the number of bytes to keep.
func verdicts() asm.Instructions {
	return asm.Instructions{
		add(unknownQPsAt, packets).WithSymbol("unknown"),
		asm.Ja.Label("drop"),
		add(runtsAt, packets).WithSymbol("runt"),
		asm.Mov.Imm(asm.R1, 1).WithSymbol("drop"),
		add(discardsAt, asm.R1),
		asm.Mov.Imm(asm.R0, 0),
		asm.Return(),

		add(steeredAt, packets).WithSymbol("pass"),
		asm.LoadMem(asm.R0, skb, lengthAt, asm.Word),
		asm.Return(),
	}
}

func add(counter int16, n asm.Register) asm.Instruction {
	return asm.AddAtomic.Mem(counts, n, asm.DWord, counter)
}
