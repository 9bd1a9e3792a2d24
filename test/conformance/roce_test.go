//go:build linux

package conformance

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"

	"github.com/softhca/softhca/verbs"
)

// leastNetworkTimeout, eight times over, outlasts another host's wait for a core.
const leastNetworkTimeout = 12

// toldThere is what a requester learns in place of the responder's reason.
const toldThere = "only its own side is told"

// explains checks why the end has failed. Across a network, some reasons are found at its peer.
func (e *end) explains(status verbs.Status, says ...string) {
	w, why := e.w, e.QP.Explain()
	w.Helper()
	switch {
	case e.unanswered:
		w.is(why, verbs.StatusRetryExcErr, "is in ERR")
	case w.lane.roce && (status == verbs.StatusRemAccessErr || status == verbs.StatusRemOpErr):
		w.is(why, status, toldThere, e.peer.QP.Endpoint().GID.String())
		w.withholds(why.Error(), says...)
	case w.lane.lossy && status == verbs.StatusRemInvReqErr && why != nil && strings.Contains(why.Error(), toldThere):
		w.is(why, status) // the words travel in a packet of their own
	default:
		w.is(why, status, says...)
		return
	}
	if why = e.peer.QP.Explain(); why == nil {
		w.Fatal("the responder has not failed")
	}
	w.says(why.Error(), slices.DeleteFunc(slices.Clone(says), func(word string) bool { return strings.HasPrefix(word, "this end's") })...)
}

func (w *world) withholds(text string, words ...string) {
	w.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			w.Fatalf("%q gives away %q", text, word)
		}
	}
}

// allowForLostAnswer changes a prediction where the answer of a responder that has failed
// was lost. In ERR it answers no more, so the request runs out of retries, as on hardware,
// and those behind it are flushed, even if they have landed.
func (e *end) allowForLostAnswer(got verbs.WC, want *verbs.WC) {
	lastAnswers := []verbs.Status{verbs.StatusSuccess, verbs.StatusRemAccessErr, verbs.StatusRemInvReqErr, verbs.StatusRemOpErr}
	gaveUp := got.Status == verbs.StatusRetryExcErr || e.unanswered && got.Status == verbs.StatusWRFlushErr
	if !e.w.lane.lossy || !gaveUp || !slices.Contains(lastAnswers, want.Status) || e.peer.query().State != verbs.StateErr {
		return
	}
	if want.Status == verbs.StatusSuccess {
		e.w.ledger[byDaemon]--
	}
	*want, e.unanswered = verbs.WC{WRID: want.WRID, Status: got.Status, QPN: want.QPN}, true
}

// awaitLanding waits for an unreliable write, which completes when it leaves, and shows nowhere when it arrives.
func (e *end) awaitLanding() {
	e.w.Helper()
	if e.landing {
		e.w.eventually("a write to land", func() bool { return e.peer.query().RQPSN == e.query().SQPSN })
		e.landing = false
	}
}

// awaitStragglers lets the few packets arrive that have already left. A host that answers
// a call also empties its socket, before it answers the next.
func (w *world) awaitStragglers() {
	w.counters()
	w.counters()
}

// The offsets of fields in the 40 bytes before a datagram, when they end with an IPv4 header.
const ipv4At, identificationAt, checksumAt = 20, 24, 30

func isIPv4(gid verbs.GID) bool { return netip.AddrFrom16(gid).Is4In6() }

// ipHeader returns those bytes for a packet of size bytes. The route's flow label does not travel.
func ipHeader(source verbs.GID, route verbs.GlobalRoute, size int) []byte {
	const ip, udp, dontFragment, protocolUDP = 20, 8, 0x40, 17
	ttl := cmp.Or(route.HopLimit, 64)
	if !isIPv4(source) {
		header := binary.BigEndian.AppendUint32(nil, 6<<28|uint32(route.TrafficClass)<<20)
		return slices.Concat(binary.BigEndian.AppendUint16(header, uint16(udp+size)), []byte{protocolUDP, ttl}, source[:], route.DGID[:])
	}
	header := binary.BigEndian.AppendUint16(append(make([]byte, ipv4At), 0x45, route.TrafficClass), uint16(ip+udp+size))
	return summed(slices.Concat(header, []byte{0, 0, dontFragment, 0, ttl, protocolUDP, 0, 0}, source[12:], route.DGID[12:]))
}

func summed(header []byte) []byte {
	clear(header[checksumAt:][:2])
	sum := 0
	for word := range slices.Chunk(header[ipv4At:], 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(header[checksumAt:], ^uint16((sum-1)%0xffff+1))
	return header
}

// acceptIdentifications tells the model the one field of an IPv4 header that it cannot
// predict, which depends on the datagram's place in a batch.
func (e *end) acceptIdentifications() {
	actual := &end{MR: e.MR, image: e.MR.Bytes()}
	for _, list := range e.headers {
		header := bytes.Clone(e.gather(list)[:40])
		copy(header[identificationAt:][:2], actual.gather(list)[identificationAt:])
		e.scatter(list, summed(header))
	}
	e.headers = nil
}
