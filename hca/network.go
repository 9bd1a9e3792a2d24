package hca

import (
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

const (
	// packetsComeWithin is how long after traffic the loop asks the links for more, without waiting for the poller.
	packetsComeWithin = time.Millisecond
	// roomComesWithin is how soon the loop tries a link again whose kernel had no room.
	roomComesWithin = 50 * time.Microsecond
)

// network is what a RoCEv2 port has besides its link.
type network struct {
	handler udp.Handler
	// talkers are its connected queue pairs, by their peers.
	talkers map[farEnd]*queuePair
	blocked []*queuePair // wait for the link to have room
	retry   timer
}

// farEnd is a queue pair on another host.
type farEnd struct {
	address netip.Addr
	num     ib.QPN
}

func (a *adapter) openLink(p *port, place udp.Place) (err error) {
	p.link, err = udp.Open(udp.Config{
		Place: place, Workers: a.config.Workers, Allow: a.config.Allow, Poller: a.poller, Bell: a.bell, Log: a.config.Logger,
	})
	if err != nil {
		return err
	}
	p.address, p.talkers = place.Address, map[farEnd]*queuePair{}
	p.handler = func(packets []udp.Packet) { a.takeIn(p, packets) }
	p.retry.fire = func() {} // waking the loop is enough
	a.links = append(a.links, p)
	a.config.Logger.Info("listening for RoCEv2", "address", place.Address, "interface", place.Interface, "mtu", p.mtu)
	return nil
}

// receivePackets takes a batch from each link that may have one.
func (a *adapter) receivePackets() {
	for _, p := range a.links {
		if a.now-a.lastPacket < packetsComeWithin || p.link.Waiting() {
			p.link.Receive(p.handler)
		}
	}
}

func (a *adapter) attendLinks(fd sys.FD) {
	for _, p := range a.links {
		if p.link.Attend(fd, p.handler) {
			return
		}
	}
}

// flushLinks sends what is queued, and acts on what has come back.
func (a *adapter) flushLinks() {
	for _, p := range a.links {
		p.link.Flush(a.now)
		for _, t := range p.link.Troubles() {
			a.turnedBack(p, &t)
		}
		if p.link.Stuck() {
			a.timers.set(&p.retry, a.now+roomComesWithin)
			continue
		}
		for _, q := range p.blocked {
			q.blocked = false
			a.schedule(q)
		}
		p.blocked = emptied(p.blocked)
	}
}

// waitsForRoom reports whether q must hold its packets back. It then gets a turn later.
func (q *queuePair) waitsForRoom() bool {
	p := q.port
	if p == nil || p.link == nil || !p.link.Stuck() || q.remote != nil {
		return false
	}
	if !q.blocked {
		q.blocked, p.blocked = true, append(p.blocked, q)
	}
	return true
}

// setPath records where q's packets go.
func (q *queuePair) setPath(to path) {
	if q.stopTalking(); to != q.path {
		q.abandonFlow()
	}
	if to.port != nil && to.port != q.home {
		q.moveCounts(to.port)
		q.moveGroups()
	}
	moved := to.far != q.far
	if q.path = to; q.isFar() {
		q.port.talkers[farEnd{q.far.Peer, q.dest}] = q
	}
	if moved {
		q.machine.SetNetwork(q.isFar(), (*silence)(&q.path))
	}
}

func (q *queuePair) stopTalking() {
	if peer := (farEnd{q.far.Peer, q.dest}); q.isFar() && q.port.talkers[peer] == q {
		delete(q.port.talkers, peer)
	}
}

// setKnown tells the kernel's steering of a queue pair.
func (a *adapter) setKnown(num ib.QPN, known bool) {
	for _, p := range a.links {
		p.link.SetKnown(num, known)
	}
}

// silence explains a path over which no answer comes.
type silence path

func (s *silence) Error() string {
	return fmt.Sprintf("no answer came from %s to %s: the peer or its daemon is gone, a firewall drops UDP port %d in one direction, "+
		"or the path loses packets of this size; \"hcactl ping %v\" tells which", s.name(), s.port.name(), wire.UDPPort, s.far.Peer)
}

// takeFarTurn sends what q has for its peer on another host.
func (a *adapter) takeFarTurn(q *queuePair) {
	p := &a.packet
	for spent, before := uint64(0), ^uint64(0); spent != before && !q.waitsForRoom(); {
		if before = spent; spent >= bytesPerTurn {
			a.schedule(q)
			return
		}
		// An acknowledgement is shorter than a request, so it can end that one's batch.
		if q.machine.NextRequest(a.clock, p) {
			spent += packetCost + p.Length
			q.piggyback.sending(a.now)
			a.transmit(q, q.far, p)
		}
		if (!q.piggyback.waits() || !q.machine.OwesOnlyAck()) && q.machine.NextResponse(p) {
			spent += packetCost + p.Length
			a.transmit(q, q.far, p)
		}
	}
}

// transmit puts a run of packets on the network, and reports false if its payload could not be read.
func (a *adapter) transmit(from *queuePair, to udp.Route, p *qp.Packet) bool {
	port := from.port
	if !port.up {
		from.lost(udp.PortDown, p, fmt.Errorf("its own port, %v, is down", port))
		return true
	}
	if p.Why != nil && p.Syndrome == wire.NAKInvalidRequest && from.peerIsDaemon {
		// The reasons for the other NAKs hold keys and addresses.
		a.notify(port, to, wire.OpcodeWhyRefused, from.dest, &p.Header, p.Why, from.client.user)
	}
	a.lastPacket = a.now
	if err := port.link.Send(a.now, to, from.run(p), a.wireTap(from.client.user)); err != nil {
		p.Why = err
		from.machine.SourceFailed(p)
		a.schedule(from)
		return false
	}
	return true
}

// run returns p as it goes on a wire. It is valid until the next call.
func (q *queuePair) run(p *qp.Packet) *udp.Run {
	r := &q.client.adapter.outgoing
	p.PKey = q.pkey
	r.Header, r.Count, r.Length, r.MTU, r.Payload = &p.Header, p.Count, p.Length, uint64(q.mtu.Bytes()), p.Payload
	return r
}

// sendOwn sends a packet of the daemon's own, on behalf of a user who may be nil.
func (a *adapter) sendOwn(from *port, to udp.Route, h *wire.Header, payload []byte, u *user) {
	if h.PKey = defaultPKey; from.up {
		a.lastPacket = a.now
		_ = from.link.Send(a.now, to, udp.Single(h, payload), a.wireTap(u)) // the daemon's memory can always be read
	}
}

func (s *session) setMishaps(c *call, request ctl.SetMishaps) error {
	p, err := s.portFor(request.Device, request.Port)
	if err != nil {
		return err
	}
	if p.link == nil {
		return errs.New(syscall.EOPNOTSUPP, "%v is not a RoCE port, and loses nothing; start the daemon with --listen", p)
	}
	p.link.SetMishaps(udp.Mishaps(request.Mishaps))
	s.adapter.config.Logger.Info("link mishaps set", "port", p, "mishaps", request.Mishaps)
	return c.reply()
}
