package ring

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
	"unsafe"

	"github.com/softhca/softhca/ib"
)

func TestDoorbell(t *testing.T) {
	d := newArena(KeyTableOffset).Doorbell()
	want(t, "rung at the start", d.Rung(), false)
	slots := []uint32{0, 63, 64, 255, 256, MaxQPs - 1}
	for _, slot := range slices.Backward(slices.Concat(slots, slots)) {
		want(t, "wake a daemon that is awake", d.Ring(slot), false)
	}
	want(t, "rung", d.Rung(), true)
	want(t, "collected", d.Collect(nil), slots)
	want(t, "rung after collecting", d.Rung(), false)
	want(t, "collected again", d.Collect(nil), "[]")

	d.SetAsleep(true)
	want(t, "only the first ring wakes", []bool{d.Ring(1), d.Ring(2)}, "[true false]")
	d.SetAsleep(true)
	d.SetAsleep(false)
	want(t, "wake a daemon that woke by itself", d.Ring(1), false)
}

func TestWorkQueuesCarryEveryField(t *testing.T) {
	l := QPLayout{Offset: line, SendDepth: 3, RecvDepth: 3, SendSGE: 2, RecvSGE: 2, Inline: 70}
	q := newArena(l.Offset + l.Size()).QP(l)
	list := []ib.SGE{{Addr: 1, Length: 2, LKey: 3}, {Addr: 4, Length: 5, LKey: 6}}
	var send Request
	var recv Receive
	for i := range uint64(12) {
		position := 1<<32 - 10 + i // a receive's stamp has 32 bits
		in := Request{
			WRID: ^i, Position: position, Remote: ib.RemoteAddr{Addr: 7, RKey: 8}, Operand: 9, Compare: 10, Imm: 11,
			Flags: ib.SendFence, Opcode: ib.OpSend, SGList: list[:i%3],
		}
		if i%3 == 0 {
			in.Inline = bytes.Repeat([]byte{byte(i)}, int(l.Inline))
		}
		want(t, "there before Put", q.Send.Get(position, &send) || q.Recv.Get(position, &recv), false)
		q.Send.Put(&in)
		q.Recv.Put(position, i, in.SGList)
		want(t, "there after Put", q.Send.Get(position, &send) && q.Recv.Get(position, &recv), true)
		want(t, "request", send, in)
		want(t, "receive", recv, Receive{WRID: i, Position: position, SGList: in.SGList})
	}
}

// FuzzGet reads queues that a client has filled with garbage. The memory around
// them holds a byte that the garbage lacks, so a read that strays shows.
func FuzzGet(f *testing.F) {
	f.Add([]byte{0xff}, uint64(3), uint8(4), uint8(2), uint16(64))
	f.Add([]byte{0xff, 0, 0, 1, 0}, uint64(1<<64-1), uint8(0), uint8(0), uint16(0))
	f.Add([]byte{0, 0, 0xff, 0xff}, uint64(7), uint8(7), uint8(5), uint16(1))
	f.Fuzz(func(t *testing.T, garbage []byte, position uint64, depth, sges uint8, inline uint16) {
		const outside, margin = 0xa5, 1 << 12
		n := uint32(sges % 33)
		l := QPLayout{Offset: margin, SendDepth: uint32(depth % 16), RecvDepth: uint32(depth % 16), SendSGE: n, RecvSGE: n, Inline: uint32(inline % 1025)}
		arena := Arena(bytes.Repeat([]byte{outside}, int(l.Size()+2*margin)))
		garbage = append(bytes.ReplaceAll(garbage, []byte{outside}, nil), 0xff)
		for i := range int(l.Size()) {
			arena[margin+i] = garbage[i%len(garbage)]
		}
		q := arena.QP(l)
		(*sendSlot)(q.Send.at(position)).stamp = position + 1
		(*recvSlot)(q.Recv.at(position)).stamp = uint32(position + 1)

		var send Request
		var recv Receive
		if !q.Send.Get(position, &send) || !q.Recv.Get(position, &recv) {
			t.Fatal("a published slot is not there")
		}
		if len(send.SGList) > int(n) || len(recv.SGList) > int(n) || len(send.Inline) > int(l.Inline) || len(send.Inline)*len(send.SGList) > 0 {
			t.Errorf("%+v and %+v do not fit %+v", send, recv, l)
		}
		read, err := binary.Append(send.Inline, binary.NativeEndian, slices.Concat(send.SGList, recv.SGList))
		if err != nil || bytes.IndexByte(read, outside) >= 0 {
			t.Errorf("read %x from beyond the queues (%v)", read, err)
		}
	})
}

// Two slots in one cache line would make a producer and the reader contend.
func TestSlotsFillCacheLines(t *testing.T) {
	want(t, "sizes", []uintptr{unsafe.Sizeof(cqSlot{}), unsafe.Sizeof(sendSlot{}), unsafe.Sizeof(QPShared{}) % line}, "[64 64 0]")
}

// newArena is aligned, which bytes on the stack need not be.
func newArena(size uint64) Arena {
	return unsafe.Slice((*byte)(unsafe.Pointer(&make([]uint64, size/8+1)[0])), size)
}
