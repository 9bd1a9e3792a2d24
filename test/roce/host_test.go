//go:build linux

package roce

import (
	"bytes"
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/verbs"
)

func TestMain(m *testing.M) { rig.Main(m) }

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		rig.Check(t, err)
		return value
	}
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(text, w) {
			t.Errorf("%q lacks %q", text, w)
		}
	}
}

const (
	allRights            = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
	qkey      verbs.QKey = 0x5ec2e7
	// secret fills the memory that no peer may read or change.
	secret = 0xa5
)

// host is a daemon, with the test as its client.
type host struct {
	*rig.Daemon
	t       *testing.T
	address netip.Addr
	device  *verbs.Device
	pd      *verbs.PD
	cq      *verbs.CQ
}

func startHost(t *testing.T, flags ...string) *host {
	return startHostOn(t, rig.Machine{}, udp.RandomLoopback(), flags...)
}

func startHostOn(t *testing.T, m rig.Machine, address netip.Addr, flags ...string) *host {
	t.Helper()
	return join(t, rig.StartDaemon(t, m, append(flags, "--listen", address.String())...))
}

func join(t *testing.T, d *rig.Daemon) *host {
	t.Helper()
	h := &host{Daemon: d, t: t, address: netip.MustParseAddr(d.Counts().Address)}
	h.device = must(verbs.Open(t.Context(), "", h.Config()))(t)
	t.Cleanup(func() { _ = h.device.Close() })
	h.pd, h.cq = must(h.device.AllocPD())(t), must(h.device.CreateCQ(verbs.CQInitAttr{CQE: 4096}))(t)
	return h
}

func (h *host) alloc(size int) *verbs.MR { return must(h.pd.AllocMR(size, allRights))(h.t) }

func (h *host) newQP(kind verbs.QPType) *verbs.QP {
	return must(h.pd.CreateQP(verbs.QPInitAttr{Type: kind, SendCQ: h.cq, RecvCQ: h.cq}))(h.t)
}

// connect returns a queue pair that is ready for a mock peer, and never sends a request twice.
func (h *host) connect(kind verbs.QPType, p *peer) *verbs.QP {
	h.t.Helper()
	q, cfg := h.newQP(kind), verbs.DefaultConnectConfig()
	if cfg.Timeout = 0; kind == verbs.UD {
		rig.Check(h.t, q.Activate(qkey))
	} else {
		rig.Check(h.t, q.Connect(p.endpoint(), cfg))
	}
	return q
}

// pairWith returns a queue pair that is connected to one on another host.
func (h *host) pairWith(other *host, kind verbs.QPType) *verbs.QP {
	own, others := h.newQP(kind), other.newQP(kind)
	cfg := verbs.DefaultConnectConfig()
	cfg.Timeout = 18 // a loaded machine can stall a daemon
	rig.Check(h.t, own.Connect(others.Endpoint(), cfg))
	rig.Check(h.t, others.Connect(own.Endpoint(), cfg))
	return own
}

func (h *host) write(q *verbs.QP, from verbs.SGE, to verbs.RemoteAddr) {
	h.t.Helper()
	must(q.PostSend(verbs.SendWR{Opcode: verbs.OpRDMAWrite, Flags: verbs.SendSignaled, SGList: []verbs.SGE{from}, Remote: to}))(h.t)
}

// wait returns the next completion, which must be a success.
func (h *host) wait() verbs.WC {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), rig.Patience)
	defer cancel()
	var wc [1]verbs.WC
	must(h.cq.Wait(ctx, wc[:]))(h.t)
	rig.Check(h.t, wc[0].Err())
	return wc[0]
}

// vault is a buffer of which a peer may have only the middle.
type vault struct {
	whole []byte
	open  *verbs.MR
	// These cover all of it, and each lacks something.
	localOnly, foreign *verbs.MR
	closed             verbs.RKey
}

const openAt, openSize = 4096, 1024

// newVault uses the daemon's mapping of shared memory, or its system calls for private memory.
func (h *host) newVault(shared bool) *vault {
	v := &vault{whole: make([]byte, 3*openAt)}
	if shared {
		v.whole = must(h.pd.AllocMR(len(v.whole), verbs.AccessLocalWrite))(h.t).Bytes()
	}
	copy(v.whole, bytes.Repeat([]byte{secret}, len(v.whole)))
	register := func(pd *verbs.PD, b []byte, access verbs.Access) *verbs.MR {
		return must(pd.RegMR(b, verbs.MRAttr{Access: access}))(h.t)
	}
	v.open = register(h.pd, v.whole[openAt:][:openSize], allRights)
	clear(v.open.Bytes())
	v.localOnly, v.foreign = register(h.pd, v.whole, verbs.AccessLocalWrite), register(must(h.device.AllocPD())(h.t), v.whole, allRights)
	gone := register(h.pd, v.whole, allRights)
	v.closed = gone.RKey()
	rig.Check(h.t, gone.Close())
	return v
}

func (v *vault) wantIntact(t *testing.T) {
	t.Helper()
	if n := bytes.Count(v.whole[:openAt], []byte{secret}) + bytes.Count(v.whole[openAt+openSize:], []byte{secret}); n != len(v.whole)-openSize {
		t.Errorf("%d B outside the key have changed", len(v.whole)-openSize-n)
	}
}
