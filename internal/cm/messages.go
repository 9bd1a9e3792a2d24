package cm

import (
	"net/netip"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/wire"
)

// Verdict says what became of a message.
type Verdict uint8

// The verdicts.
const (
	Taken   Verdict = iota
	Stray           // it belongs to no exchange, or not at this point
	Crowded         // it is a request, and there is no room for it
)

// UserOf returns the user whom a message is for, or nil.
func (m *Manager) UserOf(from Path, message *wire.CM) User {
	id := m.find(from, message)
	if id == nil && (message.Kind == wire.REQ || message.Kind == wire.SIDRReq) {
		var addressing wire.Addressing
		addressing.Parse(message.Private)
		id, _ = m.findListener(message.Service, addressing.Destination, from.Port)
	}
	if id == nil {
		return nil
	}
	return id.user
}

// find returns the identifier of a message's exchange. Only that one's peer can speak for it.
func (m *Manager) find(from Path, message *wire.CM) *ID {
	id := m.byLocal[message.RemoteID]
	switch {
	case message.Kind == wire.SIDRRep:
		id = m.byLocal[message.LocalID]
	case message.RemoteID == 0: // its sender has not learnt ours yet
		id = m.byPeer[peerKey{Path: from, number: message.LocalID}]
	}
	if id == nil || id.Path != from || id.isLookup() != (message.Kind >= wire.SIDRReq) {
		return nil
	}
	return id
}

// Handle takes in a message. own says that it comes from one of the host's own ports.
func (m *Manager) Handle(now time.Duration, from Path, message *wire.CM, own bool) Verdict {
	id := m.find(from, message)
	answer := wire.CM{Transaction: message.Transaction, LocalID: message.RemoteID, RemoteID: message.LocalID}
	switch {
	case id != nil:
		return id.handle(now, message)
	case message.Kind == wire.REQ || message.Kind == wire.SIDRReq:
		return m.handleRequest(now, from, message, own)
	case message.Kind == wire.DREQ:
		answer.Kind = wire.DREP
	case message.Kind == wire.REP:
		answer.Kind, answer.About, answer.Reason = wire.REJ, wire.AboutREP, ReasonBadID
	default:
		return Stray
	}
	m.network.SendCM(from, &answer, nil)
	return Stray
}

func (m *Manager) handleRequest(now time.Duration, from Path, request *wire.CM, own bool) Verdict {
	var addressing wire.Addressing
	wellFormed := addressing.Parse(request.Private)
	listener, onPort := m.findListener(request.Service, addressing.Destination, from.Port)
	lookup, old := request.Kind == wire.SIDRReq, m.byQP[peerKey{from, uint32(request.QPN), request.GUID}]
	var reason uint16
	switch {
	case !onPort && m.mayBeEarly(now, from, request.Service):
		return Taken
	case !onPort:
		reason = ReasonNoService
	// Or a stranger could reach a listener at a loopback address, or pose as another host.
	case !own && (addressing.Destination != wire.Address(from.Port.GID) || addressing.Source.Addr() != wire.Address(from.GID)),
		!lookup && (request.LocalGID != from.GID || request.RemoteGID != from.Port.GID):
		reason = ReasonGID
	case listener == nil || !wellFormed || listener.isLookup() != lookup:
		reason = ReasonConsumer
	case lookup:
	case request.Transport != wire.RC:
		reason = ReasonTransport
	case request.MTU.Bytes() == 0 || request.MTU > from.Port.MTU:
		reason = ReasonMTU
	case old != nil && old.state != lingering:
		reason = ReasonStale
		old.endStale(now)
	}
	if reason == 0 {
		return listener.admit(from, request, addressing)
	}
	answer := wire.CM{Kind: wire.REJ, Transaction: request.Transaction, RemoteID: request.LocalID, Reason: reason}
	if lookup {
		answer = lookupAnswer(request, lookupNoService)
	}
	m.network.SendCM(from, &answer, nil)
	return Taken
}

// endStale ends a connection whose peer has plainly forgotten it.
func (id *ID) endStale(now time.Duration) {
	if id.state == accepted || id.state == established {
		id.flush(errDisconnected)
		id.askToDisconnect(now)
	}
}

func (id *ID) admit(from Path, request *wire.CM, addressing wire.Addressing) Verdict {
	m := id.manager
	if id.waiting >= Backlog || len(m.byLocal) >= maxExchanges {
		return Crowded
	}
	child := &ID{
		manager: m, Space: id.Space, Host: id.Host, Device: from.Port.Device, Path: from, request: *request, state: asked, listener: id,
		Local: netip.AddrPortFrom(addressing.Destination, id.Local.Port()), Remote: addressing.Source,
		peer: peerKey{Path: from, number: request.LocalID},
	}
	if child.user = id.user.Admit(child); child.user == nil {
		return Crowded
	}
	child.enrol()
	m.byPeer[child.peer] = child
	id.waiting++
	child.notify(ctl.CMEvent{Type: ctl.CMConnectRequest, Param: peerParam(request, request.Private[wire.AddressingSize:])}, nil)
	return Taken
}

// peerParam swaps the two depths, so that they are what this end would answer.
func peerParam(m *wire.CM, private []byte) ctl.CMParam {
	p := ctl.CMParam{
		ResponderResources: int64(m.InitiatorDepth), InitiatorDepth: int64(m.ResponderResources),
		RetryCount: int64(m.RetryCount), RNRRetryCount: int64(m.RNRRetryCount), QPN: m.QPN,
		FlowControl: m.FlowControl != 0, SRQ: m.SRQ != 0, ECEVendor: m.Vendor, ECEOptions: m.Modifier,
	}
	p.SetPrivate(private)
	return p
}

func (id *ID) handle(now time.Duration, m *wire.CM) Verdict {
	switch state := id.state; {
	case m.Kind == wire.REQ || m.Kind == wire.SIDRReq:
		id.handleRepeat()
	case m.Kind == wire.SIDRRep && state == requested:
		id.handleLookup(m)
	case m.Kind == wire.MRA && (state == requested || state == accepted):
		id.beMorePatient(now, m.Timeout)
	case m.Kind == wire.REP && state == requested:
		id.handleReply(now, m)
	// Once the peer has named itself, a REJ from any other is the late answer to an earlier copy of the request.
	case m.Kind == wire.REJ && (state == requested || state >= asked && state <= established && m.LocalID == id.peer.number):
		why := id.explainRejection(m)
		id.last, id.rejected = wire.CM{}, true
		id.rest(now, lingering)
		id.flush(why)
		id.notify(ctl.CMEvent{Type: ctl.CMRejected, Status: int32(m.Reason), Param: peerParam(m, m.Private)}, why)
	case m.Kind == wire.REP && state == lingering && id.last.Kind == wire.REJ:
		id.last.RemoteID = m.LocalID
		id.send(id.last)
	case m.LocalID != id.peer.number || m.RemoteID != id.number:
		return Stray
	case m.Kind == wire.REP && state == replied:
		id.askForPatience(wire.AboutREP)
	case m.Kind == wire.REP && state == established:
		id.send(id.message(wire.RTU))
	case m.Kind == wire.RTU && state == accepted:
		id.establish()
	case m.Kind == wire.DREQ && m.QPN == id.own && state >= accepted && state <= timewait:
		id.handleDisconnect(now, m)
	case m.Kind == wire.DREP && state == disconnecting:
		id.rest(now, timewait)
		id.notify(ctl.CMEvent{Type: ctl.CMDisconnected}, nil)
	case m.Kind == wire.DREP && state == timewait: // both ends disconnected at once, and the peer's DREQ came first
	default:
		return Stray
	}
	return Taken
}

// handleRepeat answers a request that has come before.
func (id *ID) handleRepeat() {
	switch {
	case id.state == asked && !id.isLookup():
		id.askForPatience(wire.AboutREQ)
	case id.state == accepted || id.state == lingering && id.last.Kind != 0:
		id.send(id.last)
	case id.state == timewait:
		m := id.message(wire.REJ)
		m.Reason = ReasonStale
		id.send(m)
	}
}

// askForPatience answers a repeated message that the user has yet to act on.
func (id *ID) askForPatience(about uint8) {
	m := id.message(wire.MRA)
	m.About, m.Timeout = about, serviceTimeout
	id.send(m)
}

func (id *ID) handleLookup(m *wire.CM) {
	id.enter(closed)
	e := ctl.CMEvent{Type: ctl.CMEstablished, Status: int32(m.Reason), Param: peerParam(m, m.Private)}
	if m.Reason != lookupFound {
		e.Type = ctl.CMUnreachable
		id.notify(e, id.explainLookup(m.Reason))
		return
	}
	e.Destination = ctl.CMDestination{AV: ctl.PackAV(id.Path.AV()), QPN: m.QPN, QKey: m.QKey}
	id.notify(e, nil)
}

// handleReply leaves the queue pair and the RTU until the user has read the reply.
func (id *ID) handleReply(now time.Duration, m *wire.CM) {
	id.peer = peerKey{Path: id.Path, number: m.LocalID}
	if m.InitiatorDepth > qp.MaxRdAtomic {
		why := errs.Invalid("%v accepted, but this end cannot go on: the peer wants %d reads and atomics in flight, and this device answers at most %d",
			id.Remote, m.InitiatorDepth, qp.MaxRdAtomic)
		id.withdraw(now, ReasonResources, nil)
		id.flush(why)
		id.notify(ctl.CMEvent{Type: ctl.CMConnectError, Status: -int32(errs.Errno(why))}, why)
		return
	}
	id.agreed = id.asWanted(m)
	id.claimQP(m)
	id.stop()
	id.enter(replied)
	id.notify(ctl.CMEvent{Type: ctl.CMConnectResponse, Param: peerParam(m, m.Private)}, nil)
}

// establish completes the passive end.
func (id *ID) establish() {
	id.stop()
	id.enter(established)
	id.notify(ctl.CMEvent{Type: ctl.CMEstablished}, nil)
}

// handleDisconnect leaves the queue pair and the answer to the user, unless that has disconnected too.
func (id *ID) handleDisconnect(now time.Duration, m *wire.CM) {
	answer := id.message(wire.DREP)
	answer.Transaction = m.Transaction
	switch id.state {
	case accepted: // the RTU was lost
		id.establish()
		fallthrough
	case replied, established:
		id.last = answer
		id.enter(disconnected)
		id.notify(ctl.CMEvent{Type: ctl.CMDisconnected}, nil)
	case disconnecting:
		id.send(answer)
		id.rest(now, timewait)
		id.notify(ctl.CMEvent{Type: ctl.CMDisconnected}, nil)
	case timewait:
		id.send(answer)
	}
}
