//go:build linux

package strict

import (
	"fmt"
	"os"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

const huge = 1 << 20

// mistakes are programs that work on fast hardware. Each returns the queue pair that is to blame.
var mistakes = []struct {
	name, kind, says string
	cfg              verbstest.PairConfig
	run              func(w *world) verbs.QPN
}{
	{"reusing a send buffer", "buffer-changed", "request 7 (send of 64 B", verbstest.PairConfig{}, func(w *world) verbs.QPN {
		w.receive(w.b, 1, 0, 64)
		w.post(w.request(7, send, 0, 64))
		w.a.MR.Bytes()[63]++
		w.await(w.a, w.b)
		return w.a.QP.Num()
	}},
	{"reusing the end of a long unsignaled write", "buffer-changed", "request 7 (write", verbstest.PairConfig{Size: huge}, func(w *world) verbs.QPN {
		long := w.request(7, write, 0, huge)
		long.Flags = 0
		w.post(long, w.request(8, write, 0, 0))
		w.a.MR.Bytes()[huge-1]++
		w.await(w.a)
		return w.a.QP.Num()
	}},
	{"a completion queue for one of two queues", "small-cq", "of 16 entries can put 17", verbstest.PairConfig{CQE: 16, Cap: verbs.QPCap{MaxSendWR: 16, MaxRecvWR: 16, MaxSendSGE: 1, MaxRecvSGE: 1}},
		func(w *world) verbs.QPN {
			w.receive(w.a, 1, 64, 64)
			w.post(w.request(2, write, 0, 64))
			w.await(w.a)
			return w.a.QP.Num()
		}},
	{"deregistering under a receive", "region-in-use", "request 7 (receive of 64 B", verbstest.PairConfig{}, func(w *world) verbs.QPN {
		mr, err := w.a.PD.RegMR(make([]byte, 64), verbs.MRAttr{Access: rights})
		rig.Check(w, err)
		w.ok(w.a.QP.PostRecv(verbs.RecvWR{WRID: 7, SGList: []verbs.SGE{mr.SGE(0, 64)}}))
		rig.Check(w, mr.Close())
		return w.a.QP.Num()
	}},
	{"deregistering under a write", "region-in-use", "request 7 (write of 64 B", verbstest.PairConfig{}, func(w *world) verbs.QPN {
		mr, err := w.a.PD.AllocMR(64, rights)
		rig.Check(w, err)
		wr := w.request(7, write, 0, 64)
		wr.SGList[0] = mr.SGE(0, 64)
		w.post(wr)
		rig.Check(w, mr.Close())
		w.a.Wait()
		return w.a.QP.Num()
	}},
	{"closing only the device", "left-open", "1 completion queue, 1 protection domain, 1 queue pair, 1 region", verbstest.PairConfig{}, func(w *world) verbs.QPN {
		rig.Check(w, w.a.Device.Close())
		return w.a.QP.Num()
	}},
}

func TestMistakesAreFound(t *testing.T) {
	for _, m := range mistakes {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			leniently(t, m.cfg, func(w *world) {
				if m.run(w); len(w.near.TakeFindings()) > 0 {
					w.Error("there are findings without strict mode")
				}
			})
			withHold(t, untilPolled, m.cfg, func(w *world) {
				qp := m.run(w)
				found := w.near.TakeFindings()
				if len(found) != 1 || found[0].Kind != m.kind || found[0].PID != os.Getpid() || found[0].QPN != qp {
					w.Fatalf("found %+v; want one %s in qp %v", found, m.kind, qp)
				}
				wantWords(w, found[0].Text, m.says)
			})
		})
	}
}

func TestABufferIsWatchedWhileItsPeerHasNoReceive(t *testing.T) {
	t.Parallel()
	strictly(t, verbstest.PairConfig{}, func(w *world) {
		w.post(w.request(7, send, 0, 64))
		rig.Eventually(w, "a refusal", func() bool { return w.near.Counters().RNRNAKs > 0 })
		w.a.MR.Bytes()[0]++
		refusals := w.near.Counters().RNRNAKs
		rig.Eventually(w, "another attempt", func() bool { return w.near.Counters().RNRNAKs > refusals+1 })
		w.receive(w.b, 1, 0, 64)
		w.await(w.a, w.b)
		if found := w.near.TakeFindings(); len(found) != 1 || found[0].Kind != "buffer-changed" {
			w.Errorf("found %+v", found)
		}
	})
}

// recorder is a test whose errors and clean-up are another's to look at.
type recorder struct {
	testing.TB
	errors   string
	cleanUps []func()
}

func (r *recorder) Errorf(format string, args ...any) { r.errors += fmt.Sprintf(format, args...) }
func (r *recorder) Cleanup(f func())                  { r.cleanUps = append(r.cleanUps, f) }

func (r *recorder) end() string {
	for _, f := range r.cleanUps {
		f()
	}
	return r.errors
}

func TestAFindingFailsItsTestUnlessWaived(t *testing.T) {
	t.Parallel()
	outcome := func(waive ...string) string {
		r := &recorder{TB: t}
		rig.Check(t, verbstest.New(r, &hca.Config{Strict: true, Waive: waive}).End(nil).Device.Close())
		return r.end()
	}
	wantWords(t, outcome("small-cq"), fmt.Sprintf("pid %d, qp 0x10: left-open: device hca0 was closed with", os.Getpid()))
	if errors := outcome("Left-Open"); errors != "" {
		t.Errorf("a waived finding failed the test: %s", errors)
	}
}

func TestOtherErrorsPushNoFindingOut(t *testing.T) {
	t.Parallel()
	f := verbstest.New(t, &hca.Config{Strict: true})
	rig.Check(t, f.End(nil).Device.Close())
	d := f.Open("")
	for port := range 300 {
		if _, err := d.QueryPort(port + 2); err == nil {
			t.Fatal("there is a second port")
		}
	}
	report, err := ctl.Inspect(t.Context(), f.Config().Socket)
	rig.Check(t, err)
	if found := f.TakeFindings(); report.Findings != 1 || len(found) != 1 {
		t.Errorf("the total is %d, and the findings %+v", report.Findings, found)
	}
}
