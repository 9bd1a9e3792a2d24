//go:build linux

package softroce

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

const (
	memorySize = 2 << 20 // as in peer.c
	qkey       = 0x1a2b3c4d
	// firstPSN is the guest's, and wraps within a few packets.
	firstPSN = 1<<24 - 5
)

// end is a queue pair with a region, of either implementation. Offsets are into that region.
type end interface {
	identity() identity
	ready(peer identity, cfg *verbs.ConnectConfig)
	store(offset int, data []byte)
	load(offset, length int) []byte
	receive(offset, length int)
	post(request)
	await() verbs.WC
}

// identity is what an end's peer needs to know of it.
type identity struct {
	verbs.Endpoint
	region verbs.RemoteRegion
}

type request struct {
	op             verbs.Opcode
	offset, length int
	remote         verbs.RemoteAddr
	imm            uint32
	operand, swap  uint64 // operand is what an atomic adds, or compares with
}

// roles says which implementation makes the requests.
type roles struct {
	*link
	softhcaRequests bool
}

type pair struct {
	roles
	t                    *testing.T
	kind                 verbs.QPType
	requester, responder end
	random               *rand.ChaCha8
}

// connect returns new queue pairs that are ready for each other. adjust may be nil.
func (r roles) connect(t *testing.T, kind verbs.QPType, adjust func(*verbs.ConnectConfig)) *pair {
	cfg := verbs.DefaultConnectConfig()
	cfg.PathMTU, cfg.Timeout, cfg.MinRNRTimer = verbs.MTU1024, 19, 20 // 2 s and 10 ms, for an emulated processor
	if adjust != nil {
		adjust(cfg)
	}
	p := &pair{roles: r, t: t, kind: kind, random: rand.NewChaCha8([32]byte{})}
	p.requester, p.responder = r.peer.newEnd(t, kind, r.guest), newOwnEnd(t, r.device, kind, (*verbs.PD).CreateQP)
	if r.softhcaRequests {
		p.requester, p.responder = p.responder, p.requester
	}
	p.requester.ready(p.responder.identity(), cfg)
	p.responder.ready(p.requester.identity(), cfg)
	return p
}

// fill stores new random bytes at an end, and returns them.
func (p *pair) fill(e end, offset, length int) []byte {
	data := make([]byte, length)
	_, _ = p.random.Read(data)
	e.store(offset, data)
	return data
}

// target returns the address of an offset at the responder.
func (p *pair) target(offset int) verbs.RemoteAddr {
	return p.responder.identity().region.At(uint64(offset))
}

func wantSuccess(t *testing.T, e end, op verbs.WCOpcode) verbs.WC {
	t.Helper()
	wc := e.await()
	if wc.Status != verbs.StatusSuccess || wc.Opcode != op {
		t.Fatalf("got %v with %v, want %v with success", wc.Opcode, wc.Status, op)
	}
	return wc
}

func wantStatus(t *testing.T, e end, status verbs.Status) {
	t.Helper()
	if wc := e.await(); wc.Status != status {
		t.Fatalf("got %v, want %v", wc.Status, status)
	}
}

func wantMemory(t *testing.T, e end, offset int, want []byte) {
	t.Helper()
	got := e.load(offset, len(want))
	for i := range want {
		if got[i] != want[i] {
			t.Fatalf("byte %d of %d is %#x, want %#x", i, len(want), got[i], want[i])
		}
	}
}

// ownEnd is an end on softhca.
type ownEnd struct {
	t  *testing.T
	pd *verbs.PD
	mr *verbs.MR
	cq *verbs.CQ
	qp *verbs.QP
	to verbs.UDDest
}

// newOwnEnd makes one whose queue pair comes from create.
func newOwnEnd(t *testing.T, device *verbs.Device, kind verbs.QPType, create func(*verbs.PD, verbs.QPInitAttr) (*verbs.QP, error)) *ownEnd {
	e := &ownEnd{t: t}
	var err error
	e.pd, err = device.AllocPD()
	rig.Check(t, err)
	e.mr, err = e.pd.AllocMR(memorySize, verbs.AccessLocalWrite|verbs.DefaultConnectConfig().AccessFlags)
	rig.Check(t, err)
	e.cq, err = device.CreateCQ(verbs.CQInitAttr{CQE: 256})
	rig.Check(t, err)
	e.qp, err = create(e.pd, verbs.QPInitAttr{Type: kind, SendCQ: e.cq, RecvCQ: e.cq, SignalAll: true})
	rig.Check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("softhca's queue pair: %v", e.qp.Explain())
		}
		_ = e.qp.Close() // the rest goes with the device
	})
	return e
}

func (e *ownEnd) identity() identity { return identity{e.qp.Endpoint(), e.mr.Remote()} }

func (e *ownEnd) ready(peer identity, cfg *verbs.ConnectConfig) {
	if e.qp.Type() != verbs.UD {
		rig.Check(e.t, e.qp.Connect(peer.Endpoint, cfg))
		return
	}
	rig.Check(e.t, e.qp.Activate(qkey))
	ah, err := e.pd.CreateAH(peer.AHAttr(1))
	rig.Check(e.t, err)
	e.to = verbs.UDDest{AH: ah, QPN: peer.QPN, QKey: qkey}
}

func (e *ownEnd) store(offset int, data []byte) { copy(e.mr.Bytes()[offset:], data) }

func (e *ownEnd) load(offset, length int) []byte { return bytes.Clone(e.mr.Bytes()[offset:][:length]) }

func (e *ownEnd) receive(offset, length int) {
	_, err := e.qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{e.mr.SGE(offset, length)}})
	rig.Check(e.t, err)
}

func (e *ownEnd) post(r request) {
	_, err := e.qp.PostSend(verbs.SendWR{
		Opcode: r.op, SGList: []verbs.SGE{e.mr.SGE(r.offset, r.length)}, Remote: r.remote, Imm: r.imm,
		Add: r.operand, Compare: r.operand, Swap: r.swap, UD: e.to,
	})
	rig.Check(e.t, err)
}

func (e *ownEnd) await() verbs.WC {
	e.t.Helper()
	var wcs [1]verbs.WC
	_, err := e.cq.Wait(patiently(e.t), wcs[:])
	rig.Check(e.t, err)
	return wcs[0]
}
