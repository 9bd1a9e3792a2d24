//go:build linux

package connect

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/devices"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbstest"
)

var check = rig.Check

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

// world is a client's daemon and a server's, which may be the same.
type world struct {
	*testing.T
	ctx            context.Context
	client, server rdmacm.Config
	address        netip.Addr // the server's
}

// between returns the world of daemons that are processes.
func between(t *testing.T, client, server *rig.Daemon, address netip.Addr) *world {
	t.Cleanup(func() {
		devices.Release(client.Socket)
		devices.Release(server.Socket)
	})
	return &world{t, patiently(t), rdmacm.Config{Socket: client.Socket}, rdmacm.Config{Socket: server.Socket}, address}
}

func oneHost(t *testing.T, cfg *hca.Config) *world {
	f := verbstest.New(t, cfg)
	return &world{t, patiently(t), on(f), on(f), f.Addr()}
}

func twoHosts(t *testing.T, client, server *hca.Config) *world {
	near, far := verbstest.NewRoCE(t, client), verbstest.NewRoCE(t, server)
	return &world{t, patiently(t), on(near), on(far), far.Addr()}
}

func on(f *verbstest.Fabric) rdmacm.Config { return rdmacm.Config{Socket: f.Config().Socket} }

// everywhere runs a test on one host that is on no network, and between two.
func everywhere(t *testing.T, test func(w *world)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { t.Parallel(); test(oneHost(t, nil)) })
	t.Run("udp", func(t *testing.T) { t.Parallel(); test(twoHosts(t, nil, nil)) })
}

func (w *world) useDatagrams() { w.client.PortSpace, w.server.PortSpace = rdmacm.UDP, rdmacm.UDP }

func (w *world) at(port uint16) string { return netip.AddrPortFrom(w.address, port).String() }

func (w *world) closeLater(c interface{ Close() error }, err error) {
	w.Helper()
	check(w, err)
	w.Cleanup(func() { check(w, c.Close()) })
}

func (w *world) listenAt(addr string) *rdmacm.Listener {
	w.Helper()
	l, err := rdmacm.Listen(w.ctx, addr, &w.server)
	w.closeLater(l, err)
	return l
}

func (w *world) listen() *rdmacm.Listener { w.Helper(); return w.listenAt(w.at(0)) }

func (w *world) resolve(addr string) *end {
	w.Helper()
	id, err := rdmacm.Resolve(w.ctx, addr, &w.client)
	check(w, err)
	return w.equip(id)
}

func (w *world) request(l *rdmacm.Listener) *end {
	w.Helper()
	id, err := l.GetRequest(w.ctx)
	check(w, err)
	return w.equip(id)
}

// attempt is a connection whose request has arrived, and has not been answered.
type attempt struct {
	client, server *end
	connected      <-chan error
}

func (w *world) ask(ctx context.Context, l *rdmacm.Listener, addr string, p *rdmacm.ConnParam) attempt {
	w.Helper()
	client := w.resolve(addr)
	arrival, failed := context.WithCancelCause(w.ctx)
	defer failed(nil)
	connected := background(func() (err error) {
		if err = client.Connect(ctx, p); err != nil {
			failed(err)
		}
		return err
	})
	id, err := l.GetRequest(arrival)
	if err != nil {
		w.Fatalf("no request came: %v: %v", err, context.Cause(arrival))
	}
	return attempt{client, w.equip(id), connected}
}

func (w *world) attempt(p *rdmacm.ConnParam) attempt {
	w.Helper()
	l := w.listen()
	return w.ask(w.ctx, l, l.Addr().String(), p)
}

func (w *world) accept(a attempt, p *rdmacm.ConnParam) (client, server *end) {
	w.Helper()
	check(w, a.server.Accept(w.ctx, p))
	check(w, <-a.connected)
	return a.client, a.server
}

func (w *world) connectTo(l *rdmacm.Listener, addr string) (client, server *end) {
	w.Helper()
	return w.accept(w.ask(w.ctx, l, addr, nil), nil)
}

func (w *world) connect() (client, server *end) { w.Helper(); return w.accept(w.attempt(nil), nil) }

func (w *world) setMishaps(at rdmacm.Config, m ctl.Mishaps) {
	w.Helper()
	check(w, ctl.SetLinkMishaps(w.ctx, at.Socket, "", 1, m))
}

func (w *world) counts(at rdmacm.Config) ctl.PortCounts {
	w.Helper()
	counts, err := ctl.Count(w.ctx, at.Socket)
	check(w, err)
	return counts.Ports[0]
}

func background(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

// wantError checks what err matches, and what it says.
func (w *world) wantError(err, kind error, words ...string) {
	w.Helper()
	if !errors.Is(err, kind) {
		w.Fatalf("got %v; want an error that matches %q", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			w.Errorf("%q does not say %q", err, word)
		}
	}
}

// wantRejected returns the rejection's private data.
func (w *world) wantRejected(err error, reason rdmacm.RejectReason) []byte {
	w.Helper()
	rejection, ok := errors.AsType[*rdmacm.RejectError](err)
	if !ok || rejection.Reason != reason {
		w.Fatalf("got %v; want a rejection with reason %d", err, reason)
	}
	return rejection.PrivateData
}

func want[T comparable](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s is %v; want %v", what, got, wanted)
	}
}
