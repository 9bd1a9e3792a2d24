//go:build linux

package conformance

import (
	"cmp"
	"context"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// worldsPerSite keeps the daemon's journal short, which each look at the counters copies.
const worldsPerSite = 48

// host is an embedded one, or a daemon.
type host interface {
	Config() *verbs.Config
	Open(device string) *verbs.Device
}

func oneHost(t testing.TB, cfg hca.Config) [2]host {
	fabric := verbstest.New(t, &cfg)
	return [2]host{fabric, fabric}
}

func strictHost(t testing.TB, cfg hca.Config) [2]host {
	cfg.Strict = true
	return oneHost(t, cfg)
}

func twoHosts(t testing.TB, cfg hca.Config) [2]host {
	return [2]host{verbstest.NewRoCE(t, &cfg), verbstest.NewRoCE(t, &cfg)}
}

// site is a host and an open device for each end. Cases take turns at one, because
// opening a device maps gigabytes, and qemu-user does work for every page of those.
type site struct {
	hosts   [2]host
	devices [2]*verbs.Device
	byPID   bool // posters can reach a peer's heap; under qemu-user they cannot
	worlds  int
	failed  bool
}

// owner keeps a site from logging its state for a failure at another site.
type owner struct {
	*testing.T
	site *site
}

func (o owner) Failed() bool { return o.site.failed }

func newSite(t *testing.T, l lane, s setup) *site {
	var cfg hca.Config
	if s.host != nil {
		cfg = *s.host
	}
	cfg.NoDirect = !l.direct
	at, w := new(site), &world{T: t}
	at.hosts = l.start(owner{t, at}, cfg)
	if s.host != nil || l.roce {
		at.devices = [2]*verbs.Device{at.hosts[0].Open(""), at.hosts[1].Open(s.deviceB)}
	} else {
		at.anchor(w, at.hosts[0].(*verbstest.Fabric))
	}
	at.byPID = w.inspect(at.hosts[0]).Clients[0].ByPID
	return at
}

func (w *world) inspect(h host) *ctl.Report {
	report, err := ctl.Inspect(context.Background(), h.Config().Socket)
	w.ok(err)
	return report
}

// anchor opens the devices with a connection in use, which keeps their mappings of each other between cases.
func (s *site) anchor(w *world, fabric *verbstest.Fabric) {
	a, b := fabric.Pair(&verbstest.PairConfig{Size: 8, CQE: 1})
	s.devices = [2]*verbs.Device{a.Device, b.Device}
	for from, to := range map[*verbstest.End]*verbstest.End{a: b, b: a} {
		wr := verbs.SendWR{Opcode: write, Flags: verbs.SendSignaled, Inline: []byte{1}, Remote: to.MR.Remote().At(0)}
		w.ok(errOf(from.QP.PostSend(wr)))
		w.equal("the anchor's status", from.Wait().Status, verbs.StatusSuccess)
	}
}

// sites hands out the sites of one lane to subtests of t that run one at a time.
type sites struct {
	t      *testing.T
	lane   lane
	shared *site
}

func (s *sites) world(t *testing.T, m memory, with setup) *world {
	at := s.shared
	if with.host != nil {
		at = newSite(t, s.lane, with)
	} else if at == nil || at.failed || at.worlds == worldsPerSite {
		at = newSite(s.t, s.lane, with)
		s.shared = at
	}
	at.worlds++
	t.Cleanup(func() { at.failed = t.Failed() })
	return newWorld(t, at, s.lane, m, with)
}

func (s *sites) run(t *testing.T, m memory, c testCase) {
	w := s.world(t, m, c.setup)
	c.run(w, w.a, w.b)
	w.settle()
}

// anyWorld is for tests of calls that move no data, where lanes make no difference.
func anyWorld(t *testing.T, s setup) (w *world, a, b *end) {
	s.host = cmp.Or(s.host, private)
	w = (&sites{t: t, lane: lanes[0]}).world(t, memories[0], s)
	return w, w.a, w.b
}
