package cm

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/wire"
)

const defaultPKey = 0xffff

func (id *ID) isLookup() bool { return id.Space == ctl.SpaceUDP }

// kinds returns those of the messages with which id asks, accepts and rejects.
func (id *ID) kinds() (ask, accept, reject wire.CMKind) {
	if id.isLookup() {
		return wire.SIDRReq, wire.SIDRRep, wire.SIDRRep
	}
	return wire.REQ, wire.REP, wire.REJ
}

func checkParam(p *ctl.CMParam, room int) error {
	switch {
	case p.PrivateSize < 0 || p.PrivateSize > int64(room):
		return errs.Invalid("the private data has %d B, and this message holds at most %d; send the rest once connected", p.PrivateSize, room)
	case min(p.ResponderResources, p.InitiatorDepth) < 0 || max(p.ResponderResources, p.InitiatorDepth) > qp.MaxRdAtomic:
		return errs.Invalid("ResponderResources is %d and InitiatorDepth %d; each must be 0 to %d", p.ResponderResources, p.InitiatorDepth, qp.MaxRdAtomic)
	case min(p.RetryCount, p.RNRRetryCount) < 0:
		return errs.Invalid("RetryCount is %d and RNRRetryCount %d; each must be 0 to 7", p.RetryCount, p.RNRRetryCount)
	}
	return nil
}

// checkAnswer gives ECONNABORTED only if the user has been notified of why.
func (id *ID) checkAnswer(p *ctl.CMParam, kind wire.CMKind) error {
	switch {
	case id.rejected:
		return errs.New(syscall.ECONNABORTED, "%v has withdrawn", id.Remote)
	case id.state != asked:
		return id.wrongState("a request that has not been answered")
	}
	return checkParam(p, kind.PrivateSize())
}

// offer fills in what a REQ and a REP have in common.
func (id *ID) offer(m *wire.CM, p *ctl.CMParam) {
	id.own = p.QPN
	m.GUID, m.QPN, m.PSN, m.Vendor, m.Modifier = id.Path.Port.GUID, p.QPN, id.psn, p.ECEVendor, p.ECEOptions
	m.ResponderResources, m.InitiatorDepth, m.RNRRetryCount = uint8(p.ResponderResources), uint8(p.InitiatorDepth), uint8(min(p.RNRRetryCount, 7))
	if p.FlowControl {
		m.FlowControl = 1
	}
	if p.SRQ {
		m.SRQ = 1
	}
}

// Connect asks for a connection or, in the datagram space, looks the service up.
func (id *ID) Connect(now time.Duration, p *ctl.CMParam) error {
	kind, _, _ := id.kinds()
	if id.state != resolved {
		return id.wrongState("resolved, and used for one attempt only")
	}
	if id.Remote.Addr().IsMulticast() {
		return errs.Invalid("%v is a multicast group, which cannot answer; join it instead, in the UDP port space", id.Remote.Addr())
	}
	if err := checkParam(p, kind.PrivateSize()-wire.AddressingSize); err != nil {
		return err
	}
	if len(id.manager.byLocal) >= maxExchanges {
		return errs.New(syscall.ENOMEM, "the daemon's limit of %d connections is reached", maxExchanges)
	}
	id.enrol()
	addressing := wire.Addressing{Source: id.Local, Destination: id.Remote.Addr()}
	m, port := &id.request, id.Path.Port
	*m = wire.CM{
		Kind: kind, Transaction: rand.Uint64(), LocalID: id.number, Service: service{id.Host, id.Space, id.Remote.Port()}.id(), PKey: defaultPKey,
		Private: append(addressing.Append(nil), p.PrivateData()...),
	}
	if !id.isLookup() {
		id.offer(m, p)
		m.LocalTimeout, m.RemoteTimeout, m.MaxRetries, m.Timeout = responseTimeout, responseTimeout, maxRetries, cmp.Or(id.AckTimeout, ackTimeout)
		m.TrafficClass = id.TOS
		m.RetryCount, m.MTU, m.Rate, m.LocalGID, m.RemoteGID = uint8(min(p.RetryCount, 7)), port.MTU, rate10G, port.GID, id.Path.GID
		if m.LocalLID, m.RemoteLID, m.SubnetLocal = port.LID, id.Path.LID, 1; port.LID == 0 {
			const permissive = 0xffff
			m.LocalLID, m.RemoteLID, m.SubnetLocal, m.HopLimit = permissive, permissive, 0, hopLimit
		}
	}
	id.ask(now, requested, *m)
	return nil
}

// Accept takes a request's queue pair to RTS, and says so to the peer.
func (id *ID) Accept(now time.Duration, p *ctl.CMParam) error {
	_, kind, _ := id.kinds()
	if err := id.checkAnswer(p, kind); err != nil {
		return err
	}
	if id.isLookup() {
		id.answerLookup(now, lookupFound, p.QPN, p.PrivateData())
		return nil
	}
	m := id.message(wire.REP)
	m.Timeout, m.Private = ackDelay, p.PrivateData()
	id.offer(&m, p)
	id.agreed = id.attr(&id.request, m.ResponderResources, m.InitiatorDepth)
	if err := id.ready(); err != nil {
		return err
	}
	id.claimQP(&id.request)
	id.ask(now, accepted, m)
	return nil
}

// Confirm takes the queue pair of a client who has read the reply to RTS, and says so to the peer.
// It gives ECONNABORTED if the exchange has ended meanwhile, of which the user has been notified.
func (id *ID) Confirm() error {
	if id.state != replied {
		return errs.New(syscall.ECONNABORTED, "%v has withdrawn", id.Remote)
	}
	if err := id.ready(); err != nil {
		return fmt.Errorf("%v accepted, but this end cannot go on: %w", id.Remote, err)
	}
	return id.Establish()
}

// Establish completes a connection whose user has moved the queue pair, or has seen data arrive before the peer's last word.
func (id *ID) Establish() error {
	switch id.state {
	case replied:
		id.send(id.message(wire.RTU))
		id.enter(established)
	case accepted:
		id.establish()
	case established:
		return errs.New(syscall.EISCONN, "the identifier is connected already")
	default:
		return id.wrongState("one whose request has been accepted")
	}
	return nil
}

func (id *ID) claimQP(peers *wire.CM) {
	id.qp = peerKey{id.Path, uint32(peers.QPN), peers.GUID}
	id.manager.byQP[id.qp] = id
}

func (id *ID) answerLookup(now time.Duration, status uint16, num ib.QPN, private []byte) {
	id.last = lookupAnswer(&id.request, status)
	if id.last.Private = private; status == lookupFound {
		id.last.QPN, id.last.QKey = num, ctl.DatagramQKey
	}
	id.send(id.last)
	id.rest(now, lingering)
}

func lookupAnswer(request *wire.CM, status uint16) wire.CM {
	return wire.CM{Kind: wire.SIDRRep, Transaction: request.Transaction, LocalID: request.LocalID, Service: request.Service, Reason: status}
}

// Reject refuses a request.
func (id *ID) Reject(now time.Duration, p *ctl.CMParam, reason uint16) error {
	_, _, kind := id.kinds()
	if err := id.checkAnswer(p, kind); err != nil {
		return err
	}
	id.withdraw(now, reason, p.PrivateData())
	return nil
}

// withdraw ends an exchange that has not come to a connection, and tells the peer.
func (id *ID) withdraw(now time.Duration, reason uint16, private []byte) {
	switch {
	case id.isLookup() && id.state == asked:
		id.answerLookup(now, lookupRejected, 0, private)
		return
	case id.isLookup():
		id.enter(closed)
		return
	}
	m := id.message(wire.REJ)
	m.Reason, m.Private = reason, private
	switch id.state {
	case asked:
	case replied:
		m.About = wire.AboutREP
	default:
		m.About = wire.AboutOther
	}
	if reason == ReasonTimeout {
		m.InfoSize = 8
		binary.BigEndian.PutUint64(m.Info[:], uint64(id.Path.Port.GUID))
	}
	id.last = m
	id.send(m)
	id.rest(now, lingering)
}

func (id *ID) flush(why error) {
	if !id.isLookup() && !id.destroyed {
		id.user.Flush(why)
	}
}

var errDisconnected = errs.New(ib.StatusWRFlushErr, "its connection was ended by a call to disconnect")

// Disconnect flushes the queue pair, and ends the connection or answers the peer who has.
// As on Linux, it sends nothing while the connection is not up yet: the peer learns of that from Destroy.
func (id *ID) Disconnect(now time.Duration) error {
	if id.state == idle || id.state == resolved {
		return id.wrongState("connecting or connected")
	}
	id.flush(errDisconnected)
	switch id.state {
	case established:
		id.askToDisconnect(now)
	case disconnected:
		id.send(id.last)
		id.rest(now, timewait)
	}
	return nil
}

func (id *ID) askToDisconnect(now time.Duration) {
	m := id.message(wire.DREQ)
	m.Transaction, m.QPN = rand.Uint64(), ib.QPN(id.qp.number)
	id.ask(now, disconnecting, m)
}

// Destroy ends id for its user. It may go on by itself for a while, to take leave of its peer.
func (id *ID) Destroy(now time.Duration) {
	id.destroyed = true
	id.unbind()
	switch id.state {
	case idle, listening, resolved:
		id.state = closed
	case requested:
		id.withdraw(now, ReasonTimeout, nil)
	case asked, accepted, replied:
		id.withdraw(now, ReasonConsumer, nil)
	case established, disconnected:
		_ = id.Disconnect(now) // these states allow it
	}
}
