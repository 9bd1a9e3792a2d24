//go:build linux

package verbstest_test

import (
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestEachRoCEPortHasALoopbackAddressOfItsOwn(t *testing.T) {
	cfg := &hca.Config{Devices: 2, Ports: 2, Listen: []string{"replaced"}}
	seen := map[netip.Addr]bool{}
	for range 2 {
		fabric := verbstest.NewRoCE(t, cfg)
		for _, name := range []string{"hca0", "hca1"} {
			device := fabric.Open(name)
			for port := 1; port <= 2; port++ {
				gid, err := device.QueryGID(port, 0)
				rig.Check(t, err)
				address, first := netip.AddrFrom16(gid).Unmap(), name == "hca0" && port == 1
				if !address.IsLoopback() || seen[address] || first != (address == fabric.Addr()) {
					t.Errorf("%s port %d is at %v, after %v; Addr is %v", name, port, address, seen, fabric.Addr())
				}
				seen[address] = true
			}
		}
	}
	if cfg.Listen[0] != "replaced" {
		t.Errorf("the caller's Listen has become %v", cfg.Listen)
	}
}

func TestPairWithJoinsTwoHosts(t *testing.T) {
	for _, kind := range []verbs.QPType{verbs.RC, verbs.UC, verbs.UD} {
		here, there := verbstest.NewRoCE(t, nil), verbstest.NewRoCE(t, nil)
		a, b := here.PairWith(there, &verbstest.PairConfig{Type: kind})
		for from, to := range map[*verbstest.End]*verbstest.End{a: b, b: a} {
			rig.Check(t, errOf(to.QP.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{to.MR.SGE(0, 64)}})))
			rig.Check(t, errOf(from.QP.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Flags: verbs.SendSignaled, Inline: []byte("hello"), UD: from.Peer})))
			sent, received := from.Wait(), to.Wait()
			if sent.Err() != nil || received.Err() != nil || !strings.HasSuffix(string(to.MR.Bytes()[:received.ByteLen]), "hello") {
				t.Errorf("%v: the completions are %+v and %+v", kind, sent, received)
			}
		}
		if near, far := here.Counters(), there.Counters(); near.DaemonRequests != 1 || far.DaemonRequests != 1 {
			t.Errorf("%v: each host should have run one request; the counters are %+v and %+v", kind, near, far)
		}
	}
}

// stopper is a recorder whose Fatal ends only a goroutine.
type stopper struct{ *recorder }

func (s stopper) Fatal(args ...any) {
	s.Errorf("%v", args)
	runtime.Goexit()
}

func TestPairWithNeedsRoCE(t *testing.T) {
	r, done := &recorder{TB: t}, make(chan struct{})
	here, there := verbstest.NewRoCE(stopper{r}, nil), verbstest.New(t, nil)
	go func() {
		defer close(done)
		here.PairWith(there, nil)
	}()
	<-done
	if r.end(); !strings.Contains(r.errors, "both come from NewRoCE") {
		t.Errorf("it reported %q", r.errors)
	}
}

func TestAddrIsWhereRDMACMListens(t *testing.T) {
	for _, fabric := range []*verbstest.Fabric{verbstest.New(t, nil), verbstest.NewRoCE(t, nil)} {
		listener, err := rdmacm.Listen(t.Context(), netip.AddrPortFrom(fabric.Addr(), 0).String(), &rdmacm.Config{Socket: fabric.Config().Socket})
		rig.Check(t, err)
		if got := listener.Addr().Addr(); got != fabric.Addr() {
			t.Errorf("it listens at %v, want %v", got, fabric.Addr())
		}
		rig.Check(t, listener.Close())
	}
}
