//go:build linux

package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func write(t *testing.T, from, to *verbstest.End, size int) {
	t.Helper()
	copy(from.MR.Bytes(), "payload")
	must(from.QP.PostSend(verbs.SendWR{
		Opcode: verbs.OpRDMAWrite, Flags: verbs.SendSignaled, SGList: []verbs.SGE{from.MR.SGE(0, size)}, Remote: to.MR.Remote().At(0),
	}))
	if wc := from.Wait(); wc.Err() != nil || !bytes.HasPrefix(to.MR.Bytes(), []byte("payload")) {
		t.Fatalf("the write ended in %v", wc.Status)
	}
}

func TestPairsAreOnTheirHosts(t *testing.T) {
	t.Setenv("HCAD_HOST", "elsewhere") // of some other daemon
	f := verbstest.New(t, &hca.Config{Fabric: fourHosts + ",link=qdr4x"})
	a, b := f.Pair(nil)
	c, d := f.On("HOST3").PairWith(f.On("host2"), nil)
	e, g := f.On("host2").Pair(nil)
	var hosts []string
	for _, end := range []*verbstest.End{a, b, c, d, e, g} {
		hosts = append(hosts, end.Device.Info().Host)
	}
	if got := strings.Join(hosts, " "); got != "host0 host1 host3 host2 host2 host2" {
		t.Errorf("the ends are on %s", got)
	}
	write(t, b, a, 1000)
	write(t, c, d, 3000)
	if sent := sentOn(t, f); !slices.Equal(sent, []uint64{0, 1000, 0, 3000}) {
		t.Errorf("the hosts sent %v B", sent)
	}
	f.On("host3").SetPortState("", 1, false)
	if near, far := must(a.Device.QueryPort(1)), must(c.Device.QueryPort(1)); near.Rate != 32 || near.State == far.State {
		t.Errorf("the ports are %+v and %+v", near, far)
	}

	a, b = verbstest.New(t, nil).Pair(nil)
	write(t, a, b, 8)
}

func TestEachRailCarriesItsOwnTraffic(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Fabric: "crossbar:hosts=2,adapters=2"})
	a, b := f.Pair(nil)
	c, d := f.Pair(&verbstest.PairConfig{Device: "hca1"})
	write(t, a, b, 100)
	f.On("host0").SetPortState("hca0", 1, false)
	write(t, c, d, 200)
	if sent := sentOn(t, f); !slices.Equal(sent, []uint64{100, 200, 0, 0}) {
		t.Errorf("the ports sent %v B", sent)
	}
}

func TestEachHostHasItsOwnPortNumbers(t *testing.T) {
	f, ctx := verbstest.New(t, &hca.Config{Fabric: fourHosts, Slowdown: 10_000}), patiently(t)
	on := func(host string) *rdmacm.Config {
		return &rdmacm.Config{Socket: f.Config().Socket, Host: host}
	}
	at := func(host string) string { return netip.AddrPortFrom(f.On(host).Addr(), 7471).String() }
	for _, host := range []string{"host1", "host2"} {
		listener := must(rdmacm.ListenStream(ctx, ":7471", on(host)))
		served := make(chan struct{})
		defer func() { _ = listener.Close(); <-served }()
		go func() {
			defer close(served)
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = fmt.Fprint(conn, host) // the client checks it
				_ = conn.Close()
			}
		}()
	}
	for _, c := range []struct{ from, addr, want string }{
		{"host0", at("host1"), "host1"}, {"host0", at("host2"), "host2"}, {"host2", "127.0.0.1:7471", "host2"},
	} {
		conn := must(rdmacm.Dial(ctx, c.addr, on(c.from)))
		if got := string(must(io.ReadAll(conn))); got != c.want {
			t.Errorf("from %s, %s reaches %q", c.from, c.addr, got)
		}
		rig.Check(t, conn.Close())
	}
	if _, err := rdmacm.Dial(ctx, at("host3"), on("host0")); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a host with no listener gave %v", err)
	}
}

func TestMulticastReachesMembersOnOtherHosts(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Fabric: "fattree:hosts=8"})
	group, datagrams := verbs.Endpoint{GID: netip.MustParseAddr("ff0e::1").As16(), LID: 0xc001}, &verbstest.PairConfig{Type: verbs.UD}
	var ends []*verbstest.End
	for _, host := range []string{"host0", "host1", "host7"} {
		e := f.On(host).End(datagrams)
		rig.Check(t, e.QP.Activate(verbstest.QKey))
		ends = append(ends, e)
	}
	for _, e := range ends[1:] {
		rig.Check(t, e.QP.AttachMcast(group.GID, group.LID))
		defer func() { rig.Check(t, e.QP.DetachMcast(group.GID, group.LID)) }()
		must(e.QP.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{e.MR.SGE(0, 100)}}))
	}
	path := group.AHAttr(1)
	path.IsGlobal, path.GRH.DGID = true, group.GID
	ah := must(ends[0].PD.CreateAH(path))
	defer ah.Close()
	must(ends[0].QP.PostSend(verbs.SendWR{
		Opcode: verbs.OpSend, Inline: []byte("to all"), UD: verbs.UDDest{AH: ah, QPN: verbs.MulticastQPN, QKey: verbstest.QKey},
	}))
	for _, e := range ends[1:] {
		if wc := e.Wait(); wc.Err() != nil || string(e.MR.Bytes()[verbs.GRHSize:wc.ByteLen]) != "to all" {
			t.Errorf("%s got %+v", e.Device.Info().Host, wc)
		}
	}
}

// listening is a test that keeps its log.
type listening struct {
	testing.TB
	log *strings.Builder
}

func (l listening) Log(args ...any) { fmt.Fprintln(l.log, args...) }

// tooFast is a fabric that no machine keeps up with.
const tooFast = "crossbar:hosts=2,link=10Tbps/1ns"

func TestATestHearsThatItsDaemonWasBehind(t *testing.T) {
	var log strings.Builder
	t.Run("too fast", func(t *testing.T) {
		a, b := verbstest.New(listening{t, &log}, &hca.Config{Fabric: tooFast}).Pair(nil)
		write(t, a, b, 60_000)
	})
	wantWords(t, log.String(), "did not keep up", "a slowdown of")
}

func TestInstantLinksCannotBeBehind(t *testing.T) {
	var log strings.Builder
	t.Run("instant", func(t *testing.T) {
		a, b := verbstest.New(listening{t, &log}, &hca.Config{Fabric: "crossbar:link=instant"}).Pair(nil)
		write(t, a, b, 60_000)
	})
	if log.Len() > 0 {
		t.Errorf("the test was told: %s", &log)
	}
}
