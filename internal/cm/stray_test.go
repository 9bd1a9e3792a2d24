package cm

import (
	"net/netip"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/wire"
)

// replay has the link carry a message again, and checks all that follows.
func (w *world) replay(from, to *host, m wire.CM, answers string) []wire.CM {
	w.Helper()
	w.sent = nil
	to.hear(from, m)
	w.deliver()
	return w.wantSent(answers)
}

func TestDuplicates(t *testing.T) {
	each(t, map[string]func(*world){
		"REQ": func(w *world) {
			a, p := w.ask(tcp)
			req := w.last(wire.REQ)
			w.replay(w.a, w.b, req, "MRA")
			w.lose(wire.REP)
			p.accept()
			w.lose()
			w.replay(w.a, w.b, req, "REP RTU")
			w.replay(w.a, w.b, req, "")
			a.disconnect()
			p.disconnect()
			w.deliver()
			want(w, "the reason in timewait", w.replay(w.a, w.b, req, "REJ")[0].Reason, ReasonStale)
			a.wantEvents("established disconnected")
			w.users[0].onlyRequest()
		},
		"REQ that was rejected": func(w *world) {
			a, p := w.ask(tcp)
			w.lose(wire.REJ)
			p.reject()
			w.lose()
			w.settle()
			w.wantSent("REQ REJ REQ REJ")
			want(w, "the data", text(a.wantEvents("rejected").Param), "hello")
			w.users[0].onlyRequest()
		},
		"REP": func(w *world) {
			a, _ := w.establish()
			w.replay(w.b, w.a, w.last(wire.REP), "RTU")
			a.wantEvents("established")
		},
		"REP for a request that was withdrawn": func(w *world) {
			a, p := w.ask(tcp)
			w.lose(wire.REJ)
			a.destroy()
			w.lose()
			p.accept()
			w.deliver()
			want(w, "the reason", p.wantEvents("request rejected").Status, ReasonTimeout)
			rep := w.last(wire.REP)
			w.settle()
			want(w, "the reason once it is forgotten", w.replay(w.b, w.a, rep, "REJ")[0].Reason, ReasonBadID)
		},
		"DREQ": func(w *world) {
			a, p := w.establish()
			a.disconnect()
			dreq := w.last(wire.DREQ)
			w.replay(w.a, w.b, dreq, "")
			p.disconnect()
			w.replay(w.a, w.b, dreq, "DREP")
			w.settle()
			w.replay(w.a, w.b, dreq, "DREP")
			p.wantEvents("request established disconnected exit")
		},
		"REJ of an earlier copy of the request": func(w *world) {
			w.lose(wire.REJ)
			a := w.a.resolve(tcp, w.b).connect()
			w.deliver()
			l := w.b.listen(tcp)
			w.run(time.Second)
			l.onlyRequest().accept()
			w.deliver()
			w.replay(w.b, w.a, w.last(wire.REJ), "")
			a.wantEvents("established")
		},
	})
}

func TestEveryMessageTwice(t *testing.T) {
	twice := func(w *world) {
		w.fate = func(*wire.CM) []time.Duration { return []time.Duration{latency, 2 * latency} }
	}
	each(t, map[string]func(*world){
		"connection": func(w *world) {
			twice(w)
			a, p := w.establish()
			a.disconnect()
			w.deliver()
			p.disconnect()
			w.settle()
			a.wantEvents("established disconnected exit")
			p.wantEvents("request established disconnected exit")
		},
		"rejection": func(w *world) {
			twice(w)
			a, p := w.ask(tcp)
			p.reject()
			w.settle()
			a.wantEvents("rejected")
		},
		"lookup": func(w *world) {
			twice(w)
			a, p := w.ask(udp)
			p.accept()
			w.settle()
			a.wantEvents("established")
		},
	})
}

func TestStaleConnection(t *testing.T) {
	again := func(w *world, guid ib.GUID) (next, old *user) {
		a, old := w.establish()
		w.a = w.newHost(w.a.address.String())
		w.a.port.GUID += guid
		next = w.a.resolve(tcp, w.b)
		next.qpn, w.sent = a.qpn, nil
		next.connect()
		w.deliver()
		return next, old
	}
	each(t, map[string]func(*world){
		"the same adapter": func(w *world) {
			next, old := again(w, 0)
			w.wantSent("REQ DREQ REJ DREP")
			want(w, "the reason", next.wantEvents("rejected").Status, ReasonStale)
			old.wantEvents("request established disconnected")
			w.settle()
			third := w.a.resolve(tcp, w.b)
			third.qpn = next.qpn
			third.connect()
			w.deliver()
			want(w, "the number of requests after timewait", len(w.users[0].requests), 2)
		},
		"another at its address": func(w *world) {
			_, old := again(w, 0x100)
			want(w, "the number of requests", len(w.users[0].requests), 2)
			old.wantEvents("request established")
		},
	})
}

// A third host that has seen every message still cannot speak for either end.
func TestOnlyThePeerIsHeard(t *testing.T) {
	each(t, map[string]func(*world){"": func(w *world) {
		a, p := w.ask(tcp)
		stranger := w.newHost("198.51.100.3")
		forge := func() {
			before := a.history() + p.history()
			for kind := wire.MRA; kind <= wire.SIDRRep; kind++ {
				for _, ends := range [][2]*user{{a, p}, {p, a}} {
					from, to := ends[0], ends[1]
					for _, id := range []uint32{to.number, 0} {
						m := wire.CM{Kind: kind, LocalID: from.number, RemoteID: id, QPN: to.qpn}
						if kind == wire.SIDRRep {
							m.LocalID = to.number
						}
						to.host.hear(stranger, m)
						want(w, "the user of a forgery", to.host.UserOf(to.host.pathTo(stranger), &m), nil)
					}
				}
			}
			want(w, "the number in flight to either", len(w.flights), 0)
			want(w, "the history", a.history()+p.history(), before)
		}
		forge()
		w.lose(wire.RTU, wire.DREQ)
		p.accept()
		w.deliver()
		forge()
		want(w, "a DREQ for another queue pair", w.a.hear(w.b, wire.CM{Kind: wire.DREQ, LocalID: p.number, RemoteID: a.number, QPN: p.qpn}), Stray)
		a.disconnect()
		forge()
		a.wantEvents("established")
	}})
}

func TestRequestsThatAreRefused(t *testing.T) {
	address := func(change func(*wire.Addressing)) func(*wire.CM) {
		return func(m *wire.CM) {
			var a wire.Addressing
			a.Parse(m.Private)
			change(&a)
			m.Private = a.Append(nil)
		}
	}
	other := netip.MustParseAddr("127.0.0.1")
	for name, tt := range map[string]struct {
		change func(*wire.CM)
		reason uint16
	}{
		"another space":      {func(m *wire.CM) { m.Service = service{0, 0x13f, serverPort}.id() }, ReasonNoService},
		"high service bits":  {func(m *wire.CM) { m.Service |= 1 << 40 }, ReasonNoService},
		"a lookup's service": {func(m *wire.CM) { m.Service = service{0, udp, serverPort}.id() }, ReasonConsumer},
		"UC":                 {func(m *wire.CM) { m.Transport = wire.UC }, ReasonTransport},
		"a larger MTU":       {func(m *wire.CM) { m.MTU = ib.MTU2048 }, ReasonMTU},
		"no MTU":             {func(m *wire.CM) { m.MTU = 0 }, ReasonMTU},
		"a third host's GID": {func(m *wire.CM) { m.LocalGID[15] = 3 }, ReasonGID},
		"no addressing":      {func(m *wire.CM) { m.Private = nil }, ReasonGID},
		"to loopback":        {address(func(a *wire.Addressing) { a.Destination = other }), ReasonGID},
		"from loopback":      {address(func(a *wire.Addressing) { a.Source = netip.AddrPortFrom(other, 1) }), ReasonGID},
	} {
		each(t, map[string]func(*world){name: func(w *world) {
			w.b.listen(tcp)
			w.b.listen(udp)
			w.lose(wire.REQ)
			a := w.a.resolve(tcp, w.b).connect()
			req := w.last(wire.REQ)
			tt.change(&req)
			w.replay(w.a, w.b, req, "REJ")
			want(w, "the reason", a.wantEvents("rejected").Status, int32(tt.reason))
			want(w, "the number of exchanges", len(w.b.byLocal), 0)
		}})
	}
}

func TestReplyThatAsksTooMuch(t *testing.T) {
	w := newWorld(t)
	a, p := w.ask(tcp)
	w.lose(wire.REP)
	p.accept()
	rep := w.last(wire.REP)
	rep.InitiatorDepth = 255
	want(t, "the reason", w.replay(w.b, w.a, rep, "REJ")[0].Reason, ReasonResources)
	a.wantEvents("error")
	w.finish()
}
