//go:build linux

package process

import (
	"context"
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

const (
	allAccess  = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
	regionSize = 1 << 20
	sendDepth  = 128
	recvDepth  = 4096
)

// end is an open device with one completion queue and one region, in a test or a child.
type end struct {
	t       failer
	dev     *verbs.Device
	pd      *verbs.PD
	channel *verbs.CompChannel
	cq      *verbs.CQ
	mr      *verbs.MR
}

func newEnd(t failer, socket string) *end {
	t.Helper()
	e := &end{t: t}
	var err error
	e.dev, err = verbs.Open(context.Background(), "", &verbs.Config{Socket: socket})
	check(t, err)
	e.pd, err = e.dev.AllocPD()
	check(t, err)
	e.channel, err = e.dev.CreateCompChannel()
	check(t, err)
	e.cq, err = e.dev.CreateCQ(verbs.CQInitAttr{CQE: 2 * recvDepth, Channel: e.channel})
	check(t, err)
	e.mr, err = e.pd.AllocMR(regionSize, allAccess)
	check(t, err)
	return e
}

// openEnd returns an end that is closed when the test ends.
func openEnd(t *testing.T, socket string) *end {
	t.Helper()
	e := newEnd(t, socket)
	t.Cleanup(func() { check(t, await(t, "closing the device", begin(e.dev.Close))) })
	return e
}

func (e *end) register(b []byte) *verbs.MR {
	e.t.Helper()
	mr, err := e.pd.RegMR(b, verbs.MRAttr{Access: allAccess})
	check(e.t, err)
	return mr
}

func (e *end) newQP() *verbs.QP {
	e.t.Helper()
	qp, err := e.pd.CreateQP(verbs.QPInitAttr{
		Type: verbs.RC, SendCQ: e.cq, RecvCQ: e.cq, SignalAll: true,
		Cap: verbs.QPCap{MaxSendWR: sendDepth, MaxRecvWR: recvDepth, MaxSendSGE: 1, MaxRecvSGE: 1, MaxInlineData: 64},
	})
	check(e.t, err)
	return qp
}

// pair connects e to other, in this process, and returns e's queue pair.
func (e *end) pair(other *end) *verbs.QP {
	e.t.Helper()
	a, b := e.newQP(), other.newQP()
	check(e.t, a.Connect(b.Endpoint(), nil))
	check(e.t, b.Connect(a.Endpoint(), nil))
	return a
}

func (e *end) post(qp *verbs.QP, wr verbs.SendWR) {
	e.t.Helper()
	_, err := qp.PostSend(wr)
	check(e.t, err)
}

func (e *end) wait() verbs.WC {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var wc [1]verbs.WC
	_, err := e.cq.Wait(ctx, wc[:])
	check(e.t, err)
	return wc[0]
}

// do runs a request that must succeed.
func (e *end) do(qp *verbs.QP, wr verbs.SendWR) {
	e.t.Helper()
	e.post(qp, wr)
	if wc := e.wait(); wc.Err() != nil {
		e.t.Fatalf("%v: %v: %v", wr.Opcode, wc.Err(), qp.Explain())
	}
}

func writeOf(text string, to verbs.RemoteAddr) verbs.SendWR {
	return verbs.SendWR{Opcode: verbs.OpRDMAWrite, Inline: []byte(text), Remote: to}
}

// card is what the ends of a connection tell each other.
type card struct {
	Endpoint verbs.Endpoint
	Region   verbs.RemoteRegion
}

func (c card) String() string {
	text, _ := json.Marshal(c) // it holds only numbers
	return string(text)
}

func parseCard(t failer, text string) (c card) {
	t.Helper()
	check(t, json.Unmarshal([]byte(text), &c))
	return c
}

// peer is the test's handle on a child in the role of that name.
type peer struct {
	*process
	qp     *verbs.QP // the test's end of the connection
	region verbs.RemoteRegion
}

// startPeer connects e to a new child, whose region is of the given kind.
func startPeer(t *testing.T, e *end, socket string, kind memory) *peer {
	t.Helper()
	return connectPeer(t, e, peerCommand(socket, kind), e.newQP(), nil)
}

func peerCommand(socket string, kind memory) *exec.Cmd {
	cmd := withEnv(asRole("peer"), "HCAD_SOCKET="+socket)
	cmd.Args = append(cmd.Args, string(kind))
	return cmd
}

// connectPeer is startPeer with a command, a queue pair and attributes of the caller's.
func connectPeer(t *testing.T, e *end, cmd *exec.Cmd, qp *verbs.QP, cfg *verbs.ConnectConfig) *peer {
	t.Helper()
	p := &peer{process: start(t, cmd), qp: qp}
	theirs := parseCard(t, p.expect("card "))
	check(t, p.qp.Connect(theirs.Endpoint, cfg))
	p.region = theirs.Region
	p.ask("connect", card{p.qp.Endpoint(), e.mr.Remote()})
	return p
}

// ask has the child carry out an order, and returns its answer.
func (p *peer) ask(order ...any) string {
	p.t.Helper()
	p.say(order...)
	return p.expect("done ")
}

// onBothLanes runs a test on a fabric that has the direct lane, and on one that has not.
func onBothLanes(t *testing.T, test func(t *testing.T, f *verbstest.Fabric, direct bool)) {
	for _, lane := range []string{"direct", "daemon"} {
		t.Run(lane, func(t *testing.T) {
			test(t, verbstest.New(t, &hca.Config{NoDirect: lane == "daemon"}), lane == "direct")
		})
	}
}
