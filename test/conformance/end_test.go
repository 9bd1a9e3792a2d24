//go:build linux

package conformance

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"reflect"
	"sync"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

const (
	remoteRights = verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
	allRights    = verbs.AccessLocalWrite | remoteRights
	qkey         = verbs.QKey(0x1234)
	kib, mib     = 1 << 10, 1 << 20
)

// end is one end of the connection, with what the model says of it.
type end struct {
	Device *verbs.Device
	PD     *verbs.PD
	CQ     *verbs.CQ
	QP     *verbs.QP
	MR     *verbs.MR
	SRQ    *verbs.SRQ // nil if QP has its own receives

	w        *world
	host     host
	peer     *end
	heap     bool
	path     path // to the peer, on UD
	supplier *end // whose receives it takes: its own, unless it shares a queue

	image              []byte         // what its region must hold
	receives           []verbs.RecvWR // posted, and not yet consumed
	sendsDue, recvsDue []verbs.WC
	backlog            bool           // the daemon may still be at work on its send queue
	abandoned          []verbs.RecvWR // still posted, on a queue pair that it has replaced
	absentGRHs         [][]verbs.SGE  // receives whose first bytes strict mode has filled with junk

	// These are for RoCE.
	landing    bool          // its latest request is an unreliable write, which may still be on its way
	headers    [][]verbs.SGE // receives that hold an IPv4 header which has not been checked
	unanswered bool          // the last answer of a peer that failed was lost
}

func (w *world) newEnd(h host, d *verbs.Device, heap bool, srq int) *end {
	e := &end{Device: d, w: w, host: h}
	e.supplier, e.PD, e.CQ = e, e.newPD(), e.newCQ(verbs.CQInitAttr{CQE: cmp.Or(w.setup.cqe, 1024)})
	const access = allRights | verbs.AccessMWBind
	if size := cmp.Or(w.setup.size, 64*kib); heap {
		e.use(e.register(e.PD, make([]byte, size), access), heap)
	} else {
		mr, err := e.PD.AllocMR(size, access)
		w.keep(mr, err)
		e.use(mr, heap)
	}
	if srq > 0 {
		e.SRQ = e.newSRQ(e.PD, srq)
	}
	e.QP = e.newQP(verbs.QPInitAttr{Cap: w.setup.cap, SRQ: e.SRQ})
	e.scramble(0, len(e.image))
	return e
}

// sibling returns another end on e's region and shared receive queue, with a queue pair and a completion queue of its own.
func (e *end) sibling() *end {
	s := &end{Device: e.Device, PD: e.PD, MR: e.MR, SRQ: e.SRQ, w: e.w, host: e.host, heap: e.heap, image: e.image, supplier: e}
	if e.SRQ == nil {
		s.supplier = s
	}
	s.CQ = s.newCQ(verbs.CQInitAttr{CQE: 1024})
	s.QP = s.newQP(verbs.QPInitAttr{SRQ: e.SRQ})
	e.w.others = append(e.w.others, s)
	return s
}

// another returns a second connection between the regions of a and b.
func (w *world) another() (c, d *end) {
	c, d = w.a.sibling(), w.b.sibling()
	c.peer, d.peer = d, c
	c.connect(d.QP.Endpoint(), w.setup.tune)
	d.connect(c.QP.Endpoint(), w.setup.tune)
	return c, d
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
	return e.register(e.newPD(), e.MR.Bytes(), allRights|verbs.AccessMWBind)
}

func (e *end) newPD() *verbs.PD {
	pd, err := e.Device.AllocPD()
	e.w.keep(pd, err)
	return pd
}

func (e *end) newSRQ(pd *verbs.PD, depth int) *verbs.SRQ {
	srq, err := pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: depth, MaxSGE: 4})
	e.w.keep(srq, err)
	return srq
}

func (e *end) newCQ(attr verbs.CQInitAttr) *verbs.CQ {
	cq, err := e.Device.CreateCQ(attr)
	e.w.keep(cq, err)
	return cq
}

// newQP makes a queue pair in RESET, on the end's CQ unless attr names others.
func (e *end) newQP(attr verbs.QPInitAttr) *verbs.QP {
	if attr.Type = cmp.Or(attr.Type, e.w.setup.kind, verbs.RC); attr.SendCQ == nil {
		attr.SendCQ, attr.RecvCQ = e.CQ, e.CQ
	}
	qp, err := e.PD.CreateQP(attr)
	e.w.keep(qp, err)
	return qp
}

func (e *end) connect(to verbs.Endpoint, tune func(*verbs.ConnectConfig)) {
	e.w.Helper()
	if e.QP.Type() == verbs.UD {
		e.w.ok(e.QP.Activate(qkey))
		e.aim(to.AHAttr(1), to.QPN)
		return
	}
	cfg := verbs.DefaultConnectConfig()
	if tune != nil {
		tune(cfg)
	}
	if e.w.lane.roce && cfg.Timeout < leastNetworkTimeout {
		cfg.Timeout, cfg.RetryCount = leastNetworkTimeout, 7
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
func (e *end) forget() {
	if e.sendsDue, e.recvsDue, e.unanswered = nil, nil, false; e.SRQ == nil {
		e.receives = nil
	}
}

// path is where an end's datagrams go.
type path struct {
	verbs.UDDest
	av verbs.AHAttr
}

func (e *end) aim(av verbs.AHAttr, qpn verbs.QPN) {
	e.w.Helper()
	ah, err := e.PD.CreateAH(av)
	e.w.keep(ah, err)
	e.path = path{verbs.UDDest{AH: ah, QPN: qpn, QKey: qkey}, av}
}

// failed checks the state that a failure has left, and its explanation.
func (e *end) failed(state verbs.QPState, status verbs.Status, says ...string) {
	e.w.Helper()
	e.w.settle()
	e.explains(status, says...)
	e.w.equal("the state", e.query().State, state)
}

func (e *end) setPort(port int, up bool) {
	e.w.Helper()
	e.w.ok(ctl.SetPortState(e.w.ctx, e.host.Config().Socket, e.Device.Info().Name, port, up))
}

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
		SGList: []verbs.SGE{e.MR.SGE(off, n)}, Remote: e.peer.MR.Remote().At(uint64(remote)), UD: e.path.UDDest,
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

// Wait returns the next completion, whatever its status.
func (e *end) Wait() verbs.WC {
	var wc [1]verbs.WC
	if _, err := e.CQ.Wait(e.w.ctx, wc[:]); err != nil {
		e.w.Helper()
		e.w.Fatalf("no completion for qp %v: %v; %v", e.QP.Num(), err, e.QP.Explain())
	}
	return wc[0]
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
			e.allowForLostAnswer(got, &(*due)[0])
			got = verbs.WC{WRID: got.WRID, Status: got.Status, QPN: got.QPN} // the rest is undefined
		} else {
			got = e.defined(got)
		}
		if !reflect.DeepEqual(&got, &(*due)[0]) {
			e.w.Fatalf("the completion is %+v, want %+v; %v", got, (*due)[0], e.QP.Explain())
		}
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
	if e.w.lane.strict {
		got = e.withoutPoison()
	}
	if bytes.Equal(got, e.image) {
		return
	}
	for i := range got {
		if got[i] != e.image[i] {
			e.w.Fatalf("the region of qp %v has %#x at offset %d, want %#x", e.QP.Num(), got[i], i, e.image[i])
		}
	}
}
