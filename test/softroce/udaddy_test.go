//go:build linux

package softroce

import (
	"net/netip"
	"strconv"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

// udaddy's client looks up the server's queue pair and sends to it, and the server sends
// back. A datagram's immediate data is its sender's queue pair, and its bytes mean nothing.
const (
	udaddyPort   = 7174
	datagramSize = 300
)

func (l *link) startUdaddy(t *testing.T, flag string, address netip.Addr) *program {
	return l.system.start(t, "udaddy", flag, address.String(), "-C", "1", "-S", strconv.Itoa(datagramSize))
}

func (e *ownEnd) sendDatagram() {
	e.post(request{op: verbs.OpSendWithImm, offset: source, length: datagramSize, imm: uint32(e.qp.Num())})
	wantSuccess(e.t, e, verbs.WCSend)
}

func (e *ownEnd) awaitDatagram() verbs.WC {
	wc := wantSuccess(e.t, e, verbs.WCRecv)
	if wc.ByteLen != verbs.GRHSize+datagramSize || wc.Imm != uint32(wc.SrcQPN) {
		e.t.Fatalf("got %d B from qp %v, with immediate data %#x", wc.ByteLen, wc.SrcQPN, wc.Imm)
	}
	return wc
}

func testUdaddyClient(t *testing.T, l *link) {
	listener := l.listen(t, netip.AddrPortFrom(l.host, udaddyPort), rdmacm.UDP)
	udaddy := l.startUdaddy(t, "-s", l.host)
	id, err := listener.GetRequest(patiently(t))
	rig.Check(t, err)
	e := adopt(t, id)
	e.receive(inbox, verbs.GRHSize+datagramSize)
	rig.Check(t, id.Accept(patiently(t), nil))

	wc := e.awaitDatagram()
	ah, err := e.pd.CreateAHFromWC(&wc, e.load(inbox, verbs.GRHSize), id.DevicePort())
	rig.Check(t, err)
	e.to = verbs.UDDest{AH: ah, QPN: wc.SrcQPN, QKey: rdmacm.QKey}
	e.sendDatagram()
	wantWords(t, succeed(t, udaddy), "data transfers complete")
}

func testUdaddyServer(t *testing.T, l *link) {
	udaddy := l.startUdaddy(t, "-b", l.guest)
	id, e := l.dial(t, netip.AddrPortFrom(l.guest, udaddyPort), rdmacm.UDP)
	found := id.Destination()
	ah, err := e.pd.CreateAH(found.AHAttr)
	rig.Check(t, err)
	e.to = verbs.UDDest{AH: ah, QPN: found.QPN, QKey: found.QKey}

	e.receive(inbox, verbs.GRHSize+datagramSize)
	e.sendDatagram()
	if wc := e.awaitDatagram(); wc.SrcQPN != found.QPN {
		t.Errorf("the answer is from qp %v, and the look-up found %v", wc.SrcQPN, found.QPN)
	}
	wantWords(t, succeed(t, udaddy), "data transfers complete")
}
