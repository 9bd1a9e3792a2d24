//go:build linux

package conformance

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/verbs"
)

// timesOut checks that a write runs out of retries for some reason, and changes nothing.
func (e *end) timesOut(says ...string) {
	e.w.Helper()
	e.w.equal("the state", e.query().State, verbs.StateRTS)
	e.postFailing(verbs.StatusRetryExcErr, e.small(write))
	e.failed(verbs.StateErr, verbs.StatusRetryExcErr, says...)
	e.w.equal("the number of time-outs", e.w.counters().Timeouts, uint64(8))
}

var mistaken = setup{tune: impatient}

// mistakes are those that people make between two hosts.
var mistakes = []testCase{
	{"a GID that nobody serves", mistaken, func(w *world, a, b *end) {
		to := b.QP.Endpoint()
		to.GID = udp.RandomLoopback().As16()
		a.reconnect(to, impatient)
		a.timesOut("GID "+to.GID.String(), "GID "+a.QP.Endpoint().GID.String())
	}},
	{"the peer is still in INIT", mistaken, func(w *world, a, b *end) {
		b.place(1, 0)
		a.timesOut(fmt.Sprintf("qp %v, is in INIT", b.QP.Num()), "until it reaches RTR")
	}},
	{"a wrong QPN", mistaken, func(w *world, a, b *end) {
		misaddressed(func(to *verbs.Endpoint) { to.QPN = 0xf00999 })(a, b, nil)
		a.timesOut(fmt.Sprintf("GID %v has no qp 0xf00999", b.QP.Endpoint().GID), "QPN is wrong")
	}},
	{"a wrong QPN at the peer", mistaken, func(w *world, a, b *end) {
		misaddressed(func(to *verbs.Endpoint) { to.QPN = 0xf00999 })(b, a, nil)
		a.store(64, b.image[128:][:8]) // the write is executed, and only its answer goes astray
		a.timesOut(fmt.Sprintf("qp %v, is connected to qp 0xf00999", b.QP.Num()), "DestQPN must be "+a.QP.Num().String())
	}},
	{"a PSN ahead of the peer's", mistaken, wrongPSN(1<<24-100, "100 ahead")},
	{"a PSN behind the peer's", mistaken, wrongPSN(100, "100 behind")},
	{"a write with the larger path MTU", setup{}, mixedMTUs(write, verbs.MTU4096, verbs.MTU1024)},
	{"a write with the smaller path MTU", setup{}, mixedMTUs(write, verbs.MTU1024, verbs.MTU4096)},
	{"a send with the larger path MTU", setup{}, mixedMTUs(send, verbs.MTU4096, verbs.MTU1024)},
	{"a path MTU that the port lacks", setup{host: &hca.Config{MTU: 1500}, unconnected: true}, fitsEthernet},
}

func wrongPSN(ahead uint64, says string) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		expecting(ahead)(a, b, nil)
		a.postFailing(verbs.StatusRetryExcErr, a.small(write))
		sent := a.QP.Endpoint().PSN
		a.failed(verbs.StateErr, verbs.StatusRetryExcErr, fmt.Sprintf("expects PSN %v and got %v", sent.Add(ahead), sent), says)
	}
}

func mixedMTUs(op verbs.Opcode, own, peers verbs.MTU) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		a.reconnect(b.QP.Endpoint(), func(c *verbs.ConnectConfig) { c.PathMTU = own })
		b.reconnect(a.QP.Endpoint(), func(c *verbs.ConnectConfig) { c.PathMTU = peers })
		a.transfer(a.request(op, 0, 512, 0))
		b.receive(b.MR.SGE(0, 8*kib))
		a.postFailing(verbs.StatusRemInvReqErr, a.request(op, 0, 8*kib, 0))
		if takesReceive(op) {
			b.failReceives(verbs.StatusRemInvReqErr)
		} else {
			b.failReceives(flushed)
		}
		a.failed(verbs.StateErr, verbs.StatusRemInvReqErr, fmt.Sprint("path MTU of ", peers), fmt.Sprint("this end's is ", own))
	}
}

func TestMistakesBetweenHosts(t *testing.T) {
	sites := &sites{t: t, lane: udpLane}
	for _, c := range mistakes {
		t.Run(c.name, func(t *testing.T) { sites.run(t, memories[0], c) })
	}
}

func TestALinkWithAnMTUOf1500(t *testing.T) {
	overBothVersions(t, 1500, testCase{setup: setup{unconnected: true}, run: fitsEthernet})
}

func TestMulticastOnALink(t *testing.T) {
	overBothVersions(t, jumbo, testCase{setup: ud, run: func(w *world, a, b *end) {
		if !isIPv4(a.QP.Endpoint().GID) {
			w.group.GID = netip.MustParseAddr("ff0e::1234").As16()
		}
		eachMemberGetsOneCopy(w, a, b)
		b.aimAtGroup()
		b.multicast(a, w.others[1])
	}})
}

func TestDatagramsOnALink(t *testing.T) {
	overBothVersions(t, jumbo, testCase{setup: ud, run: replyArrives})
}

func overBothVersions(t *testing.T, linkMTU int, c testCase) {
	for name, ipv6 := range map[string]bool{"IPv4": false, "IPv6": true} {
		t.Run(name, func(t *testing.T) {
			(&sites{t: t, lane: newNetwork(t, linkMTU, ipv6).lane()}).run(t, memories[0], c)
		})
	}
}
