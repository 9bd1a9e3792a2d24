//go:build linux

package rdmacm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

// A client connects, sends a message and disconnects. With the server's name in
// place of localhost, the two can run on different machines.
func Example() {
	defer privateDaemon()()
	ctx := context.Background()

	listener := must(rdmacm.Listen(ctx, ":7471", nil))
	defer listener.Close()

	served := make(chan struct{})
	go func() {
		defer close(served)
		id := must(listener.GetRequest(ctx))
		pd := must(id.Device().AllocPD())
		cq := must(id.Device().CreateCQ(verbs.CQInitAttr{CQE: 256}))
		mr := must(pd.AllocMR(4096, verbs.AccessLocalWrite))
		qp := must(id.CreateQP(pd, verbs.QPInitAttr{SendCQ: cq, RecvCQ: cq}))
		must(qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{mr.SGE(0, 4096)}})) // before the client can send
		check(id.Accept(ctx, nil))

		var wc [1]verbs.WC
		must(cq.Wait(ctx, wc[:]))
		check(wc[0].Err())
		fmt.Printf("%s\n", mr.Bytes()[:wc[0].ByteLen])

		<-id.Done() // the client has disconnected, and waits for this end
		check(errors.Join(id.Close(), mr.Close(), cq.Close(), pd.Close()))
	}()

	id := must(rdmacm.Resolve(ctx, "localhost:7471", nil))
	pd := must(id.Device().AllocPD())
	cq := must(id.Device().CreateCQ(verbs.CQInitAttr{CQE: 256}))
	qp := must(id.CreateQP(pd, verbs.QPInitAttr{SendCQ: cq, RecvCQ: cq}))
	check(id.Connect(ctx, nil))

	must(qp.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Flags: verbs.SendSignaled, Inline: []byte("hello")}))
	var wc [1]verbs.WC
	must(cq.Wait(ctx, wc[:]))
	check(wc[0].Err())

	check(id.Disconnect(ctx))
	check(errors.Join(id.Close(), cq.Close(), pd.Close()))

	<-served
	// Output: hello
}

// Private data lets a server decide before it spends a queue pair, and say why it refuses.
func ExampleID_Reject() {
	defer privateDaemon()()
	ctx := context.Background()

	listener := must(rdmacm.Listen(ctx, ":0", nil))
	defer listener.Close()
	answered := make(chan struct{})
	defer func() { <-answered }()
	go func() {
		defer close(answered)
		request := must(listener.GetRequest(ctx))
		defer request.Close()
		if request.PeerParam().PrivateData[0] != 2 {
			check(request.Reject([]byte("only version 2 is spoken here")))
		}
	}()

	id := must(rdmacm.Resolve(ctx, listener.Addr().String(), nil))
	defer id.Close()
	withQP(id)

	param := rdmacm.DefaultConnParam()
	param.PrivateData = []byte{1}
	if rejection, ok := errors.AsType[*rdmacm.RejectError](id.Connect(ctx, param)); ok {
		fmt.Printf("reason %d: %s\n", rejection.Reason, bytes.TrimRight(rejection.PrivateData, "\x00"))
	}
	// Output: reason 28: only version 2 is spoken here
}

// In the UDP port space, Connect looks up a UD queue pair.
func ExampleID_Destination() {
	defer privateDaemon()()
	ctx := context.Background()

	listener := must(rdmacm.Listen(ctx, ":7471", &rdmacm.Config{PortSpace: rdmacm.UDP}))
	defer listener.Close()
	received := make(chan string)
	go func() {
		request := must(listener.GetRequest(ctx))
		defer request.Close()
		pd, cq, qp := withQP(request)
		await := postForDatagram(pd, cq, qp)
		check(request.Accept(ctx, nil))
		received <- await()
	}()

	id := must(rdmacm.Resolve(ctx, "localhost:7471", &rdmacm.Config{PortSpace: rdmacm.UDP}))
	defer id.Close()
	pd, _, qp := withQP(id)

	check(id.Connect(ctx, nil))
	to := id.Destination()
	dest := verbs.UDDest{AH: must(pd.CreateAH(to.AHAttr)), QPN: to.QPN, QKey: to.QKey}
	must(qp.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Inline: []byte("hello"), UD: dest}))

	fmt.Println(<-received)
	// Output: hello
}

// A member of a group hears its own datagrams too.
func ExampleID_JoinMulticast() {
	defer privateDaemon()()
	ctx := context.Background()

	id := must(rdmacm.Resolve(ctx, "239.1.2.3:0", &rdmacm.Config{PortSpace: rdmacm.UDP}))
	defer id.Close()
	pd, cq, qp := withQP(id)
	to := must(id.JoinMulticast(netip.MustParseAddr("239.1.2.3")))

	await := postForDatagram(pd, cq, qp)
	dest := verbs.UDDest{AH: must(pd.CreateAH(to.AHAttr)), QPN: to.QPN, QKey: to.QKey}
	must(qp.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Inline: []byte("hello, all"), UD: dest}))
	fmt.Println(await())
	// Output: hello, all
}

func withQP(id *rdmacm.ID) (*verbs.PD, *verbs.CQ, *verbs.QP) {
	pd := must(id.Device().AllocPD())
	cq := must(id.Device().CreateCQ(verbs.CQInitAttr{CQE: 256}))
	return pd, cq, must(id.CreateQP(pd, verbs.QPInitAttr{SendCQ: cq, RecvCQ: cq}))
}

func postForDatagram(pd *verbs.PD, cq *verbs.CQ, qp *verbs.QP) (await func() string) {
	mr := must(pd.AllocMR(4096, verbs.AccessLocalWrite))
	must(qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{mr.SGE(0, 4096)}}))
	return func() string {
		var wc [1]verbs.WC
		must(cq.Wait(context.Background(), wc[:]))
		check(wc[0].Err())
		return string(mr.Bytes()[verbs.GRHSize:wc[0].ByteLen])
	}
}

// privateDaemon stands in for a running hcad.
func privateDaemon() (stop func()) {
	const variable = "HCAD_SOCKET"
	host, old := must(hca.Start(nil)), os.Getenv(variable)
	check(os.Setenv(variable, host.Socket()))
	return func() { check(errors.Join(os.Setenv(variable, old), host.Close())) }
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
