//go:build linux

package docs

import (
	"net"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// These tests hold the snippets of docs/connecting.md that are not among the examples of package rdmacm.

// equip gives an identifier a queue pair, with one receive posted.
func equip(t *testing.T, id *rdmacm.ID) (*verbs.QP, *verbs.CQ) {
	pd := must(id.Device().AllocPD())
	cq := must(id.Device().CreateCQ(verbs.CQInitAttr{CQE: 256}))
	t.Cleanup(func() { check(id.Close()); check(cq.Close()); check(pd.Close()) })
	qp := must(id.CreateQP(pd, verbs.QPInitAttr{SendCQ: cq, RecvCQ: cq}))
	must(qp.PostRecv(verbs.RecvWR{}))
	return qp, cq
}

// join connects id to the listener, and returns the other end.
func join(t *testing.T, id *rdmacm.ID, listener *rdmacm.Listener) (*rdmacm.ID, *verbs.QP) {
	ctx, connected := patient(t), make(chan error)
	go func() { connected <- id.Connect(ctx, nil) }()
	peer := must(listener.GetRequest(ctx))
	qp, _ := equip(t, peer)
	check(peer.Accept(ctx, nil))
	check(<-connected)
	return peer, qp
}

func nextStatus(t *testing.T, cq *verbs.CQ) verbs.Status {
	var wc [1]verbs.WC
	must(cq.Wait(patient(t), wc[:]))
	return wc[0].Status
}

func TestAServiceIsCutOff(t *testing.T) {
	ctx := patient(t)

	fabric := verbstest.New(t, &hca.Config{Fabric: "crossbar:hosts=2,link=instant"})
	server, client := fabric.On("host0"), fabric.On("host1")
	listener := must(rdmacm.Listen(ctx, ":7471", &rdmacm.Config{Device: server.Open("")}))
	defer listener.Close()
	address := net.JoinHostPort(server.Addr().String(), "7471")
	id := must(rdmacm.Resolve(ctx, address, &rdmacm.Config{Device: client.Open(""), AckTimeout: 12})) // 17 ms
	defer id.Close()

	qp, cq := equip(t, id)
	_, peers := join(t, id, listener)
	want(t, must(qp.Query()).Timeout, 12)
	want(t, must(peers.Query()).Timeout, 12)

	fabric.Inject("partition:hosts=host0")
	must(qp.PostSend(verbs.SendWR{Opcode: verbs.OpSend}))
	want(t, nextStatus(t, cq), verbs.StatusRetryExcErr)
}

func TestDisconnectingInTurnEndsAWait(t *testing.T) {
	ctx, device := patient(t), verbstest.New(t, nil).Open("")
	listener := must(rdmacm.Listen(ctx, ":7471", &rdmacm.Config{Device: device, AckTimeout: 15}))
	defer listener.Close()
	id := must(rdmacm.Resolve(ctx, ":7471", &rdmacm.Config{Device: device}))
	qp, cq := equip(t, id)
	peer, peers := join(t, id, listener)
	want(t, must(qp.Query()).Timeout, 17)
	want(t, must(peers.Query()).Timeout, 15)

	go func() {
		<-id.Done()
		_ = id.Disconnect(ctx)
	}()

	check(peer.Close())
	want(t, nextStatus(t, cq), verbs.StatusWRFlushErr)
}
