package udp

import (
	"net/netip"
	"slices"

	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
)

const (
	// datagramsPerBatch is how many one system call takes. Each may be up to 64 KiB of packets.
	datagramsPerBatch = 8
	maxDatagram       = 1 << 16
	// batchesPerWorker lets a worker fill one while the owner works through the other.
	batchesPerWorker = 2
)

// Packet is one that has arrived intact. Its slices are valid until its Handler returns.
type Packet struct {
	wire.Header
	wire.Envelope
	Payload []byte
	Bytes   []byte // all of it, from the base transport header through the ICRC
}

// Handler takes packets, in the order of their arrival.
type Handler func([]Packet)

type batch struct {
	bag       sys.Mailbag
	datagrams [datagramsPerBatch]sys.Datagram
	icrc      wire.ICRC
	packets   []Packet
	free      chan *batch // of its worker
}

func newBatch() *batch {
	b, room := new(batch), make([]byte, datagramsPerBatch*maxDatagram)
	for i := range b.datagrams {
		b.datagrams[i].Data = room[i*maxDatagram : i*maxDatagram : (i+1)*maxDatagram]
	}
	return b
}

// fill receives what a socket holds for destination, and reports whether there was anything.
func (l *Link) fill(b *batch, socket sys.FD, destination netip.Addr) bool {
	b.packets = b.packets[:0]
	n := b.bag.Receive(socket, b.datagrams[:])
	for i := range n {
		d := &b.datagrams[i]
		e := wire.Envelope{Source: d.Peer.Addr(), Destination: destination, SourcePort: d.Peer.Port(), TOS: d.TOS, TTL: d.TTL}
		// The identification is a guess, which is right for a batch that a daemon sent whole.
		for data := d.Data; len(data) > 0 || e.ID == 0; e.ID++ {
			size := len(data)
			if d.Segment > 0 {
				size = min(size, d.Segment)
			}
			if cause, ok := l.admit(b, &e, data[:size]); !ok {
				l.drops[cause].Add(1)
			}
			data = data[size:]
		}
	}
	return n > 0
}

func (l *Link) admit(b *batch, e *wire.Envelope, packet []byte) (_ Cause, ok bool) {
	switch {
	case !l.Admits(e.Source):
		return NotAllowed, false
	case len(packet) < wire.MinPacket:
		return Runt, false
	}
	n := len(b.packets)
	b.packets = slices.Grow(b.packets, 1)
	p := &b.packets[:n+1][n]
	if p.Envelope, p.Bytes = *e, packet; !b.icrc.Verify(&p.Envelope, packet) {
		return BadICRC, false
	}
	var err error
	if p.Payload, err = p.Parse(packet[:len(packet)-wire.ICRCSize]); err != nil {
		return Malformed, false
	}
	b.packets = b.packets[:n+1]
	return 0, true
}

func (l *Link) startWorkers() {
	l.full = make(chan *batch, batchesPerWorker*l.Workers)
	for _, socket := range l.sockets {
		free := make(chan *batch, batchesPerWorker)
		for range batchesPerWorker {
			b := newBatch()
			b.free = free
			free <- b
		}
		l.working.Go(func() { l.work(socket, free) })
	}
}

func (l *Link) work(socket sys.FD, free chan *batch) {
	for {
		select {
		case <-l.stopping:
			return
		case b := <-free:
			if socket.Readable(true); l.fill(b, socket, l.Address) && len(b.packets) > 0 {
				l.full <- b
				l.Bell.Signal(1)
			} else {
				free <- b
			}
		}
	}
}

// Waiting reports whether a worker has packets for Receive.
func (l *Link) Waiting() bool { return len(l.full) > 0 }

// Receive hands over the next batch of packets, and reports whether there was one.
func (l *Link) Receive(handle Handler) bool {
	if l.Workers == 1 {
		return l.receiveFrom(l.sockets[0], l.Address, handle)
	}
	if !l.Waiting() {
		return false
	}
	b := <-l.full
	l.hand(b.packets, handle)
	b.free <- b
	return true
}

func (l *Link) receiveFrom(socket sys.FD, destination netip.Addr, handle Handler) bool {
	got := l.fill(l.own, socket, destination)
	if len(l.own.packets) > 0 {
		l.hand(l.own.packets, handle)
	}
	return got
}

// Attend serves a descriptor that the poller has reported, and reports whether it is the link's.
func (l *Link) Attend(fd sys.FD, handle Handler) bool {
	if slices.Contains(l.senders, fd) {
		l.collectBounces(fd)
		l.fill(l.own, fd, l.Address)
		returns := slices.DeleteFunc(l.own.packets, func(p Packet) bool { return p.Opcode != wire.OpcodeReturn })
		if l.drops[Malformed].Add(uint64(len(l.own.packets) - len(returns))); len(returns) > 0 {
			l.hand(returns, handle)
		}
		return true
	}
	if fd == l.sockets[0] {
		l.Receive(handle)
		return true
	}
	for address, g := range l.groups {
		if g.socket == fd {
			l.receiveFrom(fd, address, handle)
			return true
		}
	}
	return false
}
