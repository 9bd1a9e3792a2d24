//go:build linux

package verbs_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

// An RDMA write, from the opening of the device to the completion. The queue pair
// is connected to itself; two processes would swap their Endpoints and the
// RemoteRegion.
func Example() {
	// With hcad running, leave the host out and give Open a nil Config.
	host, err := hca.Start(nil)
	panicOn(err)
	defer func() { panicOn(host.Close()) }()

	ctx := context.Background()
	dev, err := verbs.Open(ctx, "", &verbs.Config{Socket: host.Socket()})
	panicOn(err)
	defer func() { panicOn(dev.Close()) }() // and with it all that follows

	pd, err := dev.AllocPD()
	panicOn(err)
	cq, err := dev.CreateCQ(verbs.CQInitAttr{CQE: 256})
	panicOn(err)
	mr, err := pd.AllocMR(4096, verbs.AccessLocalWrite|verbs.AccessRemoteWrite)
	panicOn(err)
	qp, err := pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq})
	panicOn(err)
	panicOn(qp.Connect(qp.Endpoint(), nil))

	n := copy(mr.Bytes(), "hello")
	_, err = qp.PostSend(verbs.SendWR{
		Opcode: verbs.OpRDMAWrite,
		Flags:  verbs.SendSignaled,
		SGList: []verbs.SGE{mr.SGE(0, n)},
		Remote: mr.Remote().At(100),
	})
	panicOn(err)

	var wc [1]verbs.WC
	_, err = cq.Wait(ctx, wc[:])
	panicOn(err)
	if wc[0].Err() != nil {
		log.Panic(qp.Explain())
	}
	fmt.Printf("%v: %s\n", wc[0].Opcode, mr.Bytes()[100:100+n])
	// Output: RDMA_WRITE: hello
}

// A message is received straight into a Go slice.
func ExamplePD_RegMR() {
	pd, cq, qp, done := selfConnected()
	defer done()

	buf := make([]byte, 64)
	mr, err := pd.RegMR(buf, verbs.MRAttr{Access: verbs.AccessLocalWrite})
	panicOn(err)
	_, err = qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{mr.SGE(0, len(buf))}})
	panicOn(err)

	// Inline data needs no region, and without SendSignaled only the receive completes.
	_, err = qp.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Inline: []byte("hello")})
	panicOn(err)

	var wc [1]verbs.WC
	_, err = cq.Wait(context.Background(), wc[:])
	panicOn(errors.Join(err, wc[0].Err()))
	fmt.Printf("%v: %s\n", wc[0].Opcode, buf[:wc[0].ByteLen])
	// Output: RECV: hello
}

func ExampleQP_PostSend_fetchAdd() {
	pd, cq, qp, done := selfConnected()
	defer done()

	counter, err := pd.AllocMR(8, verbs.AccessLocalWrite|verbs.AccessRemoteAtomic)
	panicOn(err)
	result, err := pd.AllocMR(8, verbs.AccessLocalWrite)
	panicOn(err)
	counter.Store64(0, 40)

	_, err = qp.PostSend(verbs.SendWR{
		Opcode: verbs.OpFetchAdd,
		Flags:  verbs.SendSignaled,
		SGList: []verbs.SGE{result.SGE(0, 8)},
		Remote: counter.Remote().At(0),
		Add:    2,
	})
	panicOn(err)

	var wc [1]verbs.WC
	_, err = cq.Wait(context.Background(), wc[:])
	panicOn(errors.Join(err, wc[0].Err()))
	fmt.Println("was", result.Load64(0), "and is", counter.Load64(0))
	// Output: was 40 and is 42
}

// A completion gives only a status. Explain names the cause: here, that the data
// runs one byte past the end of its region.
func ExampleQP_Explain() {
	pd, cq, qp, done := selfConnected()
	defer done()

	mr, err := pd.AllocMR(64, 0)
	panicOn(err)
	_, err = qp.PostSend(verbs.SendWR{Opcode: verbs.OpSend, SGList: []verbs.SGE{mr.SGE(0, 65)}})
	panicOn(err)

	var wc [1]verbs.WC
	_, err = cq.Wait(context.Background(), wc[:])
	panicOn(err)
	fmt.Println(wc[0].Err())
	log.Print(qp.Explain()) // with keys and addresses, which differ from run to run
	// Output: local protection error (LOC_PROT_ERR)
}

// selfConnected sets up what the package's example does.
func selfConnected() (pd *verbs.PD, cq *verbs.CQ, qp *verbs.QP, done func()) {
	host, err := hca.Start(nil)
	panicOn(err)
	dev, err := verbs.Open(context.Background(), "", &verbs.Config{Socket: host.Socket()})
	panicOn(err)
	pd, err = dev.AllocPD()
	panicOn(err)
	cq, err = dev.CreateCQ(verbs.CQInitAttr{CQE: 256})
	panicOn(err)
	qp, err = pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq})
	panicOn(err)
	panicOn(qp.Connect(qp.Endpoint(), nil))
	return pd, cq, qp, func() { panicOn(errors.Join(dev.Close(), host.Close())) }
}

func panicOn(err error) {
	if err != nil {
		log.Panic(err)
	}
}
