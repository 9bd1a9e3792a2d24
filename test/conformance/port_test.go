//go:build linux

package conformance

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

// subnet has b on a second device. The P_Keys at 1 and 2 are the full and limited members of one partition.
func subnet(kind verbs.QPType) setup {
	host := &hca.Config{Devices: 2, Ports: 2, PKeys: []verbs.PKey{0x8005, 0x0005}}
	return setup{kind: kind, host: host, deviceB: "hca1", unconnected: true}
}

// place puts the queue pair in INIT, on a port and in a partition.
func (e *end) place(port, pkeyIndex int) {
	e.w.Helper()
	e.moveTo(verbs.StateReset)
	e.walk(verbs.StateInit, verbs.QPAttr{Port: port, PKeyIndex: pkeyIndex})
}

// awaitDrop waits until a port of the end's device has dropped a packet for some cause.
func (e *end) awaitDrop(port int, cause string) {
	e.w.Helper()
	e.w.eventually("a drop", func() bool {
		counts, err := ctl.Count(e.w.ctx, e.host.Config().Socket)
		e.w.ok(err)
		return slices.ContainsFunc(counts.Ports, func(p ctl.PortCounts) bool {
			return p.Device == e.Device.Info().Name && p.Port == port && p.Drops[cause] > 0
		})
	})
}

var portCases = []testCase{
	{"traffic between devices, on any port", subnet(verbs.RC), func(w *world, a, b *end) {
		addresses := map[any]bool{}
		for port := 1; port <= 2; port++ {
			a.place(port, 0)
			b.place(3-port, 0)
			w.connect()
			for _, at := range []verbs.Endpoint{a.QP.Endpoint(), b.QP.Endpoint()} {
				addresses[either[any](w, at.LID, at.GID)] = true
				w.equal("whether the port lacks a LID", at.LID == 0, w.lane.roce)
			}
			everyOperation(a, b)
		}
		w.equal("the number of different addresses", len(addresses), 4)
		w.equal("whether the GUIDs differ", a.Device.Info().GUID != b.Device.Info().GUID, true)

		wrong := b.newQP(verbs.QPInitAttr{})
		w.ok(wrong.Modify(verbs.QPAttr{State: verbs.StateInit, Port: 2}, verbs.AttrState|initAttrs))
		to := wrong.Endpoint()
		to.QPN = b.QP.Num()
		a.reconnect(to, impatient)
		a.postFailing(verbs.StatusRetryExcErr, a.small(write))
		a.failed(verbs.StateErr, verbs.StatusRetryExcErr, either(w, "LID 4", "GID "+to.GID.String())+" has no qp")
	}},
	{"a partition needs a full member", subnet(verbs.RC), func(w *world, a, b *end) {
		for _, indexes := range [][2]int{{1, 1}, {1, 2}, {2, 1}} {
			a.place(1, indexes[0])
			b.place(1, indexes[1])
			w.connect()
			a.transfer(a.small(read))
		}
		w.setup.tune = impatient
		for i, says := range []string{"P_Key 0xffff", "P_Key 0x0005"} {
			a.place(1, 2*i)
			b.place(1, 2)
			w.connect()
			a.postFailing(verbs.StatusRetryExcErr, a.small(write))
			a.failed(verbs.StateErr, verbs.StatusRetryExcErr, says, either(w, "has 0x0005", "has another"))
			w.says(b.lastDrop(), says, "has 0x0005")
			if sent := uint64((a.query().RetryCount + 1) * (i + 1)); !w.lane.lossy {
				w.eventually("each packet to be counted", func() bool { return w.firstPort(b.Device).BadPKeys >= sent })
				w.equal("the counts of the two ports", [2]uint64{w.firstPort(a.Device).BadPKeys, w.firstPort(b.Device).BadPKeys}, [2]uint64{0, sent})
			}
		}
	}},
	{"datagrams keep to their port and partition, and to ports that are up", subnet(verbs.UD), func(w *world, a, b *end) {
		b.place(2, 1)
		w.ok(b.QP.Activate(qkey))
		a.connect(b.QP.Endpoint(), nil)
		b.stock(2)
		a.postDropped(a.small(send), "P_Key 0xffff")
		a.place(2, 2)
		a.connect(b.QP.Endpoint(), nil)
		a.postFailing(verbs.StatusLocQPOpErr, a.small(send))
		a.failed(verbs.StateSQE, verbs.StatusLocQPOpErr, "is for port 1")
		a.moveTo(verbs.StateRTS)
		a.aim(b.QP.Endpoint().AHAttr(2), b.QP.Num())
		a.postHeld(a.small(send))
		b.setPort(2, false)
		if w.lane.roce {
			a.postUnheard(a.small(send))
			b.awaitDrop(2, "port_down")
		} else {
			a.postDropped(a.small(send), "hca1 port 2, is down")
		}
		b.setPort(2, true)
		a.post(a.small(send))
	}},
	{"a request outlasts a short outage", subnet(verbs.RC), func(w *world, a, b *end) {
		w.connect()
		a.transfer(a.small(write))
		b.setPort(2, false) // not the one in use
		a.transfer(a.small(write))
		b.wantEvents(verbs.AsyncEvent{Type: verbs.EventPortErr, Port: 2})

		b.setPort(1, false)
		b.setPort(1, false)
		w.equal("the port's state", w.firstPort(b.Device).State, verbs.PortDown)
		wr := a.small(fetchAdd)
		a.submit(wr)
		b.awaitDrop(1, "port_down")
		b.checkMemory()
		a.checkIdle()
		b.setPort(1, true)
		a.expectHeld(wr)
		w.settle()
		everyOperation(a, b)
		a.wantEvents()
		b.wantEvents(verbs.AsyncEvent{Type: verbs.EventPortErr, Port: 1}, verbs.AsyncEvent{Type: verbs.EventPortActive, Port: 1})
	}},
	{"a long outage fails requests in both directions", subnet(verbs.RC), func(w *world, a, b *end) {
		w.setup.tune = impatient
		w.connect()
		everyOperation(a, b)
		a.setPort(1, false)
		w.equal("the state", a.query().State, verbs.StateRTS)
		b.postFailing(verbs.StatusRetryExcErr, b.request(write, 0, 8, 0))
		b.failed(verbs.StateErr, verbs.StatusRetryExcErr, either(w, "the peer's port, hca0 port 1, is down", "no answer came"))
		a.postFailing(verbs.StatusRetryExcErr, a.request(write, 0, 8, 0))
		a.failed(verbs.StateErr, verbs.StatusRetryExcErr, "its own port, hca0 port 1, is down")
	}},
	{"path MTUs that differ pass only what fits one packet of both", setup{unconnected: true}, func(w *world, a, b *end) {
		a.connect(b.QP.Endpoint(), nil)
		b.connect(a.QP.Endpoint(), func(c *verbs.ConnectConfig) { c.PathMTU = verbs.MTU1024 })
		a.postHeld(a.request(write, 0, 512, 0))
		a.postFailing(verbs.StatusRemInvReqErr, a.request(write, 0, 8*kib, 0))
		a.failed(verbs.StateErr, verbs.StatusRemInvReqErr, "path MTU of 1024", "this end's is 4096")
		b.wantEvents(b.event(verbs.EventQPAccessErr))
	}},
	{"an Ethernet MTU of 1500 allows packets of 1024", setup{host: &hca.Config{MTU: 1500}, unconnected: true}, fitsEthernet},
}

func fitsEthernet(w *world, a, b *end) {
	w.equal("the port's MTU", w.firstPort(a.Device).ActiveMTU, verbs.MTU1024)
	cfg := verbs.DefaultConnectConfig()
	cfg.PathMTU = verbs.MTU4096
	w.is(a.QP.Connect(b.QP.Endpoint(), cfg), syscall.EINVAL, "PathMTU is 4096", "only 1024")
	w.connect()
	copies(1024, 1025)(w, a, b)
}

// It is apart from the suite so that its long wait comes once for each lane.
func TestRNRTimerZeroIsTheLongest(t *testing.T) {
	for _, l := range lanes {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			w := (&sites{t: t, lane: l}).world(t, memories[0], setup{tune: func(c *verbs.ConnectConfig) { c.MinRNRTimer = 0 }})
			began := time.Now()
			held := w.a.stall()
			w.b.stock(1)
			w.a.expectHeld(held...)
			w.settle()
			if waited := time.Since(began); waited < 655*time.Millisecond {
				t.Errorf("the send was tried again after %v", waited)
			}
		})
	}
}
