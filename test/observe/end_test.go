//go:build linux

package observe

import (
	"context"
	"net/netip"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

const (
	regionSize            = 1 << 20
	qkey       verbs.QKey = 0x11111111
	groupLID              = 0xc001
)

// end is a queue pair with all that it needs.
type end struct {
	device *verbs.Device
	pd     *verbs.PD
	cq     *verbs.CQ
	mr     *verbs.MR
	qp     *verbs.QP
}

func newEnd(cfg *verbs.Config, kind verbs.QPType) *end {
	e := &end{device: must(verbs.Open(context.Background(), "", cfg))}
	e.pd, e.cq = must(e.device.AllocPD()), must(e.device.CreateCQ(verbs.CQInitAttr{CQE: 64}))
	e.mr = must(e.pd.AllocMR(regionSize, verbs.AccessLocalWrite|verbs.AccessRemoteWrite|verbs.AccessRemoteRead|verbs.AccessRemoteAtomic))
	if e.qp = e.newQP(kind); kind == verbs.UD {
		check(e.qp.Activate(qkey))
	}
	return e
}

func (e *end) newQP(kind verbs.QPType) *verbs.QP {
	return must(e.pd.CreateQP(verbs.QPInitAttr{Type: kind, SendCQ: e.cq, RecvCQ: e.cq}))
}

func openEnd(t *testing.T, d *rig.Daemon, kind verbs.QPType) *end {
	e := newEnd(d.Config(), kind)
	t.Cleanup(func() { _ = e.device.Close() }) // the daemon may have stopped
	return e
}

func openPair(t *testing.T, here, there *rig.Daemon) (a, b *end) {
	a, b = openEnd(t, here, verbs.RC), openEnd(t, there, verbs.RC)
	a.connect(b)
	return a, b
}

func (e *end) connect(peer *end) {
	cfg := verbs.DefaultConnectConfig()
	cfg.Timeout = 18 // so that a busy machine adds no packets
	check(e.qp.Connect(peer.qp.Endpoint(), cfg))
	check(peer.qp.Connect(e.qp.Endpoint(), cfg))
}

func (e *end) wait() verbs.WC {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	var wc [1]verbs.WC
	must(e.cq.Wait(ctx, wc[:]))
	return wc[0]
}

func (e *end) try(wr verbs.SendWR) verbs.Status {
	wr.Flags |= verbs.SendSignaled
	must(e.qp.PostSend(wr))
	return e.wait().Status
}

func (e *end) do(wr verbs.SendWR) {
	if status := e.try(wr); status != verbs.StatusSuccess {
		panic(e.qp.Explain())
	}
}

func (e *end) request(op verbs.Opcode, size int, peer *end) verbs.SendWR {
	return verbs.SendWR{Opcode: op, SGList: []verbs.SGE{e.mr.SGE(0, size)}, Remote: peer.mr.Remote().At(0)}
}

func (e *end) write(peer *end, text string) {
	e.do(e.request(verbs.OpRDMAWrite, copy(e.mr.Bytes(), text), peer))
}

func (e *end) expect() {
	must(e.qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{e.mr.SGE(0, regionSize)}}))
}

func (e *end) sendTo(to verbs.Endpoint, text string) {
	dest := verbs.UDDest{AH: must(e.pd.CreateAH(to.AHAttr(1))), QPN: to.QPN, QKey: qkey}
	e.do(verbs.SendWR{Opcode: verbs.OpSend, Inline: []byte(text), UD: dest})
}

// group returns one that the end's port can reach. That on RoCE is named after the port, so that tests do not meet.
func (e *end) group() verbs.Endpoint {
	group := verbs.Endpoint{GID: netip.MustParseAddr("ff0e::1234").As16(), LID: groupLID, QPN: verbs.MulticastQPN}
	if own := e.qp.Endpoint(); own.LID == 0 {
		group.GID = own.GID
		group.GID[12] = 239
	}
	return group
}

func (e *end) join(group verbs.Endpoint) { check(e.qp.AttachMcast(group.GID, group.LID)) }
