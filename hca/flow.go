package hca

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/subnet"
)

// flow is a queue pair's packets in the subnet, while its path stays the same.
type flow struct {
	subnet.Flow
	sender *queuePair
	// answered says that the last packet was a response. Those take turns with requests.
	answered          bool
	request, response moment // when the latest of each began
}

// usesSubnet reports whether q's packets go through the subnet.
func (q *queuePair) usesSubnet() bool {
	return q.client.adapter.modelled && q.port != nil && q.port.linked
}

func (q *queuePair) ownFlow() *flow {
	if q.flow == nil {
		q.flow = &flow{sender: q}
		q.flow.Flow = subnet.Flow{Source: q.flow, Port: q.port.node, Level: q.level}
	}
	return q.flow
}

// abandonFlow leaves the packets in flight with a likeness of the queue pair that sent them.
func (q *queuePair) abandonFlow() {
	if q.flow != nil {
		q.flow.sender = &queuePair{
			client: q.client, kind: q.kind, num: q.num, path: q.path, unplugged: true, machine: qp.New(qp.Config{Type: q.kind}),
		}
		q.flow = nil
	}
}

// wake has q's port take its packets as the link has room. An acknowledgement is made at once:
// whoever polls the last receive may close the queue pair.
func (q *queuePair) wake() {
	a, f := q.client.adapter, q.ownFlow()
	if p := &a.packet; !q.machine.OwesData() && a.subnet.HasRoom(&f.Flow) && q.machine.NextResponse(p) {
		a.subnet.Send(&f.Flow, f.wrap(p))
	}
	a.subnet.Wake(&f.Flow)
}

// sendAll queues q's packets without waiting for the link, as far as there is room.
func (q *queuePair) sendAll() {
	s, f := q.client.adapter.subnet, q.ownFlow()
	for s.HasRoom(&f.Flow) {
		p := f.take()
		if p == nil {
			return
		}
		s.Send(&f.Flow, p)
	}
}

// NextPacket makes a flow a subnet.Source.
func (f *flow) NextPacket() *subnet.Packet {
	if f.sender.client.adapter.draining() {
		return nil
	}
	return f.take()
}

func (f *flow) take() *subnet.Packet {
	q := f.sender
	if q.unplugged || q.waitsForRoom() {
		return nil
	}
	a := q.client.adapter
	a.clock = a.subnet.Now()
	a.touch(q)
	for p := &a.packet; f.next(p); {
		if wrapped := f.wrap(p); wrapped != nil {
			return wrapped
		}
	}
	return nil
}

func (f *flow) next(p *qp.Packet) bool {
	m, now := f.sender.machine, f.sender.client.adapter.clock
	if f.answered && m.NextRequest(now, p) {
		f.answered = false
		return true
	}
	f.answered = !f.sender.delaysAnswer() && m.NextResponse(p)
	return f.answered || m.NextRequest(now, p)
}

// wrap returns nil if the payload cannot be read, which it tells the machine.
func (f *flow) wrap(packet *qp.Packet) *subnet.Packet {
	q := f.sender
	a := q.client.adapter
	p := a.newParcel(int(packet.Length))
	p.flow, p.packet = f, *packet
	if p.packet.Payload = nil; p.Size > 0 {
		p.span[0], p.packet.Payload = memreg.Bytes(p.data[:p.Size]), p.span[:]
		if packet.Why = memreg.Copy(p.packet.Payload, packet.Payload); packet.Why != nil {
			q.machine.SourceFailed(packet)
			a.recycle(p)
			return nil
		}
	}

	shape, began := packet.Opcode.Shape(), &f.request
	if shape.Kind.IsResponse() {
		began = &f.response
	}
	if shape.First || *began == (moment{}) {
		*began = q.beginning(shape.Kind)
	}
	remote := q.remote
	if av := packet.Address; q.kind == ib.UD {
		if f.Level, p.Unordered = av.SL, true; !q.port.isGroup(av) {
			remote = a.locate(q.port, av).remote
		}
	}
	// What is for a group, another machine or nobody leaves the subnet at its own port.
	if p.To, p.Level, p.began = f.Port, f.Level, *began; remote != nil {
		p.To = remote.node
	}
	a.depart(p)
	return &p.Packet
}
