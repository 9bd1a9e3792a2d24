package mpi

import (
	"errors"

	"github.com/softhca/softhca/verbs"
)

const (
	// signalEvery keeps a send queue moving, whose slots only a completion frees.
	signalEvery = sendDepth / 4
	chunkSize   = ringPayload
	chunksPerMR = 4
)

// wire is what the engine needs to post work requests.
type wire struct {
	wr               [1]verbs.SendWR
	sge              [1]verbs.SGE
	recvWR           [1]verbs.RecvWR
	recvSGE          [1]verbs.SGE
	staging          slot
	short            [maxInline]byte
	sendWCs, recvWCs [16]verbs.WC

	flights      []*flight // by id, from 1
	spareFlights []*flight
	spareChunks  []*chunk
	noMoreChunks bool
	flying       int
}

// chunk is registered memory for data that is not worth registering itself.
type chunk struct {
	bytes []byte
	sge   verbs.SGE
}

// flight is a signaled work request, and what follows its completion.
type flight struct {
	id   uint64
	peer *peer
	upTo uint64 // the peer's requests that its completion covers

	chunk   *chunk
	region  *region    // to release
	result  []byte     // to fill from the chunk, or else from the flight's word
	counter *int       // to count down
	piece   *operation // of which it moves a part
}

// hasRoom reports whether p is connected, and n requests can be posted to it.
func (e *engine) hasRoom(p *peer, n int) bool {
	return p.state == connected && (e.fits(p, n) || e.reap() && e.fits(p, n)) && (len(e.spareChunks) >= n || e.findChunks(n))
}

// findChunks reports whether n can be made spare. At the memlock limit, requests wait for those in flight.
func (e *engine) findChunks(n int) bool {
	if e.reap(); len(e.spareChunks) < n && !e.noMoreChunks {
		e.noMoreChunks = e.addChunks() != nil
	}
	return len(e.spareChunks) >= n
}

func (e *engine) fits(p *peer, n int) bool {
	return p.posted+uint64(n) <= p.completed+sendDepth && e.flying+n <= maxFlying
}

func (e *engine) newFlight() *flight {
	if last := len(e.spareFlights) - 1; last >= 0 {
		f := e.spareFlights[last]
		e.spareFlights = e.spareFlights[:last]
		return f
	}
	e.flights = append(e.flights, &flight{id: uint64(len(e.flights) + 1)})
	return e.flights[len(e.flights)-1]
}

// withChunk returns a flight whose chunk is the list of the next request, n bytes long. There must be room for that.
func (e *engine) withChunk(n int) *flight {
	f, last := e.newFlight(), len(e.spareChunks)-1
	f.chunk, e.spareChunks = e.spareChunks[last], e.spareChunks[:last]
	e.setList(verbs.SGE{Addr: f.chunk.sge.Addr, Length: uint32(n), LKey: f.chunk.sge.LKey})
	return f
}

func (e *engine) addChunks() error {
	mr, err := e.allocate(chunksPerMR*chunkSize, verbs.AccessLocalWrite)
	if err != nil {
		return err
	}
	for at := 0; at < chunksPerMR*chunkSize; at += chunkSize {
		e.spareChunks = append(e.spareChunks, &chunk{mr.Bytes()[at:][:chunkSize], mr.SGE(at, chunkSize)})
	}
	return nil
}

func (e *engine) setList(sge verbs.SGE) {
	e.sge[0], e.wr[0].SGList, e.wr[0].Inline = sge, e.sge[:], nil
}

// setData makes a copy of up to chunkSize bytes the data of the next request. It returns the flight that this needs, or nil.
func (e *engine) setData(data []byte) *flight {
	if len(data) <= e.InlineLimit || len(data) == 0 {
		e.wr[0].SGList, e.wr[0].Inline = nil, data
		return nil
	}
	f := e.withChunk(len(data))
	copy(f.chunk.bytes, data)
	return f
}

// post posts the request that has been set up, for which there must be room. With a flight it is signaled.
func (e *engine) post(p *peer, opcode verbs.Opcode, remote verbs.RemoteAddr, f *flight) {
	wr := &e.wr[0]
	wr.Opcode, wr.Remote, wr.Flags, wr.WRID = opcode, remote, 0, 0
	if p.posted++; f == nil && p.posted-p.signaled >= signalEvery {
		f = e.newFlight()
	}
	if f != nil {
		f.peer, f.upTo, p.signaled, wr.Flags, wr.WRID = p, p.posted, p.posted, verbs.SendSignaled, f.id
		e.flying++
	}
	if e.err == nil {
		if _, err := p.qp.PostSend(e.wr[:]...); err != nil {
			e.broke(err)
		}
	}
}

// write posts a signaled write of a copy of data. counter may be nil.
func (e *engine) write(p *peer, data []byte, remote verbs.RemoteAddr, counter *int) {
	f := e.setData(data)
	if f == nil {
		f = e.newFlight()
	}
	if f.counter = counter; counter != nil {
		*counter++
	}
	e.post(p, verbs.OpRDMAWrite, remote, f)
}

func (e *engine) writeWord(p *peer, word uint64, remote verbs.RemoteAddr, counter *int) {
	e.staging.stamp = word
	e.write(p, bytesAt(&e.staging.stamp), remote, counter)
}

// reap takes the completions of sends, and reports whether there were any. It posts nothing.
func (e *engine) reap() bool {
	n, err := e.sendCQ.Poll(e.sendWCs[:min(max(e.flying, 1), len(e.sendWCs))])
	if err != nil {
		e.broke(err)
	}
	for i := range n {
		if wc := &e.sendWCs[i]; wc.Status == verbs.StatusSuccess {
			e.land(e.flights[wc.WRID-1])
		} else {
			e.completedBadly(wc)
		}
	}
	return n > 0
}

func (e *engine) land(f *flight) {
	f.peer.completed = f.upTo
	e.flying--
	e.landed++
	if f.counter != nil {
		*f.counter--
		f.counter = nil
	}
	if f.chunk != nil || f.result != nil || f.region != nil || f.piece != nil {
		e.unload(f)
	}
	e.spareFlights = append(e.spareFlights, f)
	if e.sleepers.head != nil {
		e.woken.Broadcast()
	}
}

func (e *engine) unload(f *flight) {
	if f.chunk != nil {
		copy(f.result, f.chunk.bytes)
		e.spareChunks = append(e.spareChunks, f.chunk)
	} else {
		copy(f.result, e.words.Bytes()[8*(f.id-1):])
	}
	e.cache.release(f.region)
	if f.piece != nil {
		e.pieceMoved(f.piece)
	}
	*f = flight{id: f.id}
}

func (e *engine) completedBadly(wc *verbs.WC) {
	switch p := e.byQPN[wc.QPN]; {
	case e.err != nil || e.leaving || p == nil:
	case p.state != connected:
		e.lost(p, wc.Status)
	case errors.Is(wc.Status, verbs.StatusRetryExcErr):
		e.lost(p, p.qp.Explain())
	default:
		e.fail(e.errorf(ErrAborted, "a transfer with %v failed: %v", p, p.qp.Explain()))
	}
}
