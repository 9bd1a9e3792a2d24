//go:build linux

package qp_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/wire"
)

const (
	// origin is the first PSN, so that every test of more than two packets wraps.
	origin  ib.PSN = 1<<24 - 2
	timeout        = 4096 * time.Nanosecond << 14
)

var errSilence = errors.New("the network is silent")

type options struct {
	kind   ib.QPType // RC by default
	burst  uint64
	memory qp.Memory // in place of real memory; payloads then carry no bytes
	attr   func(a, b *ib.QPAttr)
	size   int // of each region; memSize by default
	// network turns congestion control on, cuts runs into packets, and joins those as they arrive.
	network bool
}

// frame is a packet on the link, with its own copy of the payload.
type frame struct {
	qp.Packet
	from  *end
	at    time.Duration
	bytes []byte // as on a wire, if it has crossed as one packet
}

var kindWords = map[wire.Kind]string{
	wire.Send: "send", wire.Write: "write", wire.ReadRequest: "read", wire.CompareSwap: "swap", wire.FetchAdd: "add",
	wire.ReadResponse: "data", wire.Ack: "ack", wire.AtomicAck: "old",
}

// String gives the kind, the place in a longer message, and the distance from origin: "write.M:1".
func (f *frame) String() string {
	shape := f.Opcode.Shape()
	word := kindWords[shape.Kind]
	switch {
	case shape.Kind == wire.Ack && f.Syndrome.IsRNR():
		word = "rnr"
	case shape.Kind == wire.Ack && !f.Syndrome.IsAck():
		word = fmt.Sprintf("nak%x", uint8(f.Syndrome))
	case shape.First && shape.Last:
	case shape.First:
		word += ".F"
	case shape.Last:
		word += ".L"
	default:
		word += ".M"
	}
	return fmt.Sprintf("%s:%d", word, uint32((f.PSN - origin).Add(0)))
}

// pair is two connected machines, a link that takes no time, and a clock.
type pair struct {
	options
	t      testing.TB
	a, b   *end
	now    time.Duration
	flight []*frame
	log    []*frame // all that was sent, lost or not
	joined int      // frames that have arrived as part of another's run
	// fault returns what arrives in place of a frame.
	fault func(*frame) []*frame
}

func defaultAttr(peer ib.QPN) ib.QPAttr {
	return ib.QPAttr{
		State: ib.StateRTS, AccessFlags: allRights, Port: 1, PathMTU: ib.MTU256, DestQPN: peer, RQPSN: origin, SQPSN: origin,
		Timeout: 14, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 1, MaxRdAtomic: 4, MaxDestRdAtomic: 4,
	}
}

func newPair(t testing.TB, o options) *pair {
	p := &pair{options: o, t: t, a: newEnd(t, 0x11, o), b: newEnd(t, 0x12, o)}
	a, b := defaultAttr(0x12), defaultAttr(0x11)
	if o.attr != nil {
		o.attr(&a, &b)
	}
	p.a.bringUp(a)
	p.b.bringUp(b)
	p.a.SetNetwork(o.network, errSilence)
	p.b.SetNetwork(o.network, errSilence)
	return p
}

// eachBurst runs a test packet by packet, in short runs, and in whole messages.
func eachBurst(t *testing.T, name string, attr func(a, b *ib.QPAttr), test func(*testing.T, *pair)) {
	for _, burst := range []uint64{0, 3*mtu + 1, 1 << 20} {
		t.Run(fmt.Sprintf("%s/burst=%d", name, burst), func(t *testing.T) { test(t, newPair(t, options{burst: burst, attr: attr})) })
	}
}

// post queues a request from a to b.
func (p *pair) post(op ib.Opcode, offset, n int) *ring.Request { return p.a.post(p.b, op, offset, n) }

func (p *pair) peer(e *end) *end {
	if e == p.a {
		return p.b
	}
	return p.a
}

// lose drops one frame for each name.
func (p *pair) lose(names ...string) {
	p.fault = func(f *frame) []*frame {
		if i := slices.Index(names, f.String()); i >= 0 {
			names = slices.Delete(names, i, i+1)
			return nil
		}
		return []*frame{f}
	}
}

func (p *pair) transmit(from *end, packet *qp.Packet) {
	if p.memory != nil {
		p.launch(&frame{Packet: *packet, from: from, at: p.now})
		return
	}
	payload := make([]byte, packet.Length)
	must(p.t, memreg.Copy([]memreg.Span{memreg.Bytes(payload)}[:min(packet.Length, 1)], packet.Payload))
	if p.burst == 0 {
		want(p.t, "packets in a run without bursts", packet.Count, 1)
	} else if !p.network {
		f := &frame{Packet: *packet, from: from, at: p.now}
		f.Payload = []memreg.Span{memreg.Bytes(payload)}
		p.launch(f)
		return
	}
	size := from.Attr().PathMTU.Bytes()
	for i := range packet.Count {
		f, part := &frame{Packet: *packet, from: from, at: p.now}, payload[:min(size, len(payload))]
		packet.Cut(&f.Header, i, packet.Count)
		f.bytes, payload = f.Append(make([]byte, 0, f.Opcode.Size(len(part))), part), payload[len(part):]
		part, err := f.Parse(f.bytes)
		if err != nil {
			p.t.Fatal(err)
		}
		f.Count, f.Length, f.Payload, f.Why = 1, uint64(len(part)), []memreg.Span{memreg.Bytes(part)}, nil
		p.launch(f)
	}
}

func (p *pair) launch(f *frame) {
	if p.log = append(p.log, f); len(p.log) > 1<<18 {
		p.t.Fatalf("the machines never stop sending: %v", p.log[len(p.log)-20:])
	}
	if p.fault == nil {
		p.flight = append(p.flight, f)
	} else {
		p.flight = append(p.flight, p.fault(f)...)
	}
}

// emit puts all that the machines have to send on the link.
func (p *pair) emit() {
	var packet qp.Packet
	for _, e := range []*end{p.a, p.b} {
		for e.NextResponse(&packet) || e.NextRequest(p.now, &packet) {
			p.transmit(e, &packet)
		}
	}
}

func (p *pair) deliver(f *frame) qp.Verdict {
	packet := f.Packet
	return p.peer(f.from).HandlePacket(p.now, &packet)
}

// deliverBatch delivers frames that arrive together. On a network it joins them as a daemon does.
func (p *pair) deliverBatch(frames []*frame) {
	for len(frames) > 0 {
		to, run, size := p.peer(frames[0].from), frames[0].Packet, uint64(0)
		if p.network {
			size = uint64(to.JoinSize(&run.Header))
		}
		n := 1
		for ; n < len(frames) && size > 0 && frames[n-1].Length == size; n++ {
			next := frames[n]
			if next.Length == 0 || next.Length > size || !run.Join(run.Count, &next.Header) {
				break
			}
			run.Count, run.Length, run.Payload = run.Count+1, run.Length+next.Length, append(run.Payload, next.Payload...)
			p.joined++
		}
		to.HandlePacket(p.now, &run)
		frames = frames[n:]
	}
}

// deliverAll empties the link before either machine may answer.
func (p *pair) deliverAll() {
	p.deliverBatch(p.flight)
	p.flight = nil
}

// run carries packets until there are none, while time stands still.
func (p *pair) run() {
	for p.emit(); len(p.flight) > 0; p.emit() {
		p.deliverAll()
	}
}

// expire goes to the next deadline, if there is one.
func (p *pair) expire() bool {
	deadlines := slices.DeleteFunc([]time.Duration{p.a.Deadline(), p.b.Deadline()}, func(d time.Duration) bool { return d == 0 })
	if len(deadlines) == 0 {
		return false
	}
	p.now = max(p.now, slices.Min(deadlines))
	p.a.HandleTimeout(p.now)
	p.b.HandleTimeout(p.now)
	return true
}

// settle lets time pass until nothing more can happen.
func (p *pair) settle() {
	for p.run(); p.expire(); {
		p.run()
	}
}

// inject hands a machine one packet that no machine made.
func (p *pair) inject(to *end, h wire.Header, length int) qp.Verdict {
	payload := []memreg.Span{memreg.Bytes(slices.Repeat([]byte{0xee}, length))}
	return to.HandlePacket(p.now, &qp.Packet{Header: h, Count: 1, Length: uint64(length), Payload: payload})
}

func (p *pair) framesFrom(e *end) []*frame {
	return slices.DeleteFunc(slices.Clone(p.log), func(f *frame) bool { return f.from != e })
}

// wantTrace checks all that each end has sent.
func (p *pair) wantTrace(fromA, fromB string) {
	p.t.Helper()
	want(p.t, "sent by a", strings.Trim(fmt.Sprint(p.framesFrom(p.a)), "[]"), fromA)
	want(p.t, "sent by b", strings.Trim(fmt.Sprint(p.framesFrom(p.b)), "[]"), fromB)
}
