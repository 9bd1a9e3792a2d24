//go:build linux

package strict

import (
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// gambles are programs that rely on what no adapter promises. Each reports whether it got the right result.
var gambles = []struct {
	name string
	kind verbs.QPType
	run  func(w *world) bool
}{
	{"posting a receive again before reading it", verbs.RC, func(w *world) bool {
		w.receive(w.b, 1, 0, 64)
		fill(w.a.MR.Bytes()[:64], 'm')
		w.post(w.request(2, send, 0, 64))
		w.await(w.a, w.b)
		w.receive(w.b, 3, 0, 64)
		return holds(w.b.MR.Bytes()[:64], 'm')
	}},
	{"using a read's buffer before its completion", verbs.RC, func(w *world) bool {
		w.post(w.request(1, read, 0, 64)) // of zeros, into zeros
		defer w.await(w.a)
		return holds(w.a.MR.Bytes()[:64], 0)
	}},
	{"taking the length of a send from its completion", verbs.RC, func(w *world) bool {
		w.post(w.request(1, write, 0, 64))
		return w.await(w.a).ByteLen <= 64
	}},
	{"taking immediate data without its flag", verbs.RC, func(w *world) bool {
		w.receive(w.b, 1, 0, 64)
		w.post(w.request(2, send, 0, 64))
		return w.await(w.a, w.b).Imm == 0
	}},
	{"telling a failed send by its opcode", verbs.RC, func(w *world) bool {
		wr := w.request(1, send, 0, 64)
		wr.SGList[0].LKey = 0
		w.post(wr)
		return w.a.Wait().Opcode == verbs.WCSend
	}},
	{"keeping data where the GRH goes", verbs.UD, func(w *world) bool {
		w.receive(w.b, 1, 0, verbs.GRHSize+8)
		wr, path := w.request(2, send, 0, 8), w.b.QP.Endpoint().AHAttr(1)
		path.IsGlobal = w.near != w.far // RoCE must have one
		ah, err := w.a.PD.CreateAH(path)
		w.keep(ah, err)
		wr.UD.AH = ah
		w.post(wr)
		w.await(w.a, w.b)
		return holds(w.b.MR.Bytes()[:verbs.GRHSize/2], 0)
	}},
	{"overwriting a read's source without a fence", verbs.RC, func(w *world) bool { return readThenClear(w, 0) }},
	{"sending a read's result on without a fence", verbs.RC, func(w *world) bool { return readThenForward(w, 0) }},
	{"ordering writes across queue pairs", verbs.RC, func(w *world) bool {
		other := w.secondConnection()
		fill(w.a.MR.Bytes()[:8], 'o')
		fill(w.a.MR.Bytes()[8:16], 'n')
		older, newer := w.request(1, write, 0, 8), w.request(2, write, 8, 8)
		newer.Remote = older.Remote
		w.post(older)
		w.ok(other.PostSend(newer))
		w.await(w.a, w.a)
		return holds(w.b.MR.Bytes()[:8], 'n')
	}},
}

func readThenClear(w *world, flags verbs.SendFlags) bool {
	fill(w.b.MR.Bytes()[:64], 'd')
	wipe := w.request(2, write, 64, 64)
	wipe.Remote, wipe.Flags = w.b.MR.Remote().At(0), wipe.Flags|flags
	post := w.postTogether
	if flags&verbs.SendFence != 0 {
		post = w.post
	}
	post(w.request(1, read, 0, 64), wipe)
	w.await(w.a, w.a)
	return holds(w.a.MR.Bytes()[:64], 'd')
}

func readThenForward(w *world, flags verbs.SendFlags) bool {
	fill(w.b.MR.Bytes()[:64], 'd')
	forward := w.request(2, write, 0, 64)
	forward.Remote, forward.Flags = w.b.MR.Remote().At(64), forward.Flags|flags
	w.post(w.request(1, read, 0, 64), forward)
	w.await(w.a, w.a)
	return holds(w.b.MR.Bytes()[64:128], 'd')
}

// secondConnection returns a's end of another one, on the same queues and regions.
func (w *world) secondConnection() *verbs.QP {
	var qps [2]*verbs.QP
	for i, e := range []*verbstest.End{w.a, w.b} {
		var err error
		qps[i], err = e.PD.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: e.CQ, RecvCQ: e.CQ})
		w.keep(qps[i], err)
	}
	rig.Check(w, qps[0].Connect(qps[1].Endpoint(), nil))
	rig.Check(w, qps[1].Connect(qps[0].Endpoint(), nil))
	return qps[0]
}

func TestGamblesAreLost(t *testing.T) {
	for _, g := range gambles {
		t.Run(g.name, func(t *testing.T) {
			t.Parallel()
			cfg := verbstest.PairConfig{Type: g.kind, Connect: verbs.DefaultConnectConfig()}
			cfg.Connect.Timeout = 0 // nothing is lost, and a daemon under its brake must not time out
			leniently(t, cfg, func(w *world) {
				if !g.run(w) {
					w.Error("it fails without strict mode")
				}
			})
			withHold(t, untilPolled, cfg, func(w *world) {
				if g.run(w) {
					w.Error("it gets away with it")
				}
			})
		})
	}
}

func TestAFenceKeepsOrder(t *testing.T) {
	t.Parallel()
	for _, program := range []func(*world, verbs.SendFlags) bool{readThenClear, readThenForward} {
		strictly(t, verbstest.PairConfig{}, func(w *world) {
			if !program(w, verbs.SendFence) {
				w.Error("a fenced write overtook the read")
			}
		})
	}
}

func TestQueuePairsTakeTurnsByPacket(t *testing.T) {
	t.Parallel()
	const size = 64 << 10
	withHold(t, untilPolled, verbstest.PairConfig{Size: size}, func(w *world) {
		if w.near != w.far {
			w.Skip("UDP carries each queue pair's packets in batches")
		}
		// The long write starts first, since it is posted last, and the short one must still end first.
		other := w.secondConnection()
		w.ok(other.PostSend(w.request(1, write, 0, 8)))
		w.post(w.request(2, write, 0, size))
		if first, _ := w.await(w.a), w.await(w.a); first.WRID != 1 {
			w.Error("the long write went first, and whole")
		}
	})
}
