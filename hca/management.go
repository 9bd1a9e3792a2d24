package hca

import (
	"cmp"
	"net/netip"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/cm"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// letter is a connection manager's message from one of the host's ports to another.
type letter struct {
	from, to *port
	mad      []byte
	by       *user      // may be nil
	far      netip.Addr // in place of to, for one that faults see on its way to the network
}

func userBehind(u cm.User) *user {
	if id, ok := u.(*cmID); ok {
		return id.channel.session.user
	}
	return nil
}

func managementHeader() *wire.Header {
	return &wire.Header{
		Opcode: wire.Shape{Transport: wire.UD, Kind: wire.Send, First: true, Last: true}.Opcode(), PKey: defaultPKey,
		DestQPN: wire.ManagementQPN, SrcQPN: wire.ManagementQPN, QKey: wire.ManagementQKey,
	}
}

// SendCM makes the adapter the cm.Network of its manager.
func (a *adapter) SendCM(path cm.Path, m *wire.CM, by cm.User) {
	from, av := a.ports[path.Port.Index], path.AV()
	switch to := a.locate(from, &av); {
	case to.remote != nil:
		a.post(letter{from: from, to: to.remote, mad: m.Append(nil), by: userBehind(by)})
	case to.isFar() && a.faults.needPackets():
		a.post(letter{from: from, far: to.far.Peer, mad: m.Append(nil), by: userBehind(by)})
	case to.isFar():
		a.sendManagement(from, to.far.Peer, m, userBehind(by))
	}
}

// post takes a letter through the subnet if packets go that way, so that it overtakes none.
func (a *adapter) post(l letter) {
	switch flow := &l.from.management; {
	case !a.modelled || !l.from.linked:
		a.mail = append(a.mail, l)
	case !a.subnet.HasRoom(flow):
		l.from.counts.drops[udp.Backlog]++
	default:
		p := a.newParcel(len(l.mad))
		p.To, p.letter = cmp.Or(l.to, l.from).node, &l
		a.depart(p)
		a.subnet.Send(flow, &p.Packet)
	}
}

func (a *adapter) sendManagement(from *port, to netip.Addr, m *wire.CM, by *user) {
	a.sendOwn(from, udp.Route{Peer: to}, managementHeader(), m.Append(nil), by)
}

func (a *adapter) deliverMail() {
	if len(a.mail) == 0 {
		return
	}
	for i := 0; i < len(a.mail); i++ { // answers add more
		l := a.mail[i]
		var m wire.CM
		if !l.from.up || !l.to.up || m.Parse(l.mad) != nil {
			l.to.counts.drops[udp.PortDown]++
			continue
		}
		back := cm.Path{Port: &l.to.manager, GID: l.from.manager.GID, LID: l.from.lid}
		if len(a.captures) > 0 {
			a.captureLocal(a.tap(l.by, userBehind(a.manager.UserOf(back, &m))),
				wire.Envelope{Source: l.from.address, Destination: l.to.address}, udp.Single(managementHeader(), l.mad))
		}
		l.to.countVerdict(a.manager.Handle(a.now, back, &m, true))
	}
	a.mail = emptied(a.mail)
	a.settle()
}

func (p *port) countVerdict(v cm.Verdict) {
	switch v {
	case cm.Stray:
		p.counts.drops[udp.StrayCM]++
	case cm.Crowded:
		p.counts.drops[udp.Backlog]++
	}
}

func (a *adapter) arriveAtManager(p *port, packet *udp.Packet) {
	var m wire.CM
	switch want := managementHeader(); {
	case !packet.PKey.Admits(defaultPKey):
		p.counts.drops[udp.BadPKey]++
	case packet.Opcode != want.Opcode || packet.QKey != want.QKey || m.Parse(packet.Payload) != nil:
		p.counts.drops[udp.Malformed]++
	case a.portAt(packet.Source) != nil: // the host's own ports use no wire
		p.counts.drops[udp.WrongSource]++
	case m.Kind == wire.SIDRRep && a.pingAnswered(ib.PSN(m.LocalID), packet.Source, 0):
	default:
		back := cm.Path{Port: &p.manager, GID: packet.Source.As16()}
		if len(a.captures) > 0 {
			a.capture(userBehind(a.manager.UserOf(back, &m)), []udp.Packet{*packet})
		}
		p.countVerdict(a.manager.Handle(a.now, back, &m, false))
	}
}

func (a *adapter) managerTurnedBack(p *port, t *udp.Trouble) {
	whole := new(wire.CM).Append(nil)
	copy(whole, t.Payload)
	var start wire.CM
	if start.Parse(whole) == nil {
		a.manager.TurnedBack(a.now, cm.Path{Port: &p.manager, GID: t.Peer.As16()}, &start, t.Why)
		a.settle()
	}
}
