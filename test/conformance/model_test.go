//go:build linux

package conformance

import (
	"encoding/binary"
	"slices"

	"github.com/softhca/softhca/verbs"
)

const (
	write, writeImm         = verbs.OpRDMAWrite, verbs.OpRDMAWriteWithImm
	send, sendImm           = verbs.OpSend, verbs.OpSendWithImm
	read                    = verbs.OpRDMARead
	compareSwap             = verbs.OpCompareSwap
	fetchAdd                = verbs.OpFetchAdd
	bind, localInv, sendInv = verbs.OpBindMW, verbs.OpLocalInv, verbs.OpSendWithInv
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
	changesKey, local              bool // a local one sends nothing
}{
	write:       {sent: verbs.WCRDMAWrite},
	writeImm:    {sent: verbs.WCRDMAWrite, received: verbs.WCRecvRDMAWithImm, imm: true},
	send:        {sent: verbs.WCSend, received: verbs.WCRecv, scatters: true},
	sendImm:     {sent: verbs.WCSend, received: verbs.WCRecv, scatters: true, imm: true},
	read:        {sent: verbs.WCRDMARead, fetches: true},
	compareSwap: {sent: verbs.WCCompareSwap, fetches: true, atomic: true},
	bind:        {sent: verbs.WCBindMW, changesKey: true, local: true},
	localInv:    {sent: verbs.WCLocalInv, changesKey: true, local: true},
	sendInv:     {sent: verbs.WCSend, received: verbs.WCRecv, scatters: true, changesKey: true},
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

// These are the longest messages that a poster executes itself.
const longestDirect, longestDirectToHeap = 4 * mib, 64 * mib

// route returns who executes wr, if it is posted now and finds the peer ready.
func (e *end) route(wr verbs.SendWR) route {
	n := length(wr)
	switch {
	case !e.w.lane.direct, e.QP.Type() == verbs.UD, facts[wr.Opcode].changesKey, n > longestDirect && !e.peer.heap, n > longestDirectToHeap,
		e.peer.heap && (facts[wr.Opcode].atomic || n > 0 && !e.w.byPID):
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
		e.peer.receive(verbs.SGE{Addr: wr.Remote.Addr, Length: uint32(length(wr) + e.headroom()), LKey: e.peer.MR.LKey()})
	}
	e.post(wr)
	e.w.settle()
}

func (e *end) receive(list ...verbs.SGE) {
	e.w.Helper()
	wr := verbs.RecvWR{WRID: e.w.newID(), SGList: list}
	e.w.ok(e.postRecv(wr))
	e.supplier.receives = append(e.supplier.receives, wr)
}

func (e *end) postRecv(wr verbs.RecvWR) error {
	if e.SRQ != nil {
		return errOf(e.SRQ.PostRecv(wr))
	}
	return errOf(e.QP.PostRecv(wr))
}

// headroom is what a receive needs beyond the payload.
func (e *end) headroom() int {
	if e.QP.Type() == verbs.UD {
		return 40
	}
	return 0
}

// postHeld posts requests that must succeed, and that only the daemon may run.
func (e *end) postHeld(wrs ...verbs.SendWR) {
	e.w.Helper()
	e.expectHeld(wrs...)
	e.submit(wrs...)
	e.w.settle()
}

// postDropped posts an unreliable request that succeeds, and goes nowhere for the reason given.
func (e *end) postDropped(wr verbs.SendWR, says ...string) {
	w := e.w
	w.Helper()
	drops := w.counters().Drops
	if e.postUnheard(wr); w.lane.roce {
		w.eventually("word of the drop", func() bool { return w.counters().Drops > drops })
	}
	w.settle()
	w.says(e.lastDrop(), says...)
	w.equal("the number of drops", w.counters().Drops, drops+1)
}

// postRefused is postDropped for a reason that holds the peer's keys, and so never crosses a network.
func (e *end) postRefused(wr verbs.SendWR, says string) {
	e.w.Helper()
	e.postDropped(wr, either(e.w, says, "refused its key or its range"))
	e.w.says(e.peer.lastDrop(), says)
	if e.w.lane.roce {
		e.w.withholds(e.lastDrop(), says)
	}
}

// postUnheard posts an unreliable request that succeeds, and of whose fate its sender learns nothing.
func (e *end) postUnheard(wr verbs.SendWR) {
	e.w.Helper()
	e.w.ledger[byDaemon]++
	e.expectSent(wr)
	e.submit(wr)
}

func (e *end) lastDrop() string {
	why, err := e.QP.LastDrop()
	e.w.ok(err)
	return why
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
	var header []byte
	e.landing = e.w.lane.roce && e.QP.Type() == verbs.UC && wr.Opcode == write
	if op.received != 0 {
		queue := &peer.supplier.receives
		wc := verbs.WC{WRID: (*queue)[0].WRID, Opcode: op.received, ByteLen: n, QPN: peer.QP.Num()}
		if op.imm {
			wc.Flags, wc.Imm = verbs.WCWithImm, wr.Imm
		} else if op.changesKey {
			wc.Flags, wc.InvalidatedRKey = verbs.WCWithInv, wr.InvalidateRKey
		}
		if op.scatters {
			target = (*queue)[0].SGList
		}
		if e.QP.Type() == verbs.UD {
			header = e.modelDatagram(wr, &wc, peer.gather(target)[:40])
			if e.w.lane.roce && isIPv4(e.path.av.GRH.DGID) {
				peer.headers = append(peer.headers, target)
			} else if e.w.lane.strict && !e.path.av.IsGlobal {
				peer.absentGRHs = append(peer.absentGRHs, target)
			}
		}
		*queue, peer.recvsDue = (*queue)[1:], append(peer.recvsDue, wc)
	}

	if op.fetches {
		e.scatter(wr.SGList, peer.gather(target))
	} else if !op.local {
		peer.scatter(target, slices.Concat(header, e.gather(wr.SGList), wr.Inline))
	}
	if op.atomic {
		e.modelAtomic(wr)
	}
	e.expectSent(wr)
}

// modelAtomic changes the remote word.
func (e *end) modelAtomic(wr verbs.SendWR) {
	target := []verbs.SGE{{Addr: wr.Remote.Addr, Length: 8}}
	word := binary.NativeEndian.Uint64(e.peer.gather(target))
	if wr.Opcode == fetchAdd {
		word += wr.Add
	} else if word == wr.Compare {
		word = wr.Swap
	}
	e.peer.scatter(target, binary.NativeEndian.AppendUint64(nil, word))
}

func (e *end) expectSent(wr verbs.SendWR) {
	wc := verbs.WC{WRID: wr.WRID, Opcode: facts[wr.Opcode].sent, QPN: e.QP.Num()}
	if facts[wr.Opcode].fetches {
		wc.ByteLen = length(wr)
	}
	if wr.Flags&verbs.SendSignaled != 0 {
		e.sendsDue = append(e.sendsDue, wc)
	}
}

// modelDatagram adds the sender to wc, and returns the first 40 bytes of the buffer, which held old.
func (e *end) modelDatagram(wr verbs.SendWR, wc *verbs.WC, old []byte) []byte {
	av := e.path.av
	wc.ByteLen, wc.SrcQPN, wc.SLID, wc.SL = wc.ByteLen+40, e.QP.Num(), e.QP.Endpoint().LID, av.SL
	if !av.IsGlobal {
		return old
	}
	wc.Flags |= verbs.WCGRH
	const bth, deth, icrc, nextHeader = 12, 8, 4, 0x1b
	size := bth + deth + (length(wr)+3)&^3 + icrc
	if facts[wr.Opcode].imm {
		size += 4
	}
	source, err := e.Device.QueryGID(av.Port, av.GRH.SGIDIndex)
	e.w.ok(err)
	if e.w.lane.roce {
		wc.SL = 0
		return ipHeader(source, av.GRH, size)
	}
	grh := binary.BigEndian.AppendUint32(nil, 6<<28|uint32(av.GRH.TrafficClass)<<20|av.GRH.FlowLabel)
	return slices.Concat(binary.BigEndian.AppendUint16(grh, uint16(size)), []byte{nextHeader, av.GRH.HopLimit}, source[:], av.GRH.DGID[:])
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
