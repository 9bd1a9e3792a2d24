package cm

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/wire"
)

const (
	tcp, udp = ctl.SpaceTCP, ctl.SpaceUDP
	timedOut = -int32(syscall.ETIMEDOUT)
)

func TestConnecting(t *testing.T) {
	each(t, map[string]func(*world){
		"success": func(w *world) {
			a, p := w.establish()
			w.settle()
			sent := w.wantSent("REQ REP RTU")
			req, rep, rtu := sent[0], sent[1], sent[2]
			want(w, "the service", req.Service, 0x01060000+serverPort)
			want(w, "the answers' transactions", [2]uint64{rep.Transaction, rtu.Transaction}, [2]uint64{req.Transaction, req.Transaction})
			want(w, "the reply's data", text(a.wantEvents("established").Param), "hello")
			p.wantEvents("request established")
			want(w, "the request's data", text(p.events[0].Param), "hello")
			want(w, "the passive end's addresses", [2]netip.AddrPort{p.Remote, p.Local}, [2]netip.AddrPort{a.Local, a.Remote})
			want(w, "the active end's PSNs", [2]ib.PSN{a.attr.RQPSN, a.attr.SQPSN}, [2]ib.PSN{req.PSN, rep.PSN})
			want(w, "the passive end's PSNs", [2]ib.PSN{p.attr.RQPSN, p.attr.SQPSN}, [2]ib.PSN{rep.PSN, req.PSN})
			want(w, "the peers", [2]ib.QPN{a.attr.DestQPN, p.attr.DestQPN}, [2]ib.QPN{p.qpn, a.qpn})
			want(w, "the depths", [4]int{a.attr.MaxRdAtomic, a.attr.MaxDestRdAtomic, p.attr.MaxRdAtomic, p.attr.MaxDestRdAtomic}, [4]int{2, 3, 3, 2})
		},
		"RTU lost": func(w *world) {
			w.lose(wire.RTU)
			a, p := w.establish()
			p.wantEvents("request")
			want(w, "the state that takes data early", p.qp, ib.StateRTS)
			w.lose()
			w.settle()
			w.wantSent("REQ REP RTU REP RTU")
			a.wantEvents("established")
			p.wantEvents("request established")
		},
		"rejected": func(w *world) {
			a, p := w.ask(tcp)
			p.reject()
			w.settle()
			w.wantSent("REQ REJ")
			e := a.wantEvents("rejected")
			want(w, "the rejection", [3]any{e.Status, text(e.Param), a.qp}, [3]any{int32(ReasonConsumer), "hello", ib.StateErr})
			p.wantEvents("request")
		},
		"no listener": func(w *world) {
			a := w.a.resolve(tcp, w.b).connect()
			w.settle()
			w.wantSent("REQ REJ")
			want(w, "the reason", a.wantEvents("rejected").Status, ReasonNoService)
		},
		"listener at another address": func(w *world) {
			l := w.b.newID(tcp)
			w.check(l.Bind(netip.AddrPortFrom(netip.IPv6Loopback(), serverPort)))
			w.check(l.Listen())
			a := w.a.resolve(tcp, w.b).connect()
			w.settle()
			want(w, "the reason", a.wantEvents("rejected").Status, ReasonConsumer)
		},
		"unreachable": func(w *world) {
			w.lose(wire.REQ, wire.REJ)
			a := w.a.resolve(tcp, w.b).connect()
			w.run(timeout - 1)
			a.wantEvents("")
			want(w, "the number of requests", len(w.sent), 1+maxRetries)
			w.run(1)
			want(w, "the outcome", [2]any{a.wantEvents("unreachable").Status, a.qp}, [2]any{timedOut, ib.StateErr})
			w.wantError(a.why, syscall.ETIMEDOUT, "hcactl ping 198.51.100.2")
		},
		"REP never answered": func(w *world) {
			w.lose(wire.RTU)
			a, p := w.establish()
			w.settle()
			want(w, "the outcome", [2]any{p.wantEvents("request unreachable").Status, p.qp}, [2]any{timedOut, ib.StateErr})
			a.wantEvents("established rejected")
		},
		"the active queue pair fails": func(w *world) {
			a, p := w.ask(tcp)
			a.qp = ib.StateErr
			p.accept()
			w.settle()
			w.wantSent("REQ REP REJ")
			a.wantEvents("error")
			w.wantError(a.why, syscall.EINVAL, "cannot go on")
			p.wantEvents("request rejected")
		},
		"the client is slow to read the reply": func(w *world) {
			a, p := w.ask(tcp)
			a.stopped = true
			p.accept()
			w.run(timeout + time.Second) // its MRA has lengthened the wait
			a.wantEvents("response")
			p.wantEvents("request")
			want(w, "the client's state, and the strays", [2]any{a.qp, w.a.verdicts[Stray]}, [2]any{ib.StateInit, 0})
			w.check(a.Confirm())
			w.deliver()
			p.wantEvents("request established")
		},
		"the client never reads the reply": func(w *world) {
			a, p := w.ask(tcp)
			a.stopped = true
			p.accept()
			w.settle()
			p.wantEvents("request unreachable")
			w.wantError(p.why, syscall.ETIMEDOUT, "does not take its events")
			a.wantEvents("response rejected")
			w.wantError(a.Confirm(), syscall.ECONNABORTED, "withdrawn")
		},
		"the network turns it back": func(w *world) {
			w.lose(wire.REQ)
			a := w.a.resolve(tcp, w.b).connect()
			req, refused := w.last(wire.REQ), errs.New(syscall.ECONNREFUSED, "no daemon")
			w.a.TurnedBack(w.now, w.a.pathTo(w.a), &req, refused)
			w.a.TurnedBack(w.now, a.Path, &req, errs.New(syscall.EPERM, "a rule"))
			a.wantEvents("")
			w.settle()
			w.wantError(a.why, syscall.ETIMEDOUT, "a rule")

			a = w.a.resolve(tcp, w.b).connect()
			w.a.TurnedBack(w.now, a.Path, new(w.last(wire.REQ)), refused)
			w.wantError(a.why, syscall.EHOSTUNREACH, "no daemon")
		},
	})
}

func TestSlowListener(t *testing.T) {
	each(t, map[string]func(*world){
		"an MRA lengthens the wait": func(w *world) {
			a, p := w.ask(tcp)
			w.run(2 * timeout)
			want(w, "the MRA's time", w.last(wire.MRA).Timeout, serviceTimeout)
			p.accept()
			w.deliver()
			a.wantEvents("established")
		},
		"but not for ever": func(w *world) {
			a, p := w.ask(tcp)
			w.settle()
			w.wantError(a.why, syscall.ETIMEDOUT, "neither accepts nor rejects")
			want(w, "the reason", p.wantEvents("request rejected").Status, ReasonTimeout)
			w.wantError(p.Accept(w.now, p.param()), syscall.ECONNABORTED, "withdrawn")
		},
		"a full backlog drops requests, which come again": func(w *world) {
			l := w.b.listen(tcp)
			for range Backlog {
				w.a.resolve(tcp, w.b).connect()
			}
			last := w.a.resolve(tcp, w.b).connect()
			w.deliver()
			want(w, "the number admitted and dropped", [2]int{len(l.requests), w.b.verdicts[Crowded]}, [2]int{Backlog, 1})
			l.requests[0].reject()
			w.run(timeout / firstWait)
			l.requests[Backlog].accept()
			w.deliver()
			last.wantEvents("established")
		},
		"so does a user with no room": func(w *world) {
			l := w.b.listen(tcp)
			l.full = true
			w.a.resolve(tcp, w.b).connect()
			w.deliver()
			w.wantSent("REQ")
			want(w, "the number of exchanges", len(w.b.byLocal), 0)
		},
	})
}

func TestDisconnecting(t *testing.T) {
	each(t, map[string]func(*world){
		"in turn": func(w *world) {
			a, p := w.establish()
			a.disconnect()
			w.deliver()
			dreq := w.wantSent("REQ REP RTU DREQ")[3]
			a.wantEvents("established")
			p.wantEvents("request established disconnected")
			want(w, "the DREQ's QPN, and the states", [3]any{dreq.QPN, a.qp, p.qp}, [3]any{p.qpn, ib.StateErr, ib.StateRTS})
			p.disconnect()
			w.run(ackTimeout.Duration() - 1)
			want(w, "the DREP's transaction", w.wantSent("DREP")[0].Transaction, dreq.Transaction)
			want(w, "the outcome", [2]any{a.wantEvents("established disconnected").Status, p.qp}, [2]any{int32(0), ib.StateErr})
			p.wantEvents("request established disconnected")
			w.deliver()
			a.wantEvents("established disconnected exit")
			p.wantEvents("request established disconnected exit")
		},
		"crossing": func(w *world) {
			a, p := w.establish()
			a.disconnect()
			p.disconnect()
			w.settle()
			w.wantSent("REQ REP RTU DREQ DREQ DREP DREP")
			a.wantEvents("established disconnected exit")
			p.wantEvents("request established disconnected exit")
		},
		"with no answer": func(w *world) {
			a, p := w.establish()
			w.lose(wire.DREQ)
			p.disconnect()
			w.run(timeout)
			want(w, "the status", p.wantEvents("request established disconnected").Status, timedOut)
			w.settle()
			a.wantEvents("established")
		},
		"before the RTU has arrived": func(w *world) {
			w.lose(wire.RTU)
			a, p := w.establish()
			a.disconnect()
			w.deliver()
			p.wantEvents("request established disconnected")
		},
		"from a peer that has forgotten": func(w *world) {
			a, _ := w.establish()
			w.b = w.newHost(w.b.address.String())
			a.disconnect()
			w.deliver()
			want(w, "the status", a.wantEvents("established disconnected").Status, 0)
		},
	})
}

func TestLookups(t *testing.T) {
	each(t, map[string]func(*world){
		"found": func(w *world) {
			a, p := w.ask(udp)
			p.accept()
			w.settle()
			w.wantSent("SIDR_REQ SIDR_REP")
			e := a.wantEvents("established")
			want(w, "the way", e.Destination, ctl.CMDestination{AV: ctl.PackAV(a.Path.AV()), QPN: p.qpn, QKey: ctl.DatagramQKey})
			want(w, "the data", text(e.Param), "hello")
			p.wantEvents("request")
		},
		"no listener in that space": func(w *world) {
			w.b.listen(tcp)
			a := w.a.resolve(udp, w.b).connect()
			w.settle()
			want(w, "the status", a.wantEvents("unreachable").Status, lookupNoService)
		},
		"rejected": func(w *world) {
			a, p := w.ask(udp)
			p.reject()
			w.settle()
			want(w, "the status", a.wantEvents("unreachable").Status, lookupRejected)
		},
		"unanswered": func(w *world) {
			a, p := w.ask(udp)
			w.settle()
			want(w, "the status", a.wantEvents("unreachable").Status, timedOut)
			want(w, "the number of identifiers", len(w.users), 3)
			p.wantEvents("request")
		},
		"answer lost": func(w *world) {
			a, p := w.ask(udp)
			w.lose(wire.SIDRRep)
			p.accept()
			w.lose()
			w.settle()
			w.wantSent("SIDR_REQ SIDR_REP SIDR_REQ SIDR_REP")
			a.wantEvents("established")
		},
	})
}

func TestDestroyInEveryState(t *testing.T) {
	const connected = "request established"
	for _, tt := range []struct {
		state       state
		reach       func(w *world) (victim, peer *user)
		sends, peer string
	}{
		{idle, func(w *world) (_, _ *user) { return w.a.newID(tcp), w.b.listen(tcp) }, "", ""},
		{listening, func(w *world) (_, _ *user) { _, p := w.ask(tcp); return w.users[0], p }, "", "request"},
		{resolved, func(w *world) (_, _ *user) { return w.a.resolve(tcp, w.b), w.b.listen(tcp) }, "", ""},
		{requested, func(w *world) (_, _ *user) { return w.ask(tcp) }, "REJ", "request rejected"},
		{requested, func(w *world) (_, _ *user) { return w.ask(udp) }, "", "request"},
		{asked, func(w *world) (_, _ *user) { a, p := w.ask(tcp); return p, a }, "REJ", "rejected"},
		{asked, func(w *world) (_, _ *user) { a, p := w.ask(udp); return p, a }, "SIDR_REP", "unreachable"},
		{accepted, func(w *world) (_, _ *user) { w.lose(wire.RTU); a, p := w.establish(); return p, a }, "REJ", "established rejected"},
		{established, func(w *world) (_, _ *user) { return w.establish() }, "DREQ", connected + " disconnected"},
		{disconnecting, func(w *world) (a, p *user) { a, p = w.establish(); a.disconnect(); return a, p }, "", connected + " disconnected"},
		{disconnected, func(w *world) (a, p *user) { a, p = w.establish(); p.disconnect(); return a, p }, "DREP", connected + " disconnected"},
		{timewait, func(w *world) (a, p *user) {
			a, p = w.establish()
			a.disconnect()
			p.disconnect()
			return a, p
		}, "", connected + " disconnected"},
		{lingering, func(w *world) (_, _ *user) { a, p := w.ask(tcp); p.reject(); return p, a }, "", "rejected"},
		{closed, func(w *world) (a, p *user) { a, p = w.ask(udp); p.accept(); return a, p }, "", "request"},
	} {
		each(t, map[string]func(*world){tt.state.String(): func(w *world) {
			victim, peer := tt.reach(w)
			w.deliver()
			want(w, "the state reached", victim.state, tt.state)
			w.sent = nil
			victim.destroy()
			w.deliver()
			w.wantSent(tt.sends)
			peer.wantEvents(tt.peer)
		}})
	}
}

func TestPortsRunOut(t *testing.T) {
	w := newWorld(t)
	bind := func(port uint16) (*user, error) {
		u := w.a.newID(tcp)
		return u, u.Bind(netip.AddrPortFrom(w.a.address, port))
	}
	for port := range uint16(ephemerals) {
		_, err := bind(firstEphemeral + port)
		w.check(err)
	}
	_, err := bind(0)
	w.wantError(err, syscall.EADDRNOTAVAIL, "close some")
	w.users[5].destroy()
	u, err := bind(0)
	w.check(err)
	want(t, "the port", u.Local.Port(), firstEphemeral+5)
}
