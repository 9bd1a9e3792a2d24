// Firstqp connects two queue pairs of one process, and has one send to the other, write to
// it, and write too far. It is the program of docs/tutorial.md.
//
//	hcad exec -- firstqp
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/softhca/softhca/verbs"
)

func main() {
	log.SetFlags(0)
	ctx := context.Background()

	dev := must(verbs.Open(ctx, "", nil))
	defer dev.Close()
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(verbs.CQInitAttr{CQE: 256}))
	a := must(pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}))
	b := must(pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}))
	check(a.Connect(b.Endpoint(), nil))
	check(b.Connect(a.Endpoint(), nil))

	mr := must(pd.AllocMR(16, verbs.AccessLocalWrite|verbs.AccessRemoteWrite))
	must(b.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{mr.SGE(0, 16)}}))
	must(a.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Inline: []byte("hello")}))
	wc := make([]verbs.WC, 1)
	must(cq.Wait(ctx, wc))
	fmt.Printf("%v: %v, %q\n", wc[0].Opcode, wc[0].Status, mr.Bytes()[:wc[0].ByteLen])

	write := verbs.SendWR{Opcode: verbs.OpRDMAWrite, Flags: verbs.SendSignaled, Inline: []byte(", world")}
	write.Remote = mr.Remote().At(5)
	must(a.PostSend(write))
	must(cq.Wait(ctx, wc))
	fmt.Printf("%v: %v, %q\n", wc[0].Opcode, wc[0].Status, mr.Bytes()[:12])

	write.Remote = mr.Remote().At(12)
	must(a.PostSend(write))
	must(cq.Wait(ctx, wc))
	fmt.Println(wc[0].Status)
	fmt.Println(a.Explain())
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
