package verbstest_test

import (
	"fmt"
	"testing"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// asTest lends an example what a test has as its argument.
func asTest(body func(t testing.TB)) {
	testing.Benchmark(func(b *testing.B) {
		body(b)
		b.SkipNow() // once is enough
	})
}

func ExampleFabric_Pair() {
	asTest(func(t testing.TB) {
		a, b := verbstest.New(t, nil).Pair(nil)
		if _, err := b.QP.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{b.MR.SGE(0, 64)}}); err != nil {
			t.Fatal(err)
		}
		if _, err := a.QP.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Inline: []byte("hello")}); err != nil {
			t.Fatal(err)
		}
		wc := b.Wait()
		fmt.Printf("%s\n", b.MR.Bytes()[:wc.ByteLen])
	})
	// Output: hello
}

func ExampleFabric_Inject() {
	asTest(func(t testing.TB) {
		fabric := verbstest.New(t, nil)
		a, b := fabric.Pair(nil)
		fabric.Inject("drop:rate=100%")
		write := verbs.SendWR{Opcode: verbs.OpRDMAWrite, Inline: []byte("hello"), Remote: b.MR.Remote().At(0)}
		if _, err := a.QP.PostSend(write); err != nil {
			t.Fatal(err)
		}
		fmt.Println(a.Wait().Status)
	})
	// Output: retries exceeded (RETRY_EXC_ERR)
}
