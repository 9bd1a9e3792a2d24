package verbstest_test

import (
	"testing"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestWrite(t *testing.T) {
	fabric := verbstest.New(t, nil)
	a, b := fabric.Pair(nil)

	n := copy(a.MR.Bytes(), "hello")
	if _, err := a.QP.PostSend(verbs.SendWR{
		Opcode: verbs.OpRDMAWrite,
		Flags:  verbs.SendSignaled,
		SGList: []verbs.SGE{a.MR.SGE(0, n)},
		Remote: b.MR.Remote().At(0),
	}); err != nil {
		t.Fatal(err)
	}
	if wc := a.Wait(); wc.Err() != nil {
		t.Fatal(a.QP.Explain())
	}
	if got := string(b.MR.Bytes()[:n]); got != "hello" {
		t.Errorf("the peer has %q", got)
	}
}

func TestSendBetweenHosts(t *testing.T) {
	here, there := verbstest.NewRoCE(t, nil), verbstest.NewRoCE(t, nil)
	a, b := here.PairWith(there, nil)

	if _, err := b.QP.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{b.MR.SGE(0, 64)}}); err != nil {
		t.Fatal(err)
	}
	if _, err := a.QP.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Inline: []byte("hello")}); err != nil {
		t.Fatal(err)
	}
	if wc := b.Wait(); wc.Err() != nil || string(b.MR.Bytes()[:wc.ByteLen]) != "hello" {
		t.Errorf("%v got %+v from %v", there.Addr(), wc, here.Addr())
	}
}
