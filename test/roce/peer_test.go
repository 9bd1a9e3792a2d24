//go:build linux

package roce

import (
	"bytes"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/verbs"
)

const (
	peerQPN ib.QPN = 0x77
	peerPSN ib.PSN = 1<<24 - 2

	sendOnly, writeFirst, writeLast, writeOnly wire.Opcode = 0x04, 0x06, 0x08, 0x0a
	readRequest, acknowledge, fetchAdd         wire.Opcode = 0x0c, 0x11, 0x14
	ucSendOnly, ucSendLast, ucWriteOnly        wire.Opcode = 0x24, 0x22, 0x2a
	udSend                                     wire.Opcode = 0x64
)

// peer is a mock RoCE host at a loopback address of its own. It sends whatever it is told to.
type peer struct {
	t          *testing.T
	address    netip.Addr
	target     netip.Addr
	in, out    *net.UDPConn
	sourcePort uint16
	lookups    uint32
}

// arrival is a packet that a peer has got.
type arrival struct {
	wire.Header
	wire.Envelope
	payload []byte
}

func listenUDP(t *testing.T, at netip.Addr, port uint16) *net.UDPConn {
	t.Helper()
	conn := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(at, port))))(t)
	t.Cleanup(func() { _ = conn.Close() })
	rig.Check(t, conn.SetReadBuffer(4<<20))
	return conn
}

// Source ports, by which a daemon tells its own kind from others.
const asAdapter, asDaemon = 0xc123, udp.FirstSourcePort

func newPeer(t *testing.T, target netip.Addr, sourcePort uint16) *peer {
	return newPeerAt(t, udp.RandomLoopback(), target, sourcePort)
}

func newPeerAt(t *testing.T, at, target netip.Addr, sourcePort uint16) *peer {
	return &peer{t: t, address: at, target: target, sourcePort: sourcePort, in: listenUDP(t, at, wire.UDPPort), out: listenUDP(t, at, sourcePort)}
}

func (p *peer) endpoint() verbs.Endpoint {
	return verbs.Endpoint{GID: p.address.As16(), QPN: peerQPN, PSN: peerPSN, MTU: ib.MTU256}
}

// seal adds a valid ICRC to at least a base transport header.
func (p *peer) seal(packet []byte) []byte {
	packet = append(packet, make([]byte, wire.ICRCSize)...)
	e := wire.Envelope{Source: p.address, Destination: p.target, SourcePort: p.sourcePort}
	new(wire.ICRC).Seal(&e, packet)
	return packet
}

func (p *peer) sendBytes(b []byte) {
	p.t.Helper()
	must(p.out.WriteToUDPAddrPort(b, netip.AddrPortFrom(p.target, wire.UDPPort)))(p.t)
}

// send uses the default P_Key, unless h has another.
func (p *peer) send(h wire.Header, payload []byte) {
	p.t.Helper()
	if h.PKey == 0 {
		h.PKey = 0xffff
	}
	p.sendBytes(p.seal(h.Append(nil, payload)))
}

var management = wire.Header{Opcode: udSend, PKey: 0xffff, DestQPN: wire.ManagementQPN, SrcQPN: wire.ManagementQPN, QKey: wire.ManagementQKey}

func (p *peer) sendCM(m *wire.CM) { p.send(management, m.Append(nil)) }

// next waits for a packet, which must be intact.
func (p *peer) next() arrival {
	p.t.Helper()
	b := make([]byte, 1<<16)
	rig.Check(p.t, p.in.SetReadDeadline(time.Now().Add(rig.Patience)))
	n, from, err := p.in.ReadFromUDPAddrPort(b)
	rig.Check(p.t, err)
	a := arrival{Envelope: wire.Envelope{Source: from.Addr(), Destination: p.address, SourcePort: from.Port()}}
	if !new(wire.ICRC).Verify(&a.Envelope, b[:n]) {
		p.t.Fatalf("%x has a bad ICRC", b[:n])
	}
	a.payload = bytes.Clone(must(a.Parse(b[:n-wire.ICRCSize]))(p.t))
	return a
}

// answers returns all that a daemon with one worker has had to say so far. That takes two
// look-ups, because acknowledgements wait for the end of a batch, which may include the first.
func (p *peer) answers() []arrival {
	p.t.Helper()
	return append(p.lookUp(), p.lookUp()...)
}

// lookUp asks what every host answers, and returns what comes before that answer.
func (p *peer) lookUp() (all []arrival) {
	p.t.Helper()
	p.lookups++
	lookup := wire.CM{Kind: wire.SIDRReq, Transaction: 0x600d, LocalID: p.lookups, PKey: 0xffff}
	for p.sendCM(&lookup); ; {
		a := p.next()
		var m wire.CM
		if m.Parse(a.payload) == nil && m.Kind == wire.SIDRRep && m.Transaction == lookup.Transaction && m.LocalID == lookup.LocalID {
			return all
		}
		all = append(all, a)
	}
}

func (p *peer) wantSilence() {
	p.t.Helper()
	if got := p.answers(); len(got) > 0 {
		p.t.Errorf("%v got the answers %+v", p.address, got)
	}
}

// wantSyndrome checks that one acknowledgement has come, and nothing else.
func (p *peer) wantSyndrome(want wire.Syndrome) {
	p.t.Helper()
	if got := p.answers(); len(got) != 1 || got[0].Opcode != acknowledge || got[0].Syndrome != want || got[0].DestQPN != peerQPN {
		p.t.Errorf("the answers are %+v, want one with syndrome %#x", got, want)
	}
}
