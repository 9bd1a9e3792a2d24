package hca

import (
	"math/rand/v2"
	"net/netip"
	"syscall"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

const longestPing = time.Minute

// ping is a probe that waits for its answer.
type ping struct {
	ctl.Pong
	call  *call
	peer  netip.Addr
	sent  time.Duration
	timer timer
}

func (s *session) ping(c *call, request ctl.Ping) error {
	a, peer := s.adapter, request.Peer.Unpack().Addr()
	switch {
	case len(a.links) == 0:
		return errs.New(syscall.ENETDOWN, "this daemon is on no network; start it with --listen")
	case request.Timeout <= 0 || request.Timeout > longestPing:
		return errs.Invalid("the time-out is %v; it must be over 0, and at most %v", request.Timeout, longestPing)
	case !peer.IsValid() || peer.IsUnspecified() || peer.IsMulticast():
		return errs.Invalid("%v is not the address of a host", peer)
	}
	from, err := a.portTowards(peer, request.Device)
	if err != nil {
		return err
	}
	p := &ping{call: c, peer: peer, sent: spin.Now(), Pong: ctl.Pong{Local: ctl.PackAddr(netip.AddrPortFrom(from.address, 0)), MTU: from.mtu}}
	switch {
	case a.portAt(peer) != nil:
		p.Outcome = ctl.PingOwn
		return c.reply(p.Pong)
	case !from.up:
		return errs.New(syscall.ENETDOWN, "%v is down; run \"hcactl port up\"", from)
	case !from.link.Admits(peer):
		return errs.New(syscall.EACCES, "this daemon takes no packets from %v; add that to its --allow", peer)
	}
	key := ib.PSN(0).Add(rand.Uint64())
	for a.pings[key] != nil {
		key = key.Add(1)
	}
	a.pings[key], p.timer.fire = p, func() { a.endPing(key, "") }
	a.timers.set(&p.timer, a.now+request.Timeout)
	if request.Standard {
		lookup := wire.CM{Kind: wire.SIDRReq, Transaction: rand.Uint64(), LocalID: uint32(key), PKey: defaultPKey}
		a.sendManagement(from, peer, &lookup, s.user)
	} else {
		h := wire.Header{Opcode: wire.OpcodeProbe, DestQPN: wire.ManagementQPN, PSN: key}
		a.sendOwn(from, udp.Route{Peer: peer}, &h, make([]byte, probeSize(request.MTU)), s.user)
	}
	return nil
}

// probeSize makes a probe as long as the longest packet of an MTU.
func probeSize(mtu ib.MTU) int {
	if mtu.Bytes() == 0 {
		return 4
	}
	return wire.MaxPacket - wire.MinPacket - ib.MTU4096.Bytes() + mtu.Bytes()
}

func (a *adapter) endPing(key ib.PSN, words string) {
	p := a.pings[key]
	delete(a.pings, key)
	a.timers.set(&p.timer, 0)
	_ = p.call.reply(p.Pong, ctl.Text(words))
}

// dropPings forgets those of a session that ends, so that sessions bound their number.
func (s *session) dropPings() {
	if s.outstanding == 0 {
		return
	}
	for key, p := range s.adapter.pings {
		if p.call.session == s {
			delete(s.adapter.pings, key)
			s.adapter.timers.set(&p.timer, 0)
		}
	}
}

// pingAnswered reports whether an answer is to a ping, which it then ends.
func (a *adapter) pingAnswered(key ib.PSN, from netip.Addr, peerMTU ib.MTU) bool {
	p := a.pings[key]
	if p == nil || p.peer != from {
		return false
	}
	p.Outcome, p.RoundTrip, p.PeerMTU = ctl.PingAnswered, spin.Now()-p.sent, peerMTU
	a.endPing(key, "")
	return true
}

func (a *adapter) hearPing(at *port, packet *udp.Packet) {
	switch p := a.pings[packet.PSN]; {
	case packet.Opcode == wire.OpcodeReturn:
		if p != nil && p.peer == packet.Source { // or else its echo has come first
			p.Outcome = ctl.PingOneWay
		}
	case len(packet.Payload) == 0:
		at.counts.drops[udp.Malformed]++
	case packet.Opcode == wire.OpcodeEcho:
		if !a.pingAnswered(packet.PSN, packet.Source, ib.MTU(packet.Payload[0])) {
			at.counts.drops[udp.StrayCM]++
		}
	case !udp.IsDaemon(packet.SourcePort):
		at.counts.drops[udp.Malformed]++
	case !a.mayExplain():
		at.counts.drops[udp.Backlog]++
	default:
		h := wire.Header{Opcode: wire.OpcodeReturn, DestQPN: wire.ManagementQPN, PSN: packet.PSN}
		at.link.Return(packet, &h)
		h.Opcode, packet.Payload[0] = wire.OpcodeEcho, byte(at.mtu)
		a.sendOwn(at, udp.Route{Peer: packet.Source}, &h, packet.Payload, nil)
	}
}

func (a *adapter) pingTurnedBack(t *udp.Trouble) {
	if p := a.pings[t.Header.PSN]; p != nil && p.peer == t.Peer {
		p.Outcome = ctl.PingTurnedBack
		a.endPing(t.Header.PSN, t.Why.Error())
	}
}
