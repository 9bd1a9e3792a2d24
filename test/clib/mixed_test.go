//go:build linux

package clib

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

// These are as in endpoints.c.
const (
	echoPort = ":7471"
	echoSize = 8192
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// goEnd receives into the first half of its memory.
type goEnd struct {
	qp             *verbs.QP
	sendCQ, recvCQ *verbs.CQ
	mr             *verbs.MR
}

func newGoEnd(id *rdmacm.ID) goEnd {
	device := id.Device()
	pd := must(device.AllocPD())
	e := goEnd{
		sendCQ: must(device.CreateCQ(verbs.CQInitAttr{CQE: 1})), recvCQ: must(device.CreateCQ(verbs.CQInitAttr{CQE: 1})),
		mr: must(pd.AllocMR(2*echoSize, verbs.AccessLocalWrite)),
	}
	e.qp = must(id.CreateQP(pd, verbs.QPInitAttr{SendCQ: e.sendCQ, RecvCQ: e.recvCQ, SignalAll: true, Cap: verbs.QPCap{MaxSendWR: 1, MaxRecvWR: 1, MaxSendSGE: 1, MaxRecvSGE: 1}}))
	must(e.qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{e.mr.SGE(0, echoSize)}}))
	return e
}

func (e goEnd) send(offset int) {
	must(e.qp.PostSend(verbs.SendWR{Opcode: verbs.OpSend, SGList: []verbs.SGE{e.mr.SGE(offset, echoSize)}}))
}

func await(ctx context.Context, t *testing.T, cq *verbs.CQ) {
	t.Helper()
	var wc [1]verbs.WC
	_, err := cq.Wait(ctx, wc[:])
	rig.Check(t, err)
	rig.Check(t, wc[0].Err())
}

func goServes(ctx context.Context, t *testing.T, cfg *rdmacm.Config, address string, peer *rig.Daemon) {
	listener := must(rdmacm.Listen(ctx, address+echoPort, cfg))
	defer listener.Close()
	client := rig.Start(t, scenario(t, peer.Socket, "echo_client", address))
	id, err := listener.GetRequest(ctx)
	rig.Check(t, err)
	defer id.Close()
	e := newGoEnd(id)
	rig.Check(t, id.Accept(ctx, nil))
	await(ctx, t, e.recvCQ)
	e.send(0)
	await(ctx, t, e.sendCQ)
	rig.Check(t, id.Disconnect(ctx))
	wantSuccess(t, client)
}

func goCalls(ctx context.Context, t *testing.T, cfg *rdmacm.Config, address string, peer *rig.Daemon) {
	server := rig.Start(t, scenario(t, peer.Socket, "echo_server", address))
	server.AwaitOutput("listening")
	id := must(rdmacm.Resolve(ctx, address+echoPort, cfg))
	defer id.Close()
	e := newGoEnd(id)
	echo, message := e.mr.Bytes()[:echoSize], e.mr.Bytes()[echoSize:]
	must(rand.NewChaCha8([32]byte{}).Read(message))
	rig.Check(t, id.Connect(ctx, nil))
	e.send(echoSize)
	if await(ctx, t, e.recvCQ); !bytes.Equal(echo, message) {
		t.Error("the echo differs")
	}
	select {
	case <-id.Done(): // the server has disconnected, and waits for this end
	case <-ctx.Done():
	}
	rig.Check(t, id.Disconnect(ctx))
	wantSuccess(t, server)
}

func converse(t *testing.T, forGo, forC *rig.Daemon, goAddress, cAddress string) {
	scenario(t, "") // its compiling does not count against the patience
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	device := must(verbs.Open(ctx, "", forGo.Config()))
	defer device.Close()
	cfg := &rdmacm.Config{Device: device}
	goServes(ctx, t, cfg, goAddress, forC)
	goCalls(ctx, t, cfg, cAddress, forC)
	if counts := forC.Counts(); counts.BytesSent < 2*echoSize || counts.BytesReceived < 2*echoSize {
		t.Errorf("too little went through the daemon: %+v", counts)
	}
}

func TestWithGoOnOneHost(t *testing.T) {
	begin(t)
	daemon := rig.StartDaemon(t, rig.Machine{})
	converse(t, daemon, daemon, "127.0.0.1", "127.0.0.1")
}

func TestWithGoOverUDP(t *testing.T) {
	begin(t)
	a, b := rig.Network(t, 1500)
	goAddress, cAddress := a.IPv4.String(), b.IPv4.String()
	converse(t, rig.StartDaemon(t, a, "--listen", goAddress), rig.StartDaemon(t, b, "--listen", cAddress), goAddress, cAddress)
}
