//go:build linux

package connect

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func withPortOf(l *rdmacm.Listener, host any) string { return fmt.Sprint(host, ":", l.Addr().Port()) }

func (w *world) wantReached(l *rdmacm.Listener, host any) {
	w.Helper()
	client, server := w.connectTo(l, withPortOf(l, host))
	want(w, "the server's address", server.LocalAddr(), client.RemoteAddr())
	want(w, "the client's address", client.LocalAddr(), server.RemoteAddr())
	client.transfer(server)
}

func (w *world) wantElsewhere(l *rdmacm.Listener, host any) {
	w.Helper()
	w.wantRejected(w.resolve(withPortOf(l, host)).Connect(w.ctx, nil), rdmacm.RejectConsumer)
}

func TestNamesOfThisHost(t *testing.T) {
	t.Parallel()
	w := oneHost(t, nil)
	for _, tt := range []struct{ listen, reach, miss string }{
		{"", ",localhost,127.0.0.1,127.9.9.9,[::1],0.0.0.0,[::]", ""},
		{"[::]", ",localhost,[::1]", ""},
		{"0.0.0.0", ",localhost,0.0.0.0,[::ffff:127.0.0.1]", "[::1]"},
		{"localhost", ",localhost,127.0.0.1", "127.9.9.9"},
		{"[::1]", "[::1],[::]", "127.0.0.1"},
	} {
		l := w.listenAt(tt.listen + ":0")
		for host := range strings.SplitSeq(tt.reach, ",") {
			w.wantReached(l, host)
		}
		if tt.miss != "" {
			w.wantElsewhere(l, tt.miss)
		}
	}
}

func TestWildcardsOnARoCEHost(t *testing.T) {
	t.Parallel()
	w := twoHosts(t, nil, nil)
	every, every4, private := w.listenAt(":0"), w.listenAt("0.0.0.0:0"), w.listenAt("[::1]:0")
	w.wantReached(every, w.address)
	w.wantReached(every4, w.address)
	w.wantElsewhere(private, w.address)

	w.client = w.server
	for _, host := range []any{"", "[::]", "[::1]", w.address} {
		w.wantReached(every, host)
	}
	w.wantReached(every4, "")
	w.wantReached(private, "[::1]")
}

func TestPorts(t *testing.T) {
	everywhere(t, func(w *world) {
		l, other := w.listen(), w.listen()
		if l.Addr().Port() == 0 || l.Addr() == other.Addr() {
			w.Errorf("port 0 gave %v and %v", l.Addr(), other.Addr())
		}
		for _, host := range []any{w.address, "", "0.0.0.0"} {
			_, err := rdmacm.Listen(w.ctx, withPortOf(l, host), &w.server)
			w.wantError(err, syscall.EADDRINUSE, "choose another port")
		}
		w.listenAt(withPortOf(l, "[::1]"))
		check(w, l.Close())
		want(w, "the address, used again", w.listenAt(l.Addr().String()).Addr(), l.Addr())
	})
}

func TestAddressesThatAreMalformed(t *testing.T) {
	w := oneHost(t, nil)
	for addr, words := range map[string]string{
		"": "HOST:PORT", "127.0.0.1": "HOST:PORT", "::1:7471": "HOST:PORT", "127.0.0.1:65536": "0 to 65535", ":-1": "0 to 65535",
	} {
		_, err := rdmacm.Resolve(w.ctx, addr, &w.client)
		w.wantError(err, syscall.EINVAL, words)
		_, err = rdmacm.Listen(w.ctx, addr, &w.server)
		w.wantError(err, syscall.EINVAL, words)
	}
}

func TestSeveralDevices(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, *hca.Config) *verbstest.Fabric{"infiniband": verbstest.New, "roce": verbstest.NewRoCE} {
		t.Run(name, func(t *testing.T) {
			f := start(t, &hca.Config{Devices: 2})
			first, second := f.Open("hca0"), f.Open("hca1")
			gid, err := second.QueryGID(1, 1)
			check(t, err)
			w := &world{t, patiently(t), on(f), on(f), netip.AddrFrom16(gid).Unmap()}

			client, server := w.connect()
			want(t, "the device that the address chooses", server.Device().Info().Name, "hca1")
			want(t, "the device of a second identifier", client.Device(), server.Device())

			w.client, w.server = rdmacm.Config{Device: first}, rdmacm.Config{Device: second}
			l := w.listenAt(":0")
			client, server = w.connectTo(l, withPortOf(l, w.address))
			want(t, "the pair of devices", [2]*verbs.Device{client.Device(), server.Device()}, [2]*verbs.Device{first, second})
			client.transfer(server)
			server.transfer(client)
			w.wantElsewhere(l, f.Addr())

			_, err = rdmacm.Listen(w.ctx, withPortOf(l, f.Addr()), &w.server)
			w.wantError(err, syscall.EADDRNOTAVAIL, "use "+w.address.String())
			id, err := rdmacm.Resolve(w.ctx, w.at(7471), &w.client)
			w.closeLater(id, err)
			_, err = id.CreateQP(server.pd, verbs.QPInitAttr{SendCQ: server.cq, RecvCQ: server.cq})
			w.wantError(err, syscall.EINVAL, "identifier's device, hca0")

			f.SetPortState("hca0", 1, false)
			_, err = rdmacm.Resolve(w.ctx, w.at(7471), &w.client)
			w.wantError(err, syscall.ENETDOWN, "hcactl port up")
		})
	}
}

func TestSharedDeviceThatWasClosedIsOpenedAnew(t *testing.T) {
	w := oneHost(t, nil)
	id, err := rdmacm.Resolve(w.ctx, w.at(7471), &w.client)
	w.closeLater(id, err)
	check(t, id.Device().Close())
	client, server := w.connect()
	client.transfer(server)
}

func TestDifferingMTUs(t *testing.T) {
	t.Parallel()
	small := &hca.Config{MTU: 1024}
	client, server := twoHosts(t, small, nil).connect()
	want(t, "the pair of MTUs", [2]verbs.MTU{client.attr().PathMTU, server.attr().PathMTU}, [2]verbs.MTU{verbs.MTU1024, verbs.MTU1024})
	server.transfer(client)

	w := twoHosts(t, nil, small)
	err := w.resolve(w.listen().Addr().String()).Connect(w.ctx, nil)
	w.wantRejected(err, rdmacm.RejectInvalidMTU)
	w.wantError(err, syscall.ECONNREFUSED, "--mtu")
}

func TestNoDaemonAtThePeer(t *testing.T) {
	t.Parallel()
	// Only the network's refusal can end these within the test's patience.
	w := twoHosts(t, &hca.Config{CMTimeout: 10 * rig.Patience}, nil)
	w.address = udp.RandomLoopback()
	for _, w.client.PortSpace = range []rdmacm.PortSpace{rdmacm.TCP, rdmacm.UDP} {
		w.wantError(w.resolve(w.at(7471)).Connect(w.ctx, nil), syscall.EHOSTUNREACH, "hcad --listen "+w.address.String())
	}
}

func TestMachineWithoutListen(t *testing.T) {
	t.Parallel()
	here, there := rig.Network(t, 1500)
	here.Firewall(t, "output", "meta l4proto udp counter")
	d := rig.StartDaemon(t, here)
	w := between(t, d, d, here.IPv4)
	every := w.listenAt(":0")
	for _, host := range []string{here.IPv4.String(), "[" + here.IPv6.String() + "]"} {
		w.wantReached(every, host)
		own := w.listenAt(host + ":0")
		w.wantReached(own, host)
		w.wantElsewhere(own, "localhost")
	}
	for _, w.address = range []netip.Addr{there.IPv4, there.IPv6} {
		_, err := rdmacm.Resolve(w.ctx, w.at(7471), &w.client)
		w.wantError(err, syscall.EHOSTUNREACH, "--listen on both machines")
		_, err = rdmacm.Listen(w.ctx, w.at(7471), &w.server)
		w.wantError(err, syscall.EADDRNOTAVAIL, "leave the host out")
	}
	if rules := rig.Run(t, here.Command("nft", "list", "ruleset")); !strings.Contains(rules, "counter packets 0 ") {
		t.Errorf("the daemon sent something:\n%s", rules)
	}
}

func TestTwoMachines(t *testing.T) {
	t.Parallel()
	here, there := rig.Network(t, 1500)
	for name, tt := range map[string]struct{ here, there, otherVersion, group netip.Addr }{
		"IPv4": {here.IPv4, there.IPv4, there.IPv6, netip.MustParseAddr("239.1.2.3")},
		"IPv6": {here.IPv6, there.IPv6, there.IPv4, netip.MustParseAddr("ff0e::1")},
	} {
		t.Run(name, func(t *testing.T) {
			w := between(t, rig.StartDaemon(t, here, "--listen", tt.here.String()), rig.StartDaemon(t, there, "--listen", tt.there.String()), tt.there)
			l := w.listenAt(":0")
			client, server := w.connectTo(l, w.at(l.Addr().Port()))
			want(t, "the client's address", server.RemoteAddr().Addr(), tt.here)
			client.transfer(server)
			server.transfer(client)
			client.disconnect(server)

			_, err := rdmacm.Resolve(w.ctx, netip.AddrPortFrom(tt.otherVersion, 7471).String(), &w.client)
			w.wantError(err, syscall.EHOSTUNREACH, "both must be IPv4 addresses or both IPv6")

			private := w.listenAt("localhost:0")
			w.wantRejected(w.resolve(w.at(private.Addr().Port())).Connect(w.ctx, nil), rdmacm.RejectConsumer)
			inside := *w
			inside.client = w.server
			inside.wantReached(private, "localhost")

			w.checkMulticast(tt.group)
			client, server = w.connect()
			server.postRecv()
			client.sendTo(client.Destination(), "hello")
			server.wantDatagram("hello")
		})
	}
}
