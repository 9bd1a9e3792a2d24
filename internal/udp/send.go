package udp

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
)

const (
	// flushAt fits a core's own cache, and outboxSize leaves room for a run beyond it.
	flushAt    = 240 << 10
	outboxSize = 2 * flushAt
	// The kernel's limits on one batch.
	maxSegments  = 64
	maxBatchSize = 1<<16 - 1 - 48
	// patience bounds how long one destination that takes nothing can hold up the others.
	patience = 50 * time.Millisecond
)

// Hops is the TTL that Linux sends by default.
const Hops = 64

// Route says where packets go.
type Route struct {
	Peer netip.Addr
	TOS  uint8
	TTL  uint8 // 0 for the system's default
}

// RouteFor returns the route of the packets that an address vector sends to peer.
func RouteFor(peer netip.Addr, grh *ib.GlobalRoute) Route {
	return Route{Peer: peer, TOS: grh.TrafficClass, TTL: grh.HopLimit}
}

// Tap sees each packet that is queued.
type Tap func(e *wire.Envelope, packet []byte)

// parcel is one datagram, or a batch of one queue pair's packets that the kernel cuts up.
type parcel struct {
	destQPN uint32
	count   int
	sealed  bool // its last packet is short, and nothing may follow that
}

type sender struct {
	senders   []sys.FD
	cutter    Cutter
	icrc      wire.ICRC
	envelope  wire.Envelope
	bag       sys.Mailbag
	outbox    []byte
	datagrams []sys.Datagram
	parcels   []parcel      // one for each of datagrams
	stuck     time.Duration // since when the kernel has had no room, or 0
	unbatched bool          // the kernel refuses batches
	troubles  []Trouble
}

// Stuck reports whether the kernel had no room at the last Flush, which must then be repeated.
func (l *Link) Stuck() bool { return l.stuck != 0 }

// Send queues a run of up to 64 KiB until the next Flush. It fails only if the payload cannot be read. tap may be nil.
func (l *Link) Send(now time.Duration, to Route, r *Run, tap Tap) error {
	if l.outbox == nil {
		l.outbox = make([]byte, 0, outboxSize)
	}
	if len(l.outbox)+r.Size() > cap(l.outbox) {
		l.drops[SendFailed].Add(r.Count)
		return nil
	}
	var packets [][]byte
	var err error
	if l.outbox, packets, err = l.cutter.Cut(l.outbox, r); err != nil {
		return err
	}
	destQPN := uint32(r.Header.DestQPN)
	e := l.address(to, destQPN)
	for _, packet := range packets {
		e.ID = l.pack(to, destQPN, packet)
		if l.icrc.Seal(e, packet); tap != nil {
			tap(e, packet)
		}
	}
	if len(l.outbox) >= flushAt {
		l.Flush(now)
	}
	return nil
}

func (l *Link) address(to Route, destQPN uint32) *wire.Envelope {
	l.envelope = wire.Envelope{
		Source: l.Address, Destination: to.Peer, SourcePort: FirstSourcePort + uint16(destQPN%SourcePorts), TOS: to.TOS, TTL: cmp.Or(to.TTL, Hops),
	}
	return &l.envelope
}

// pack adds a packet, which follows the last in the outbox, and returns its place in its batch.
func (l *Link) pack(to Route, destQPN uint32, packet []byte) uint16 {
	if last := len(l.parcels) - 1; last >= 0 && !l.unbatched {
		p, d := &l.parcels[last], &l.datagrams[last]
		segment := len(d.Data) / p.count
		if !p.sealed && p.destQPN == destQPN && d.Peer.Addr() == to.Peer && d.TOS == to.TOS && d.TTL == to.TTL &&
			len(packet) <= segment && p.count < maxSegments && len(d.Data)+len(packet) <= maxBatchSize {
			d.Data, d.Segment = d.Data[:len(d.Data)+len(packet)], segment
			p.count, p.sealed = p.count+1, len(packet) < segment
			return uint16(p.count - 1)
		}
	}
	l.parcels = append(l.parcels, parcel{destQPN: destQPN, count: 1})
	l.datagrams = append(l.datagrams, sys.Datagram{Data: packet, Peer: netip.AddrPortFrom(to.Peer, wire.UDPPort), TOS: to.TOS, TTL: to.TTL})
	return 0
}

// Flush gives the kernel all that is queued, or as much as it has room for.
func (l *Link) Flush(now time.Duration) {
	for done, excuses := 0, 0; done < len(l.parcels); {
		socket, n := l.parcels[done].destQPN%SourcePorts, 1
		for done+n < len(l.parcels) && n < sys.MailbagSize && l.parcels[done+n].destQPN%SourcePorts == socket {
			n++
		}
		sent, err := l.bag.Send(l.senders[socket], l.Index, l.datagrams[done:done+n])
		switch {
		case err == nil:
			done, excuses, l.stuck = done+sent, 0, 0
		case isFull(err) && now != 0 && (l.stuck == 0 || now-l.stuck < patience):
			if l.stuck == 0 {
				l.stuck = now
			}
			l.parcels, l.datagrams = slices.Delete(l.parcels, 0, done), slices.Delete(l.datagrams, 0, done)
			return
		case excuses < 2 && !errors.Is(err, syscall.EPERM) && l.collectBounces(l.senders[socket]):
			excuses++ // a socket reports an earlier datagram's bounce in place of sending
		case l.parcels[done].count > 1 && (errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EMSGSIZE)):
			l.sendApart(done, errors.Is(err, syscall.EMSGSIZE))
			done++
		default:
			l.failed(&l.datagrams[done], l.parcels[done].count, err)
			done++
		}
	}
	l.outbox, l.parcels, l.datagrams, l.stuck = l.outbox[:0], l.parcels[:0], l.datagrams[:0], 0
}

// isFull reports whether a datagram found no room in its socket, or in its interface's queue.
func isFull(err error) bool { return errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOBUFS) }

// sendApart sends the packets of a batch that the kernel has refused, as it does on a
// device that computes no checksums. If it takes those, no more batches are made.
func (l *Link) sendApart(i int, tooLong bool) {
	whole, destQPN := l.datagrams[i], l.parcels[i].destQPN
	e, took := l.address(Route{whole.Peer.Addr(), whole.TOS, whole.TTL}, destQPN), true
	for packet := range slices.Chunk(whole.Data, whole.Segment) {
		l.icrc.Seal(e, packet)
		alone := [1]sys.Datagram{{Data: packet, Peer: whole.Peer, TOS: whole.TOS, TTL: whole.TTL}}
		if _, err := l.bag.Send(l.senders[destQPN%SourcePorts], l.Index, alone[:]); err != nil {
			l.failed(&alone[0], 1, err)
			took = false
		}
	}
	if took && !tooLong && !l.unbatched {
		l.unbatched = true
		l.Log.Info("the kernel refuses UDP segmentation offload here, so packets are sent singly", "interface", l.Interface)
	}
}

// Return sends a packet with no payload straight back to the port that another came from.
func (l *Link) Return(to *Packet, h *wire.Header) {
	packet := append(h.Append(nil, nil), make([]byte, wire.ICRCSize)...)
	l.icrc.Seal(&wire.Envelope{Source: l.Address, Destination: to.Source, SourcePort: wire.UDPPort}, packet)
	if _, err := l.bag.Send(l.sockets[0], l.Index, []sys.Datagram{{Data: packet, Peer: netip.AddrPortFrom(to.Source, to.SourcePort)}}); err != nil {
		l.drops[SendFailed].Add(1)
	}
}
