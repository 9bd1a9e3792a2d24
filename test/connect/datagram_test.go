//go:build linux

package connect

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func (e *end) sendTo(to rdmacm.Destination, text string) {
	e.w.Helper()
	ah, err := e.pd.CreateAH(to.AHAttr)
	e.w.closeLater(ah, err)
	e.do(verbs.SendWR{Opcode: verbs.OpSend, Inline: []byte(text), UD: verbs.UDDest{AH: ah, QPN: to.QPN, QKey: to.QKey}})
}

func (e *end) wantDatagram(text string) {
	e.w.Helper()
	wc := e.wait()
	check(e.w, wc.Err())
	want(e.w, "the datagram", string(e.mr.Bytes()[verbs.GRHSize:wc.ByteLen]), text)
}

func TestLookUp(t *testing.T) {
	everywhere(t, func(w *world) {
		w.useDatagrams()
		w.wantError(w.resolve(w.at(7471)).Connect(w.ctx, withData(filled(181))), syscall.EINVAL, "at most 180")
		a := w.attempt(withData(filled(180)))
		w.wantPadded(a.server.PeerParam().PrivateData, filled(180), 180)
		w.wantError(a.server.Accept(w.ctx, withData(filled(137))), syscall.EINVAL, "at most 136")
		client, server := w.accept(a, withData([]byte("here")))
		w.wantPadded(client.PeerParam().PrivateData, []byte("here"), 136)

		server.postRecv()
		client.sendTo(client.Destination(), "hello")
		server.wantDatagram("hello")
		w.wantError(client.Disconnect(w.ctx), syscall.EINVAL)
		w.wantError(client.AwaitTimewait(w.ctx), syscall.EINVAL)
	})
}

func TestOneQueuePairServesManyLookUps(t *testing.T) {
	everywhere(t, func(w *world) {
		connection := w.attempt(nil)
		w.useDatagrams()
		_, server := w.connect()
		shared := &rdmacm.ConnParam{QP: server.qp}
		w.wantError(connection.server.Accept(w.ctx, shared), syscall.EINVAL, "only for Accept in the UDP port space")
		elsewhere := oneHost(w.T, nil)
		elsewhere.useDatagrams()
		foreign := elsewhere.resolve(elsewhere.at(7471))
		for range 2 {
			a := w.attempt(nil)
			for _, wrong := range []*verbs.QP{connection.server.qp, foreign.qp} {
				w.wantError(a.server.Accept(w.ctx, &rdmacm.ConnParam{QP: wrong}), syscall.EINVAL, "activated with rdmacm.QKey")
			}
			client, request := w.accept(a, shared)
			check(w, request.Close())
			server.postRecv()
			client.sendTo(client.Destination(), "hello")
			server.wantDatagram("hello")
		}
	})
}

func TestLookUpThatFails(t *testing.T) {
	everywhere(t, func(w *world) {
		other := w.listen() // the two spaces have ports of their own
		w.useDatagrams()
		bare, err := rdmacm.Resolve(w.ctx, other.Addr().String(), &w.client)
		w.closeLater(bare, err)
		w.wantRejected(bare.Connect(w.ctx, nil), rdmacm.RejectInvalidServiceID)

		a := w.ask(w.ctx, w.listenAt(other.Addr().String()), other.Addr().String(), nil)
		check(w, a.server.Reject([]byte("no")))
		w.wantPadded(w.wantRejected(<-a.connected, rdmacm.RejectConsumer), []byte("no"), 136)
		want(w, "the state after a refusal", a.client.attr().State, verbs.StateRTS)
	})
}

func (w *world) member(at rdmacm.Config, group netip.Addr) (*end, rdmacm.Destination) {
	w.Helper()
	id, err := rdmacm.Resolve(w.ctx, netip.AddrPortFrom(group, 0).String(), &at)
	check(w, err)
	e := w.equip(id)
	to, err := e.JoinMulticast(group)
	check(w, err)
	return e, to
}

func (w *world) checkMulticast(group netip.Addr) {
	w.Helper()
	w.useDatagrams()
	sender, to := w.member(w.client, group)
	check(w, sender.LeaveMulticast(group)) // or it would hear itself
	leaver, _ := w.member(w.server, group)
	stayer, _ := w.member(w.server, group)
	for _, e := range []*end{leaver, leaver, stayer, stayer} {
		e.postRecv()
	}
	sender.sendTo(to, "to both")
	leaver.wantDatagram("to both")
	stayer.wantDatagram("to both")

	check(w, leaver.LeaveMulticast(group))
	w.wantError(leaver.LeaveMulticast(group), syscall.EINVAL, "has not joined")
	sender.sendTo(to, "to one")
	stayer.wantDatagram("to one")
	check(w, leaver.qp.Modify(verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState))
	leaver.wantFlushed()
}

// ownGroup returns one that no other test on this machine uses.
func (w *world) ownGroup() netip.Addr {
	group := w.address.As4()
	group[0] = 239
	return netip.AddrFrom4(group)
}

func TestMulticast(t *testing.T) {
	everywhere(t, func(w *world) { w.checkMulticast(w.ownGroup()) })
}

func TestMulticastOverIPv6OnOneHost(t *testing.T) {
	oneHost(t, nil).checkMulticast(netip.MustParseAddr("ff0e::1"))
}

func TestJoinsThatAreRefused(t *testing.T) {
	everywhere(t, func(w *world) {
		_, err := w.resolve(w.at(7471)).JoinMulticast(w.ownGroup())
		w.wantError(err, syscall.EINVAL, "UDP port space")
		w.useDatagrams()
		for _, group := range []netip.Addr{w.address, {}} {
			_, err = w.resolve(w.at(7471)).JoinMulticast(group)
			w.wantError(err, syscall.EINVAL, "is no group")
		}
	})
}

func TestLookUpOnASecondPort(t *testing.T) {
	w := oneHost(t, &hca.Config{Ports: 2})
	w.useDatagrams()
	w.address = w.address.Next()
	client, server := w.connect()
	want(t, "the port", [2]int{server.DevicePort(), server.attr().Port}, [2]int{2, 2})
	server.postRecv()
	client.sendTo(client.Destination(), "hello")
	server.wantDatagram("hello")
}
