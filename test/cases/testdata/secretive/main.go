//go:build linux

// Secretive is a Go program that makes itself not dumpable, and then has a peer write to its heap and to a mapping that has gone.
package main

import (
	"context"
	"fmt"
	"log"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/verbs"
)

const access = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	ctx := context.Background()
	device := must(verbs.Open(ctx, "", nil))
	check(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
	pd, cq := must(device.AllocPD()), must(device.CreateCQ(verbs.CQInitAttr{CQE: 256}))
	qp := must(pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}))
	check(qp.Connect(qp.Endpoint(), nil))
	read := func(to, from *verbs.MR) {
		must(qp.PostSend(verbs.SendWR{Opcode: verbs.OpRDMARead, Flags: verbs.SendSignaled, SGList: []verbs.SGE{to.SGE(0, 4)}, Remote: from.Remote().At(0)}))
		wcs := make([]verbs.WC, 1)
		must(cq.Wait(ctx, wcs))
		if wcs[0].Err() != nil {
			log.Fatal(qp.Explain())
		}
	}

	mapped := must(unix.Mmap(-1, 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS))
	copy(mapped, "PASS")
	heap := make([]byte, 4)
	to, from := must(pd.RegMR(heap, verbs.MRAttr{Access: access})), must(pd.RegMR(mapped, verbs.MRAttr{Access: access}))
	check(unix.Munmap(mapped))
	read(to, from)
	if must(unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)) != 0 {
		log.Fatal("it has been left dumpable")
	}
	fmt.Println(string(heap), "was read")
}
