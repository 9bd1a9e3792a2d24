//go:build linux

package connect

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func TestClientIsKilled(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.listen()
		client := rig.Start(w, child("client", w.client, l.Addr().String()))
		server := w.request(l)
		server.postRecv()
		check(w, server.Accept(w.ctx, nil))
		check(w, client.Process.Kill())
		w.wantError(server.awaitEnd(), rdmacm.ErrDisconnected)
		check(w, server.Disconnect(w.ctx))
		server.wantFlushed()

		client = rig.Start(w, child("client", w.client, l.Addr().String()))
		server = w.request(l)
		check(w, client.Process.Kill())
		w.wantRejected(server.awaitEnd(), rdmacm.RejectTimeout)
	})
}

// stoppedServer returns a process that listens at port 7471, and has one connection.
func (w *world) stoppedServer() (server *rig.Process, client *end) {
	w.Helper()
	server = rig.Start(w, child("server", w.server, w.at(7471)))
	server.AwaitOutput("listening")
	client = w.resolve(w.at(7471))
	check(w, client.Connect(w.ctx, nil))
	server.AwaitOutput("accept: <nil>")
	check(w, server.Process.Signal(syscall.SIGSTOP))
	check(w, unix.Waitid(unix.P_PID, server.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
	return server, client
}

func TestServerIsStopped(t *testing.T) {
	everywhere(t, func(w *world) {
		server, old := w.stoppedServer()
		old.do(verbs.SendWR{Opcode: verbs.OpRDMAWrite})
		patient := w.resolve(w.at(7471))
		connected := background(func() error { return patient.Connect(w.ctx, nil) })
		brief, cancel := context.WithTimeout(w.ctx, 300*time.Millisecond)
		defer cancel()
		w.wantError(w.resolve(w.at(7471)).Connect(brief, nil), context.DeadlineExceeded)

		check(w, server.Process.Signal(syscall.SIGCONT))
		check(w, <-connected)
		patient.do(verbs.SendWR{Opcode: verbs.OpRDMAWrite})
	})
}

func TestStoppedServerIsKilled(t *testing.T) {
	everywhere(t, func(w *world) {
		server, old := w.stoppedServer()
		waiting := w.resolve(w.at(7471))
		connected := background(func() error { return waiting.Connect(w.ctx, nil) })
		check(w, server.Process.Kill())
		w.wantError(<-connected, syscall.ECONNREFUSED)
		w.wantError(old.awaitEnd(), rdmacm.ErrDisconnected)
		w.listenAt(w.at(7471))
	})
}

// impatient still leaves a loaded machine time to make the connection.
var impatient = &hca.Config{CMTimeout: 2 * time.Second}

func TestEveryPacketIsLost(t *testing.T) {
	t.Parallel()
	w := twoHosts(t, nil, impatient)
	client, server := w.connect()
	a := w.attempt(nil)
	w.setMishaps(w.client, ctl.Mishaps{Loss: 1})
	w.setMishaps(w.server, ctl.Mishaps{Loss: 1})
	back := &world{t, w.ctx, w.server, w.client, client.LocalAddr().Addr()}
	caller := back.resolve(back.listen().Addr().String())
	for _, e := range []*end{server, a.server, caller} {
		e.postRecv()
	}
	accepted := background(func() error { return a.server.Accept(w.ctx, nil) })
	connected := background(func() error { return caller.Connect(w.ctx, nil) })
	w.wantError(server.Disconnect(w.ctx), syscall.ETIMEDOUT, "no answer in 2s")
	w.wantError(server.Err(), rdmacm.ErrDisconnected)
	check(t, server.AwaitTimewait(w.ctx))
	w.wantError(<-accepted, syscall.ETIMEDOUT)
	w.wantError(<-connected, syscall.ETIMEDOUT, "firewall", "hcactl ping")
	for _, e := range []*end{server, a.server, caller} {
		e.wantFlushed()
	}
	check(t, client.Err()) // there is no keepalive
}

func TestPeerThatNeverDisconnects(t *testing.T) {
	t.Parallel()
	w := oneHost(t, impatient)
	client, server := w.connect()
	w.wantError(client.Disconnect(w.ctx), syscall.ETIMEDOUT, "has not disconnected in turn")
	check(t, server.Disconnect(w.ctx))
}

func TestConnectingUnderLoss(t *testing.T) {
	t.Parallel()
	w := twoHosts(t, nil, nil)
	w.setMishaps(w.client, ctl.Mishaps{Seed: 1, Loss: 0.2, Duplicate: 0.1, Reorder: 0.1})
	w.setMishaps(w.server, ctl.Mishaps{Seed: 2, Loss: 0.2, Duplicate: 0.1, Reorder: 0.1})
	var attempts []attempt
	var results []<-chan error
	for range 12 {
		a := w.attempt(nil)
		attempts, results = append(attempts, a), append(results, a.connected, background(func() error { return a.server.Accept(w.ctx, nil) }))
	}
	for _, result := range results {
		check(t, <-result)
	}
	for _, a := range attempts {
		near, far := a.client.attr(), a.server.attr()
		want(t, "the client's idea of its peer", [3]any{near.DestQPN, near.SQPSN, near.RQPSN}, [3]any{a.server.qp.Num(), far.RQPSN, far.SQPSN})
	}
	results = nil
	for _, a := range attempts {
		results = append(results, background(func() error { return a.client.Disconnect(w.ctx) }), background(func() error {
			<-a.server.Done()
			return errors.Join(a.server.Disconnect(w.ctx), a.server.AwaitTimewait(w.ctx))
		}))
	}
	for _, result := range results {
		check(t, <-result)
	}
	if w.counts(w.client).Drops["injected"] == 0 {
		t.Error("nothing was lost")
	}
}

func twoDaemons(t *testing.T) (w *world, far *rig.Daemon) {
	address := udp.RandomLoopback()
	near := rig.StartDaemon(t, rig.Machine{}, "--listen", udp.RandomLoopback().String())
	far = rig.StartDaemon(t, rig.Machine{}, "--listen", address.String())
	return between(t, near, far, address), far
}

func TestDaemonIsKilled(t *testing.T) {
	t.Parallel()
	w, far := twoDaemons(t)
	l := w.listen()
	client, server := w.connectTo(l, l.Addr().String())
	a := w.ask(w.ctx, l, l.Addr().String(), nil)
	waiter := background(func() error { _, err := l.GetRequest(w.ctx); return err })
	check(t, far.Cmd.Process.Kill())
	far.AwaitExit()
	for _, err := range []error{<-waiter, server.awaitEnd(), server.AwaitTimewait(w.ctx), server.Disconnect(w.ctx), a.server.Accept(w.ctx, nil)} {
		w.wantError(err, syscall.ENODEV, "start it again")
	}
	w.wantError(<-a.connected, syscall.EHOSTUNREACH, "hcad --listen")
	w.wantError(client.Disconnect(w.ctx), syscall.EHOSTUNREACH, "hcad --listen")
	w.wantError(client.Err(), rdmacm.ErrDisconnected)

	// A new daemon serves, while the old one's identifiers are still open.
	rig.Start(t, far.Client("cmd/hcad", "--listen", w.address.String())).AwaitOutput("msg=ready")
	_, err := rdmacm.Listen(w.ctx, ":0", &rdmacm.Config{Device: server.Device()})
	w.wantError(err, syscall.ENODEV, "open the device anew")
	client, server = w.connect()
	client.transfer(server)
}

func TestDaemonThatShutsDownTakesLeave(t *testing.T) {
	t.Parallel()
	w, far := twoDaemons(t)
	client, _ := w.connect()
	check(t, far.Cmd.Process.Signal(syscall.SIGTERM))
	w.wantError(client.awaitEnd(), rdmacm.ErrDisconnected)
}
