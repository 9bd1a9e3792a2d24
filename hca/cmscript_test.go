//go:build linux

package hca_test

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/sys"
)

// cmScript is a script that uses rdma_cm. Its host is on no network, so no address leads anywhere else.
type cmScript struct {
	*script
	ids    []uint32 // closed ones stay
	queues []uint32 // likewise
	port   uint16   // of its listeners
	events map[ctl.CMEventType]int
}

// newCMScript begins with a listener in each port space.
func newCMScript(h *hand, input []byte) *cmScript {
	s := &cmScript{script: newScript(h, input), queues: []uint32{0}, events: map[ctl.CMEventType]int{}}
	fds, err := h.client.Fetch(ctl.OpCMOpen, nil, 1)
	check(h.t, err)
	sys.CloseAll(fds...)
	for _, space := range []ctl.PortSpace{ctl.SpaceTCP, ctl.SpaceUDP} {
		var id uint32
		var route ctl.CMRoute
		h.call(ctl.OpCMCreate, ctl.CMCreate{Device: ctl.AnyDevice, Space: space}, &id)
		h.call(ctl.OpCMBind, ctl.CMAddress{ID: id, Addr: ctl.PackAddr(netip.AddrPortFrom(netip.IPv6Unspecified(), s.port))}, &route)
		h.call(ctl.OpCMListen, id)
		s.ids, s.port = append(s.ids, id), route.Local.Port
	}
	return s
}

func (s *cmScript) run() {
	for len(s.input) > 0 {
		pick(s.script, s.manage, s.manage, s.manage, s.connectAnew, s.answer, s.answer, s.request, s.work)()
	}
}

func (s *cmScript) address(id uint32) ctl.CMAddress {
	host := pick(s.script, "127.0.0.1", "127.0.0.1", "127.0.0.2", "::1", "::", "0.0.0.0", "239.1.2.3", "ff0e::1")
	port := pick(s.script, s.port, s.port, s.port, 0)
	return ctl.CMAddress{ID: id, Addr: ctl.PackAddr(netip.AddrPortFrom(netip.MustParseAddr(host), port))}
}

// queue is mostly the first, which has the listeners.
func (s *cmScript) queue() uint32 {
	if s.rarely() {
		return pick(s.script, s.queues...)
	}
	return 0
}

func (s *cmScript) newID() {
	create(s.script, &s.ids, ctl.OpCMCreate, ctl.CMCreate{
		Device: pick[int64](s.script, ctl.AnyDevice, 0), Space: pick(s.script, ctl.SpaceTCP, ctl.SpaceTCP, ctl.SpaceUDP), Queue: s.queue(),
		Librdmacm: s.rarely(),
	})
}

// offer names any queue pair, or mostly a new one in INIT.
func (s *cmScript) offer(id uint32) ctl.CMOffer {
	q := pick(s.script, s.qps...)
	if !s.rarely() {
		fresh := &handQP{kind: pick(s.script, ib.RC, ib.RC, ib.RC, ib.UD)}
		if s.exchange(ctl.OpCreateQP, s.qpRequest(fresh.kind, pick(s.script, 0, s.srqs[0].Handle)), &fresh.QP) {
			fresh.shared, q, s.qps = s.arena.QP(fresh.Layout), fresh, append(s.qps, fresh)
			s.exchange(ctl.OpModifyQP, q.readying(0, 0)[0])
		}
	}
	p := ctl.CMParam{QPN: q.Num, ResponderResources: int64(s.next(4)), InitiatorDepth: int64(s.next(4)), PrivateSize: int64(s.next(64))}
	if s.rarely() {
		*pick(s.script, &p.ResponderResources, &p.InitiatorDepth, &p.RetryCount, &p.RNRRetryCount, &p.PrivateSize) = int64(s.word())
	}
	return ctl.CMOffer{ID: id, Param: p, Manual: s.next(3) == 2, RefuseECE: s.rarely(), TOS: uint8(s.next(256)), AckTimeout: uint8(s.next(33))}
}

func (s *cmScript) connectAnew() {
	s.newID()
	id := s.ids[len(s.ids)-1]
	s.try(ctl.OpCMResolve, s.address(id))
	s.try(ctl.OpCMConnect, s.offer(id))
}

// answer takes an event, and mostly accepts it if it is a request, confirms it if it is a response, or ends what is established.
func (s *cmScript) answer() {
	var e ctl.CMEvent
	s.exchange(ctl.OpCMNextEvent, s.queue(), &e)
	if s.events[e.Type]++; e.Type == ctl.CMConnectRequest {
		s.ids = append(s.ids, e.ID)
		s.try(pick(s.script, ctl.OpCMAccept, ctl.OpCMAccept, ctl.OpCMAccept, ctl.OpCMReject, ctl.OpCMListen), s.offer(e.ID))
	} else if e.Type == ctl.CMConnectResponse {
		s.try(ctl.OpCMQPAttr, ctl.CMQPQuery{ID: e.ID, State: ib.StateRTR})
		s.try(ctl.OpCMEstablish, e.ID)
	} else if e.Type == ctl.CMEstablished && s.next(2) == 0 {
		s.try(ctl.OpCMDisconnect, e.ID)
	}
}

// manage makes any call about connections or the network, more often on a recent identifier.
func (s *cmScript) manage() {
	id := pick(s.script, s.ids[pick(s.script, 0, max(len(s.ids)-4, 0)):]...)
	switch op := ctl.OpCount + ctl.Op(s.next(int(ctl.OpCMDestroy-ctl.OpCount)+1)); op {
	case ctl.OpCMCreate:
		s.newID()
	case ctl.OpCMBind:
		s.newID()
		id = pick(s.script, id, s.ids[len(s.ids)-1], s.ids[len(s.ids)-1])
		at := s.address(id)
		at.Addr.Port = pick(s.script, at.Addr.Port, 0, 0) // the first listeners have the usual one
		s.try(op, at)
		s.try(ctl.OpCMListen, id)
	case ctl.OpCMResolve, ctl.OpCMGroup:
		s.try(op, s.address(id))
	case ctl.OpCMConnect, ctl.OpCMAccept, ctl.OpCMReject:
		s.try(op, s.offer(id))
	case ctl.OpCMAddQueue:
		create(s.script, &s.queues, op, nil)
	case ctl.OpCMRemoveQueue:
		if queue := pick(s.script, s.queues...); queue != 0 || s.rarely() {
			s.try(op, queue)
		}
	case ctl.OpCMMigrate:
		s.try(op, ctl.CMMigrate{ID: id, Queue: pick(s.script, s.queues...)})
	case ctl.OpCMSetOption:
		s.try(op, ctl.CMOption{ID: id, Name: ctl.CMOptionName(s.next(4)), On: !s.rarely()})
	case ctl.OpCMPost, ctl.OpCMRetract:
		s.try(op, ctl.CMPost{ID: id, Type: ctl.CMEventType(s.next(4))}) // not of the kinds that the daemon must be seen to raise
	case ctl.OpCMQPAttr:
		s.try(op, ctl.CMQPQuery{ID: id, State: ib.QPState(s.next(5))})
	case ctl.OpSetMishaps:
		s.try(op, ctl.SetMishaps{Port: 1})
	case ctl.OpChooseHost:
		s.try(op, ctl.Text("host0"))
	case ctl.OpAddFault: // none that could harm the bystanders, as a damaged one could
		s.exchange(op, ctl.Text(pick(s.script, "duplicate:opcode=cm,count=2", "delay:by=1us,for=1ms", "drop:rate=2", "down:link=nowhere")))
	case ctl.OpRemoveFault:
		s.exchange(op, ctl.Handle{Handle: uint32(len(fuzzFaults) + 1 + s.next(256))}) // the host's own stay
	case ctl.OpTrace:
		s.try(op, ctl.Trace{From: int64(s.next(3)), To: int64(s.next(3))})
	case ctl.OpPing:
		s.try(op, ctl.Ping{Peer: s.address(0).Addr, Timeout: 1})
	default:
		s.try(op, id)
	}
}

func FuzzConnectionManager(f *testing.F) {
	// Timers run out in the middle of a script on some hosts, and outlive it on the others.
	hosts := slices.Clone(fuzzHosts)
	for i := 1; i < len(hosts); i += 2 {
		hosts[i].CMTimeout = time.Millisecond
	}
	fuzzOn(f, hosts, func(h *hand, input []byte) { newCMScript(h, input).run() })
}

func TestConnectionScriptsGetDeep(t *testing.T) {
	socket := startHost(t, &hca.Config{Ports: 2})
	succeeded, events := map[ctl.Op]int{}, map[ctl.CMEventType]int{}
	for seed := range uint64(seeds) {
		s := newCMScript(openHand(t, socket), noise(seed, seedSize))
		s.run()
		maps.Copy(succeeded, s.succeeded)
		maps.Copy(events, s.events)
		s.die()
		awaitClients(t, socket, 0)
	}
	for op := ctl.OpCMNextEvent; op <= ctl.OpCMDestroy; op++ {
		if succeeded[op] == 0 {
			t.Errorf("request %d never succeeded", op)
		}
	}
	for _, kind := range []ctl.CMEventType{ctl.CMConnectResponse, ctl.CMEstablished, ctl.CMRejected, ctl.CMUnreachable, ctl.CMDisconnected} {
		if events[kind] == 0 {
			t.Errorf("event %d never came", kind)
		}
	}
}

func TestConnectionManagerMustBeOpened(t *testing.T) {
	h := openHand(t, startHost(t, nil))
	for op := ctl.OpCMNextEvent; op <= ctl.OpCMDestroy; op++ {
		if err := h.client.Call(op, ctl.CMOffer{}); !errors.Is(err, syscall.EBADF) {
			t.Errorf("request %d gave %v; want EBADF", op, err)
		}
	}
}
