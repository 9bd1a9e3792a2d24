//go:build linux

package docs

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

type (
	fabric = *verbstest.Fabric
	end    = *verbstest.End
)

func errorOf[T any](_ T, err error) error { return err }

func sendOf(e end, size int) verbs.SendWR {
	return verbs.SendWR{Opcode: verbs.OpSend, SGList: []verbs.SGE{e.MR.SGE(0, size)}, UD: e.Peer}
}

func writeOf(e end, size int, to verbs.RemoteAddr) verbs.SendWR {
	return verbs.SendWR{Opcode: verbs.OpRDMAWrite, SGList: []verbs.SGE{e.MR.SGE(0, size)}, Remote: to}
}

func receive(e end, into verbs.SGE) { must(e.QP.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{into}})) }

// complete runs a request, and returns the explanation if it failed.
func complete(e end, wr verbs.SendWR) error {
	wr.Flags = verbs.SendSignaled
	must(e.QP.PostSend(wr))
	e.Wait()
	return e.QP.Explain()
}

func dropOf(e end, wr verbs.SendWR) error {
	check(complete(e, wr))
	return errors.New(must(e.QP.LastDrop()))
}

// mistakes each return an explanation, given the ends of an RC connection with few retries.
var mistakes = map[string]func(f fabric, a, b end) error{
	"LocalRange":  func(_ fabric, a, _ end) error { return complete(a, sendOf(a, 4097)) },
	"RemoteRange": func(_ fabric, a, b end) error { return complete(a, writeOf(a, 4096, b.MR.Remote().At(96))) },
	"WrongKey": func(_ fabric, a, b end) error {
		return complete(a, writeOf(a, 8, verbs.RemoteAddr{Addr: b.MR.Addr(), RKey: verbs.RKey(b.MR.LKey())}))
	},
	"ShortReceive": func(_ fabric, a, b end) error {
		receive(b, b.MR.SGE(0, 64))
		return complete(a, sendOf(a, 100))
	},
	"BadReceive": func(_ fabric, a, b end) error {
		receive(b, b.MR.SGE(4090, 64))
		return complete(a, sendOf(a, 8))
	},
	"Misaligned": func(_ fabric, a, b end) error {
		return complete(a, verbs.SendWR{Opcode: verbs.OpFetchAdd, SGList: []verbs.SGE{a.MR.SGE(0, 8)}, Remote: b.MR.Remote().At(4)})
	},
	"NoReceive": func(_ fabric, a, _ end) error { return complete(a, sendOf(a, 8)) },
	"PeerClosed": func(_ fabric, a, b end) error {
		check(b.QP.Close())
		return complete(a, sendOf(a, 8))
	},
	"LongDatagram": func(f fabric, _, _ end) error {
		a, _ := f.Pair(&verbstest.PairConfig{Type: verbs.UD})
		return complete(a, sendOf(a, 5000))
	},
	"ReadOnUC": func(f fabric, _, _ end) error {
		a, b := f.Pair(&verbstest.PairConfig{Type: verbs.UC})
		return complete(a, verbs.SendWR{Opcode: verbs.OpRDMARead, Remote: b.MR.Remote().At(0)})
	},
	"BadBind": func(_ fabric, a, _ end) error {
		mw := must(a.PD.AllocMW(verbs.MWType2))
		defer mw.Close()
		return complete(a, verbs.SendWR{Opcode: verbs.OpBindMW, Bind: &verbs.MWBind{MW: mw, MR: a.MR, Addr: a.MR.Addr(), Length: 8192}})
	},
	"NoRoomForGRH": func(f fabric, _, _ end) error {
		a, b := f.Pair(&verbstest.PairConfig{Type: verbs.UD})
		receive(b, b.MR.SGE(0, 64))
		return dropOf(a, sendOf(a, 64))
	},
	"WrongQKey": func(f fabric, _, _ end) error {
		a, _ := f.Pair(&verbstest.PairConfig{Type: verbs.UD})
		a.Peer.QKey = 0x22
		return dropOf(a, sendOf(a, 8))
	},
	"ShortMask": func(f fabric, _, _ end) error {
		return f.End(nil).QP.Modify(verbs.QPAttr{State: verbs.StateInit, Port: 1}, verbs.AttrState|verbs.AttrPort)
	},
	"Busy":    func(_ fabric, a, _ end) error { return a.CQ.Close() },
	"Memlock": func(_ fabric, a, _ end) error { return errorOf(a.PD.AllocMR(1<<20, 0)) },
}

func TestTheQuotedExplanationsAreTheRealOnes(t *testing.T) {
	number := regexp.MustCompile(`0x[0-9a-f]+|pid \d+|\d+ B registered`) // what varies with the run and the page size
	essence := func(text string) string { return number.ReplaceAllString(strings.Join(strings.Fields(text), " "), "N") }
	page := essence(read("docs/troubleshooting.md"))
	for name, mistake := range mistakes {
		t.Run(name, func(t *testing.T) {
			impatient := verbs.DefaultConnectConfig()
			impatient.Timeout, impatient.RNRRetry = 10, 0
			f := verbstest.New(t, &hca.Config{Memlock: 1 << 20})
			a, b := f.Pair(&verbstest.PairConfig{Size: 4096, Connect: impatient})
			why := mistake(f, a, b)
			if why == nil || why.Error() == "" || !strings.Contains(page, essence(why.Error())) {
				t.Errorf("the page does not quote %s: %v", name, why)
			}
		})
	}
}
