package cm

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/wire"
)

const (
	timeout    = 30 * time.Second
	latency    = time.Millisecond
	serverPort = 7471
)

// world is two hosts and the link between them, on virtual time.
type world struct {
	testing.TB
	now     time.Duration
	a, b    *host
	users   []*user
	flights []flight
	sent    []wire.CM // all that was put on the link
	// fate returns the delay of each copy of a message that arrives.
	fate func(m *wire.CM) []time.Duration
}

type flight struct {
	arrives  time.Duration
	from, to *host
	mad      []byte
}

type host struct {
	*Manager
	w        *world
	port     Port
	address  netip.Addr
	verdicts [Crowded + 1]int
}

// user is an application and its queue pair.
type user struct {
	*ID
	host     *host
	qpn      ib.QPN
	qp       ib.QPState
	attr     ib.QPAttr
	timer    time.Duration
	events   []ctl.CMEvent
	why      error   // of the last failure
	requests []*user // of a listener
	stopped  bool    // it reads no reply
	full     bool    // it admits none
}

func newWorld(t testing.TB) *world {
	w := &world{TB: t, now: time.Second}
	w.a, w.b = w.newHost("198.51.100.1"), w.newHost("198.51.100.2")
	w.lose()
	return w
}

func (w *world) newHost(address string) *host {
	h := &host{w: w, address: netip.MustParseAddr(address)}
	h.Manager, h.port = NewManager(h, timeout), Port{Num: 1, GUID: ib.GUID(h.address.As4()[3]), GID: h.address.As16(), MTU: ib.MTU1024}
	return h
}

// lose has the link drop every message of some kinds, and no other.
func (w *world) lose(kinds ...wire.CMKind) {
	w.fate = func(m *wire.CM) []time.Duration {
		if slices.Contains(kinds, m.Kind) {
			return nil
		}
		return []time.Duration{latency}
	}
}

// spoil has the link lose, duplicate and reorder, by as much as outlasts timewait.
func (w *world) spoil(random *rand.Rand, loss float64) {
	w.fate = func(*wire.CM) (delays []time.Duration) {
		for range 1 + random.IntN(5)/4 {
			if random.Float64() >= loss {
				delays = append(delays, latency<<random.IntN(12))
			}
		}
		return delays
	}
}

func (h *host) SendCM(to Path, m *wire.CM, _ User) {
	w := h.w
	w.sent = append(w.sent, *m)
	for _, peer := range []*host{w.a, w.b} {
		if peer.port.GID == to.GID {
			for _, delay := range w.fate(m) {
				w.flights = append(w.flights, flight{w.now + delay, h, peer, m.Append(nil)})
			}
		}
	}
}

func (h *host) pathTo(peer *host) Path { return Path{Port: &h.port, GID: peer.port.GID} }

// hear gives h a message at once, by way of its bytes.
func (h *host) hear(from *host, m wire.CM) Verdict { return h.receive(from, m.Append(nil)) }

func (h *host) receive(from *host, mad []byte) Verdict {
	var m wire.CM
	h.w.check(m.Parse(mad))
	verdict := h.Handle(h.w.now, h.pathTo(from), &m, false)
	h.verdicts[verdict]++
	return verdict
}

// step does the next thing that is due by end, if there is any.
func (w *world) step(end time.Duration) bool {
	when, flying, timed := end+1, -1, (*user)(nil)
	for i, f := range w.flights {
		if f.arrives < when {
			when, flying = f.arrives, i
		}
	}
	for _, u := range w.users {
		if u.timer != 0 && u.timer < when {
			when, timed = u.timer, u
		}
	}
	switch {
	case timed != nil:
		w.now, timed.timer = when, 0
		timed.HandleTimeout(w.now)
	case flying >= 0:
		f := w.flights[flying]
		w.now, w.flights = when, slices.Delete(w.flights, flying, flying+1)
		f.to.receive(f.from, f.mad)
	}
	return when <= end
}

func (w *world) run(span time.Duration) {
	end := w.now + span
	for w.step(end) {
	}
	w.now = end
}

// deliver lets messages and their answers arrive, and no timer run out.
func (w *world) deliver() { w.run(10 * latency) }

// settle runs until nothing more happens, and fails if that never comes.
func (w *world) settle() {
	w.Helper()
	for end := w.now + 10*time.Minute; w.step(end); {
	}
	if len(w.flights) > 0 || slices.ContainsFunc(w.users, func(u *user) bool { return u.timer != 0 }) {
		w.Fatal("the managers never come to rest")
	}
}

// finish destroys every identifier, and checks that nothing is left.
func (w *world) finish() {
	w.Helper()
	for i := 0; i < len(w.users); i++ {
		if u := w.users[i]; !u.destroyed {
			u.Destroy(w.now)
		}
	}
	w.settle()
	for _, u := range w.users {
		if u.state != closed || u.waiting != 0 {
			w.Errorf("an identifier is left %v, with a backlog of %d", u.state, u.waiting)
		}
	}
	for _, h := range []*host{w.a, w.b} {
		want(w, "what the manager holds", [4]int{len(h.bound), len(h.byLocal), len(h.byPeer), len(h.byQP)}, [4]int{})
	}
}

func (h *host) newUser() *user {
	u := &user{host: h, qp: ib.StateInit, qpn: ib.QPN(0x10 + len(h.w.users))}
	h.w.users = append(h.w.users, u)
	return u
}

func (h *host) newID(space ctl.PortSpace) *user {
	u := h.newUser()
	u.ID = h.NewID(space, 0, ctl.AnyDevice, u)
	return u
}

func (h *host) listen(space ctl.PortSpace) *user {
	u := h.newID(space)
	h.w.check(cmp.Or(u.Bind(netip.AddrPortFrom(h.address, serverPort)), u.Listen()))
	return u
}

func (h *host) resolve(space ctl.PortSpace, peer *host) *user {
	u := h.newID(space)
	h.w.check(u.Resolve(h.address, netip.AddrPortFrom(peer.address, serverPort), h.pathTo(peer)))
	return u
}

func (u *user) param() *ctl.CMParam {
	p := &ctl.CMParam{QPN: u.qpn, ResponderResources: 2, InitiatorDepth: 3, RetryCount: 5, RNRRetryCount: 6}
	p.SetPrivate([]byte("hello"))
	return p
}

func (u *user) connect() *user {
	u.host.w.check(u.Connect(u.host.w.now, u.param()))
	return u
}

func (u *user) accept()     { u.host.w.check(u.Accept(u.host.w.now, u.param())) }
func (u *user) reject()     { u.host.w.check(u.Reject(u.host.w.now, u.param(), ReasonConsumer)) }
func (u *user) disconnect() { u.host.w.check(u.Disconnect(u.host.w.now)) }
func (u *user) destroy()    { u.Destroy(u.host.w.now) }

// ask returns both ends of a request from host a that has reached a new listener on b.
func (w *world) ask(space ctl.PortSpace) (active, passive *user) {
	w.Helper()
	listener := w.b.listen(space)
	active = w.a.resolve(space, w.b).connect()
	w.deliver()
	return active, listener.onlyRequest()
}

func (u *user) onlyRequest() *user {
	u.host.w.Helper()
	if len(u.requests) != 1 {
		u.host.w.Fatalf("the listener has %d requests; want 1", len(u.requests))
	}
	return u.requests[0]
}

func (w *world) establish() (active, passive *user) {
	w.Helper()
	active, passive = w.ask(ctl.SpaceTCP)
	passive.accept()
	w.deliver()
	return active, passive
}

func (u *user) Notify(e ctl.CMEvent, why error) {
	if u.destroyed {
		u.host.w.Errorf("event %d came after the end", e.Type)
	}
	if e.Type == ctl.CMConnectResponse && !u.stopped {
		e.Type, why = u.read()
	}
	if u.events = append(u.events, e); why != nil {
		u.why = why
	}
}

// read acts on a reply as package rdmacm does.
func (u *user) read() (ctl.CMEventType, error) {
	err := u.Confirm()
	if err != nil {
		u.withdraw(u.host.w.now, ReasonConsumer, nil)
		u.Flush(err)
		return ctl.CMConnectError, err
	}
	return ctl.CMEstablished, nil
}

func (u *user) Admit(request *ID) User {
	if u.full {
		return nil
	}
	child := u.host.newUser()
	child.ID, u.requests = request, append(u.requests, child)
	return child
}

func (u *user) Ready(attr ib.QPAttr) error {
	if u.qp != ib.StateInit {
		return errs.Invalid("its queue pair is in %v", u.qp)
	}
	u.qp, u.attr = ib.StateRTS, attr
	return nil
}

func (u *user) Flush(error)                 { u.qp = ib.StateErr }
func (u *user) SetTimer(when time.Duration) { u.timer = when }
