//go:build linux

package conformance

import (
	"encoding/binary"

	"github.com/softhca/softhca/verbs"
)

const (
	write, writeImm = verbs.OpRDMAWrite, verbs.OpRDMAWriteWithImm
	send, sendImm   = verbs.OpSend, verbs.OpSendWithImm
	read            = verbs.OpRDMARead
	compareSwap     = verbs.OpCompareSwap
	fetchAdd        = verbs.OpFetchAdd
)

var (
	copyOps   = []verbs.Opcode{write, writeImm, send, sendImm, read}
	atomicOps = []verbs.Opcode{compareSwap, fetchAdd}
	allOps    = []verbs.Opcode{write, writeImm, send, sendImm, read, compareSwap, fetchAdd}
)

// facts are the standard's, written down apart from the product's own table.
var facts = map[verbs.Opcode]struct {
	sent, received                 verbs.WCOpcode // received is 0 if it takes no receive
	imm, scatters, fetches, atomic bool
}{
	write:       {sent: verbs.WCRDMAWrite},
	writeImm:    {sent: verbs.WCRDMAWrite, received: verbs.WCRecvRDMAWithImm, imm: true},
	send:        {sent: verbs.WCSend, received: verbs.WCRecv, scatters: true},
	sendImm:     {sent: verbs.WCSend, received: verbs.WCRecv, scatters: true, imm: true},
	read:        {sent: verbs.WCRDMARead, fetches: true},
	compareSwap: {sent: verbs.WCCompareSwap, fetches: true, atomic: true},
	fetchAdd:    {sent: verbs.WCFetchAdd, fetches: true, atomic: true},
}

func takesReceive(op verbs.Opcode) bool { return facts[op].received != 0 }

// route is who must execute a request.
type route int

const (
	byPoster route = iota
	byDaemon
	byEither // it was posted while the daemon may have had earlier work
	perhaps  // it raced with the end of its connection
	routes
)

// longestDirect is the longest message that a poster executes itself.
const longestDirect = 4 * mib

// route returns who executes wr, if it is posted now and finds the peer ready.
func (e *end) route(wr verbs.SendWR) route {
	n := length(wr)
	switch {
	case !e.w.lane.direct, n > longestDirect, e.peer.heap && (facts[wr.Opcode].atomic || n > 0 && !e.w.byPID):
		e.backlog = true
		return byDaemon
	case e.backlog:
		return byEither
	}
	return byPoster
}

func length(wr verbs.SendWR) int {
	n := len(wr.Inline)
	for _, sge := range wr.SGList {
		n += int(sge.Length)
	}
	return n
}

// submit posts requests of which the model is told later, or never.
func (e *end) submit(wrs ...verbs.SendWR) {
	e.w.Helper()
	n, err := e.QP.PostSend(wrs...)
	e.w.ok(err)
	e.w.equal("the number posted", n, len(wrs))
}

// post posts requests that must succeed.
func (e *end) post(wrs ...verbs.SendWR) {
	e.w.Helper()
	e.expect(wrs...)
	e.submit(wrs...)
}

// transfer runs one request to its end, with a receive at its remote address if it needs one.
func (e *end) transfer(wr verbs.SendWR) {
	e.w.Helper()
	if takesReceive(wr.Opcode) {
		e.peer.receive(verbs.SGE{Addr: wr.Remote.Addr, Length: uint32(length(wr)), LKey: e.peer.MR.LKey()})
	}
	e.post(wr)
	e.w.settle()
}

func (e *end) receive(list ...verbs.SGE) {
	e.w.Helper()
	wr := verbs.RecvWR{WRID: e.w.newID(), SGList: list}
	e.w.ok(errOf(e.QP.PostRecv(wr)))
	e.receives = append(e.receives, wr)
}

// expect predicts the success of requests that are about to be posted.
func (e *end) expect(wrs ...verbs.SendWR) {
	for _, wr := range wrs {
		e.w.ledger[e.route(wr)]++
		e.model(wr)
	}
}

// expectHeld predicts the success of requests that had to wait, which only the daemon can do.
func (e *end) expectHeld(wrs ...verbs.SendWR) {
	for _, wr := range wrs {
		e.w.ledger[byDaemon]++
		e.model(wr)
	}
}

// expectFailure predicts that the first request fails with status, and the rest are flushed.
func (e *end) expectFailure(status verbs.Status, wrs ...verbs.SendWR) {
	for _, wr := range wrs {
		e.sendsDue = append(e.sendsDue, verbs.WC{WRID: wr.WRID, Status: status, QPN: e.QP.Num()})
		status = verbs.StatusWRFlushErr
	}
}

func (e *end) postFailing(status verbs.Status, wrs ...verbs.SendWR) {
	e.w.Helper()
	e.expectFailure(status, wrs...)
	e.submit(wrs...)
}

// failReceives predicts that the oldest receive fails with status, and the rest are flushed.
func (e *end) failReceives(status verbs.Status) {
	for _, wr := range e.receives {
		e.recvsDue = append(e.recvsDue, verbs.WC{WRID: wr.WRID, Status: status, QPN: e.QP.Num()})
		status = verbs.StatusWRFlushErr
	}
	e.receives = nil
}

// model executes a request on the images of both regions, and notes its completions.
func (e *end) model(wr verbs.SendWR) {
	op, peer, n := facts[wr.Opcode], e.peer, length(wr)
	target := []verbs.SGE{{Addr: wr.Remote.Addr, Length: uint32(n)}}
	if op.received != 0 {
		wc := verbs.WC{WRID: peer.receives[0].WRID, Opcode: op.received, ByteLen: n, QPN: peer.QP.Num()}
		if op.imm {
			wc.Flags, wc.Imm = verbs.WCWithImm, wr.Imm
		}
		if op.scatters {
			target = peer.receives[0].SGList
		}
		peer.receives, peer.recvsDue = peer.receives[1:], append(peer.recvsDue, wc)
	}

	wc := verbs.WC{WRID: wr.WRID, Opcode: op.sent, QPN: e.QP.Num()}
	if op.fetches {
		wc.ByteLen = n
		e.scatter(wr.SGList, peer.gather(target))
	} else {
		peer.scatter(target, append(e.gather(wr.SGList), wr.Inline...))
	}
	if op.atomic {
		word := binary.NativeEndian.Uint64(peer.gather(target))
		if wr.Opcode == fetchAdd {
			word += wr.Add
		} else if word == wr.Compare {
			word = wr.Swap
		}
		peer.scatter(target, binary.NativeEndian.AppendUint64(nil, word))
	}
	if wr.Flags&verbs.SendSignaled != 0 {
		e.sendsDue = append(e.sendsDue, wc)
	}
}

func (e *end) imageOf(sge verbs.SGE) []byte {
	if sge.Length == 0 {
		return nil
	}
	return e.image[sge.Addr-e.MR.Addr():][:sge.Length]
}

func (e *end) gather(list []verbs.SGE) (data []byte) {
	for _, sge := range list {
		data = append(data, e.imageOf(sge)...)
	}
	return data
}

func (e *end) scatter(list []verbs.SGE, data []byte) {
	for _, sge := range list {
		data = data[copy(e.imageOf(sge), data):]
	}
}
