package mpi

import (
	"fmt"

	"github.com/softhca/softhca/verbs"
)

// call names a collective.
type call uint8

const (
	barrierCall call = iota + 1
	bcastCall
	gatherCall
	gathervCall
	scatterCall
	scattervCall
	allgatherCall
	allgathervCall
	alltoallCall
	alltoallvCall
	alltoallwCall
	reduceCall
	allreduceCall
	reduceScatterCall
	reduceScatterBlockCall
	scanCall
	exscanCall
	dupCall
	splitCall
	createCall
	cartCall
	winCall
	fenceCall
	winFreeCall
	fileCall
	finalizeCall
)

var callNames = [1 << 5]string{
	"", "Barrier", "Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv", "Alltoall", "Alltoallv", "Alltoallw",
	"Reduce", "Allreduce", "ReduceScatter", "ReduceScatterBlock", "Scan", "Exscan",
	"Dup", "Split", "Create", "CartCreate", "WinCreate", "Fence", "Win.Free", "a collective on a file", "Finalize",
}

// agreement is a call, its operation and its root, which every message of a collective carries.
type agreement uint32

const (
	noRoot = -1
	// longData marks the algorithm for long buffers. Ranks whose counts chose different
	// algorithms would otherwise wait for each other, or take a block for the whole.
	longData = 1 << 22
)

// isLong notes whether the size of the data chooses the algorithm for long buffers, and returns that.
func (s *schedule) isLong(long bool) bool {
	if long {
		s.header.check |= longData
	}
	return long
}

func agree(c call, op opID, root int) agreement {
	return agreement(c)<<27 | agreement(op)<<23 | agreement(root+1)
}

func (a agreement) call() call { return call(a >> 27) }

func (a agreement) String() string {
	text := callNames[a.call()]
	if op := opID(a >> 23 & 15); op != noOperator {
		text += " with " + opNames[op]
	}
	if root := int(a&(longData-1)) - 1; root != noRoot {
		text += fmt.Sprint(" with root ", root)
	}
	if a&longData != 0 {
		text += " on long buffers"
	}
	return text
}

func (e *engine) disagree(p *peer, theirs, own uint32) {
	remedy := "all must call the same, in the same order"
	if theirs^own == longData {
		remedy = "counts and element types must agree"
	}
	why := e.errorf(ErrDisagree, "the ranks disagree on a collective: rank %d called %v, and rank %d called %v; %s",
		p.rank, agreement(theirs), e.rank, agreement(own), remedy)
	if c := agreement(theirs).call(); (c == finalizeCall || c == winFreeCall) && e.err == nil {
		// A deferred call may stand between that rank and printing its own error, so that rank is to end first.
		e.putLast(p, &header{kind: disagreePacket, tag: int32(theirs), check: own})
		why = peerLost{error: why}
	}
	e.fail(why)
}

// putLast sends a failing rank's last packet to a peer that it has heard from. It cannot wait for the connection to be ready.
func (e *engine) putLast(p *peer, h *header) {
	if p.state == connected {
		e.put(p, h, nil)
		return
	}
	for _, qp := range p.joining {
		_, _ = qp.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Inline: bytesAt(h)}) // an attempt that gave way takes nothing
	}
}

// leftOver is the error for a collective's message that is still there at Finalize. It
// came too late for checkAgreement, or on a communicator that had been freed.
func (e *engine) leftOver(m *message) error {
	return e.errorf(ErrDisagree, "the ranks disagree on a collective: rank %d called %v, and this rank has not completed the same; all must call the same, in the same order",
		m.peer.rank, agreement(m.header.check))
}

// checkAgreement compares a collective's unexpected message with this rank's own call, if it has made that.
func (e *engine) checkAgreement(m *message) {
	if c := e.comms[m.header.context-collectiveContext]; c != nil {
		number := uint32(m.header.tag)
		if own := c.agreements[number%remembered]; (c.collectives-1-number)&MaxTag < remembered && uint32(own) != m.header.check {
			e.disagree(m.peer, m.header.check, uint32(own))
		}
	}
}
