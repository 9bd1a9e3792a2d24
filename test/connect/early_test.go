//go:build linux

package connect

import (
	"errors"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func TestClientDisconnectsBeforeTheAnswer(t *testing.T) {
	everywhere(t, func(w *world) {
		a := w.attempt(nil)
		a.client.postRecv()
		check(w, a.client.Disconnect(w.ctx))
		w.wantError(<-a.connected, rdmacm.ErrDisconnected, "before the connection was up")
		a.client.wantFlushed()
		w.wantRejected(a.server.awaitEnd(), rdmacm.RejectTimeout)
	})
}

func TestServerDisconnectsInPlaceOfAnAnswer(t *testing.T) {
	everywhere(t, func(w *world) {
		a := w.attempt(nil)
		a.server.postRecv()
		check(w, a.server.Disconnect(w.ctx))
		a.server.wantFlushed()
		w.wantRejected(<-a.connected, rdmacm.RejectConsumer)
	})
}

func TestClientThatNeverReadsTheReplyIsNeverConnected(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.listen()
		client := rig.Start(w, child("client", w.client, l.Addr().String()))
		server := w.request(l)
		check(w, client.Process.Signal(syscall.SIGSTOP))
		check(w, unix.Waitid(unix.P_PID, client.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
		accepted := background(func() error { return server.Accept(w.ctx, nil) })
		rig.Eventually(w, "the reply to leave", func() bool { return server.attr().State == verbs.StateRTS })
		w.connect() // its messages come behind that reply
		check(w, client.Process.Kill())
		w.wantRejected(<-accepted, rdmacm.RejectConsumer)
	})
}

func TestPeerParamTellsOfSRQAndFlowControl(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.listen()
		id, err := rdmacm.Resolve(w.ctx, l.Addr().String(), &w.client)
		check(w, err)
		pd := must(id.Device().AllocPD())
		cq := must(id.Device().CreateCQ(verbs.CQInitAttr{CQE: 1}))
		srq := must(pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: 1}))
		must(id.CreateQP(pd, verbs.QPInitAttr{SendCQ: cq, RecvCQ: cq, SRQ: srq}))
		defer func() { check(w, errors.Join(id.Close(), srq.Close(), cq.Close(), pd.Close())) }()
		connected := background(func() error { return id.Connect(w.ctx, new(rdmacm.ConnParam)) })
		server := w.request(l)
		check(w, errors.Join(server.Accept(w.ctx, nil), <-connected))
		asked, granted := server.PeerParam(), id.PeerParam()
		want(w, "the request's SRQ and FlowControl", [2]bool{asked.SRQ, asked.FlowControl}, [2]bool{true, false})
		want(w, "the reply's", [2]bool{granted.SRQ, granted.FlowControl}, [2]bool{false, true})
	})
}

func TestAnAddressWithNoRouteIsNotResolved(t *testing.T) {
	t.Parallel()
	near, _ := rig.Network(t, 1500)
	d := rig.StartDaemon(t, near, "--listen", near.IPv4.String()+","+near.IPv6.String())
	w := between(t, d, d, near.IPv4)
	for _, addr := range []string{"203.0.113.9:7471", "[2001:db8:77::9]:7471"} {
		_, err := rdmacm.Resolve(w.ctx, addr, &w.client)
		w.wantError(err, syscall.EHOSTUNREACH, "the route")
	}
	rig.Run(t, near.Command("ip", "route", "add", "203.0.113.0/24", "dev", rig.Interface))
	w.resolve("203.0.113.9:7471")
}
