//go:build linux

package conformance

import (
	"bytes"
	"math/rand/v2"
	"sync"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

const (
	remoteRights = verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
	allRights    = verbs.AccessLocalWrite | remoteRights
	kib, mib     = 1 << 10, 1 << 20
)

// end is one end of the connection, with what the model says of it.
type end struct {
	*verbstest.End
	w    *world
	peer *end
	heap bool

	image              []byte         // what its region must hold
	receives           []verbs.RecvWR // posted, and not yet consumed
	sendsDue, recvsDue []verbs.WC
	backlog            bool // the daemon may still be at work on its send queue
}

func (w *world) newEnd(heap bool) *end {
	s := w.setup
	e := &end{End: w.fabric.End(&verbstest.PairConfig{Size: s.size, CQE: s.cqe, Cap: s.cap, Heap: heap}), w: w}
	e.use(e.MR, heap)
	e.scramble(0, len(e.image))
	return e
}

// use makes mr the end's region.
func (e *end) use(mr *verbs.MR, heap bool) {
	e.MR, e.heap, e.image = mr, heap, bytes.Clone(mr.Bytes())
}

var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 6*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// scramble puts new bytes in part of the region, so that a copy that is skipped shows.
func (e *end) scramble(off, n int) {
	e.store(off, noise()[e.w.noise.IntN(len(noise())-n):][:n])
}

func (e *end) store(off int, b []byte) {
	copy(e.MR.Bytes()[off:], b)
	copy(e.image[off:], b)
}

func (e *end) register(pd *verbs.PD, b []byte, access verbs.Access) *verbs.MR {
	e.w.Helper()
	mr, err := pd.RegMR(b, verbs.MRAttr{Access: access})
	e.w.keep(mr, err)
	return mr
}

// alias registers the end's memory again, with other rights.
func (e *end) alias(access verbs.Access) *verbs.MR { return e.register(e.PD, e.MR.Bytes(), access) }

// foreign registers the end's memory again, in another protection domain.
func (e *end) foreign() *verbs.MR {
	pd, err := e.Device.AllocPD()
	e.w.keep(pd, err)
	return e.register(pd, e.MR.Bytes(), allRights)
}

func (e *end) newCQ(attr verbs.CQInitAttr) *verbs.CQ {
	cq, err := e.Device.CreateCQ(attr)
	e.w.keep(cq, err)
	return cq
}

// newQP makes a queue pair in RESET, on the end's CQ unless attr names others.
func (e *end) newQP(attr verbs.QPInitAttr) *verbs.QP {
	if attr.Type = verbs.RC; attr.SendCQ == nil {
		attr.SendCQ, attr.RecvCQ = e.CQ, e.CQ
	}
	qp, err := e.PD.CreateQP(attr)
	e.w.keep(qp, err)
	return qp
}

func (e *end) connect(to verbs.Endpoint, tune func(*verbs.ConnectConfig)) {
	e.w.Helper()
	cfg := verbs.DefaultConnectConfig()
	if tune != nil {
		tune(cfg)
	}
	e.w.ok(e.QP.Connect(to, cfg))
}

func (e *end) reconnect(to verbs.Endpoint, tune func(*verbs.ConnectConfig)) {
	e.w.Helper()
	e.moveTo(verbs.StateReset)
	e.connect(to, tune)
}

// moveTo makes a transition that needs no attributes.
func (e *end) moveTo(state verbs.QPState) {
	e.w.Helper()
	e.w.ok(e.QP.Modify(verbs.QPAttr{State: state}, verbs.AttrState))
	if state == verbs.StateReset {
		e.forget()
	}
}

// forget tells the model that the end's work and unpolled completions are gone.
func (e *end) forget() { e.receives, e.sendsDue, e.recvsDue = nil, nil, nil }

func (e *end) query() verbs.QPAttr {
	e.w.Helper()
	attr, err := e.QP.Query()
	e.w.ok(err)
	return attr
}

// request returns a signaled request for n bytes at off, with its remote end at remote.
func (e *end) request(op verbs.Opcode, off, n, remote int) verbs.SendWR {
	return verbs.SendWR{
		WRID: e.w.newID(), Opcode: op, Flags: verbs.SendSignaled, Imm: e.w.noise.Uint32(), Add: 1, Swap: 1,
		SGList: []verbs.SGE{e.MR.SGE(off, n)}, Remote: e.peer.MR.Remote().At(uint64(remote)),
	}
}

// small returns a request that is valid for every opcode.
func (e *end) small(op verbs.Opcode) verbs.SendWR { return e.request(op, 64, 8, 128) }

func (w *world) newID() uint64 {
	w.lastID++
	return w.lastID
}

func unsignaled(wr verbs.SendWR) verbs.SendWR {
	wr.Flags &^= verbs.SendSignaled
	return wr
}

// drain takes the completions that are due. Each work queue's must come in order.
func (e *end) drain() {
	e.w.Helper()
	for len(e.sendsDue)+len(e.recvsDue) > 0 {
		got, due := e.Wait(), &e.sendsDue
		if len(*due) == 0 || len(e.recvsDue) > 0 && e.recvsDue[0].WRID == got.WRID {
			due = &e.recvsDue
		}
		if got.Err() != nil {
			got = verbs.WC{WRID: got.WRID, Status: got.Status, QPN: got.QPN} // the rest is undefined
		}
		e.w.equal("the completion", got, (*due)[0])
		*due = (*due)[1:]
	}
}

func (e *end) checkIdle() {
	e.w.Helper()
	var wc [1]verbs.WC
	if n, err := e.CQ.Poll(wc[:]); n > 0 || err != nil {
		e.w.Fatalf("qp %v has a completion too many: %+v, %v", e.QP.Num(), wc[:n], err)
	}
}

func (e *end) checkMemory() {
	e.w.Helper()
	got := e.MR.Bytes()
	if bytes.Equal(got, e.image) {
		return
	}
	for i := range got {
		if got[i] != e.image[i] {
			e.w.Fatalf("the region of qp %v has %#x at offset %d, want %#x", e.QP.Num(), got[i], i, e.image[i])
		}
	}
}
