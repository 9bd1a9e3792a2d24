package cm

import (
	"math/rand/v2"
	"regexp"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/wire"
)

// histories are all that an identifier may hear.
var histories = regexp.MustCompile(`^(request ?)?(unreachable|rejected|error|established( rejected)?|(established )?disconnected( exit)?)?$`)

func (w *world) wantProperHistories() {
	w.Helper()
	for _, u := range w.users {
		if !histories.MatchString(u.history()) {
			w.Errorf("an identifier heard %q", u.history())
		}
	}
}

// act makes any call on any identifier, whether its state allows that or not. next returns a number below its argument.
func (w *world) act(next func(int) int) {
	u := w.users[len(w.users)-1-next(len(w.users))]
	switch choice := next(12); {
	case choice < 2:
		peer := []*host{w.a, w.b}[next(2)]
		u.host.resolve([]ctl.PortSpace{tcp, tcp, udp}[next(3)], peer).connect()
	case choice < 5:
		w.run(latency << next(16))
	case u.destroyed:
	case choice < 8:
		_ = u.Accept(w.now, u.param())
	case choice < 10:
		_ = u.Disconnect(w.now)
	case choice == 10:
		_ = u.Reject(w.now, u.param(), ReasonConsumer)
	case u.state != listening || next(8) == 0:
		u.destroy()
	}
}

func (w *world) listenEverywhere() {
	for _, h := range []*host{w.a, w.b} {
		h.listen(tcp)
		h.listen(udp)
	}
}

func seeds() uint64 {
	if testing.Short() {
		return 100
	}
	return 1000
}

func TestWhateverHappensEverythingEnds(t *testing.T) {
	seen := map[string]bool{}
	for seed := range seeds() {
		w, random := newWorld(t), rand.New(rand.NewPCG(seed, 0))
		w.spoil(random, []float64{0, 0.2, 0.6, 0.9}[seed%4])
		w.listenEverywhere()
		for range 150 {
			w.act(random.IntN)
		}
		w.settle()
		for _, u := range w.users {
			if seen[u.history()] = true; u.awaitsAnswer() {
				t.Errorf("an identifier is %v for ever", u.state)
			}
		}
		w.finish()
		if w.wantProperHistories(); t.Failed() {
			t.Fatalf("the seed was %d", seed)
		}
	}
	for _, history := range []string{
		"established disconnected exit", "request established disconnected exit", "established rejected", "request rejected", "request unreachable",
	} {
		if !seen[history] {
			t.Errorf("no identifier heard %q", history)
		}
	}
}

func TestConnectionsComeAndGoDespiteMishaps(t *testing.T) {
	for seed := range seeds() {
		w := newWorld(t)
		w.spoil(rand.New(rand.NewPCG(seed, 1)), 0.2)
		l := w.b.listen(tcp)
		a := w.a.resolve(tcp, w.b).connect()
		for len(l.requests) == 0 && w.step(time.Hour) {
		}
		p := l.onlyRequest()
		p.accept()
		w.settle()
		want(t, "the peers and PSNs", [3]any{a.attr.DestQPN, a.attr.SQPSN, a.attr.RQPSN}, [3]any{p.qpn, p.attr.RQPSN, p.attr.SQPSN})
		a.disconnect()
		for p.state == established && w.step(time.Hour) {
		}
		p.disconnect()
		w.settle()
		a.wantEvents("established disconnected exit")
		p.wantEvents("request established disconnected exit")
		if w.check(a.why); t.Failed() {
			t.Fatalf("the seed was %d", seed)
		}
		w.finish()
	}
}

// forge gives a host a message that is right but for what the input changes: noise would find no identifier.
func (w *world) forge(next func(int) int) {
	if len(w.sent) == 0 {
		return
	}
	m, to := w.sent[len(w.sent)-1-next(len(w.sent))], w.users[next(len(w.users))]
	if next(2) == 0 {
		m.Kind = wire.REQ + wire.CMKind(next(len(kindNames)))
	}
	switch next(4) {
	case 0:
		m.LocalID, m.RemoteID, m.QPN = to.peer.number, to.number, to.qpn
	case 1:
		m.LocalID, m.RemoteID = []uint32{0, to.number, to.peer.number}[next(3)], []uint32{0, to.number}[next(2)]
	case 2:
		m.LocalID, m.QPN = m.LocalID+1, ib.QPN(to.ID.qp.number)
	}
	const header = 24
	mad := m.Append(nil)
	for range next(3) {
		mad[header+next(len(mad)-header)] = byte(next(256))
	}
	to.host.receive([]*host{w.a, w.b}[next(2)], mad)
}

func FuzzMessages(f *testing.F) {
	for seed := range byte(30) {
		input := make([]byte, 1500)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(input) // it never fails
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		input = input[:min(len(input), 4096)]
		next := func(n int) (b int) {
			if len(input) > 0 {
				b, input = int(input[0]), input[1:]
			}
			return b % n
		}
		w := newWorld(t)
		w.listenEverywhere()
		for len(input) > 0 {
			if next(2) == 0 {
				w.act(next)
			} else {
				w.forge(next)
			}
		}
		w.finish()
		w.wantProperHistories()
	})
}
