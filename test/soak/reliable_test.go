//go:build linux

package soak

import (
	"context"

	"github.com/softhca/softhca/verbs"
)

// Both ends take steps, in rounds. A step writes to the peer, reads that back, changes a counter there, and sends.
const (
	pairCount    = 2
	stepsPerPair = 2
	roundSteps   = pairCount * stepsPerPair
	stepRequests = 4
	slotSize     = 128 << 10
)

// The region has a slot for each step of a round in each of these areas, and then the words.
const (
	areaWrite = iota
	areaSend
	areaRead
	areaReceive
	areaLanding // and the next, since the peer can be a round ahead

	wordCounters = (areaLanding + 2) * roundSteps * slotSize // one for each queue pair
	wordResults  = wordCounters + 8*pairCount                // one for each step
	reliableSize = wordResults + 8*roundSteps
)

func slot(area int, step uint64) int { return (area*roundSteps + int(step%roundSteps)) * slotSize }
func landing(step uint64) int        { return slot(areaLanding+int(step/roundSteps%2), step) }
func result(step uint64) int         { return wordResults + 8*int(step%roundSteps) }

type reliable struct {
	*client
	adapter
	srq    *verbs.SRQ
	qps    [pairCount]*verbs.QP
	remote verbs.RemoteRegion

	arrived, completed [pairCount]uint64 // sends of the peer's, and requests of this end's
}

func runReliable(c *client) {
	r := &reliable{client: c, adapter: c.open(reliableSize)}
	r.connect()
	alive := c.peerAlive()
	for round := uint64(1); ; round++ {
		for step := (round - 1) * roundSteps; step < round*roundSteps; step++ {
			r.post(step)
		}
		for pair := range pairCount {
			for r.arrived[pair] < round*stepsPerPair || r.completed[pair] < round*stepsPerPair*stepRequests {
				r.await(alive)
			}
		}
		c.endRound()
	}
}

func (r *reliable) connect() {
	if r.chooses(choiceSRQ) {
		r.srq = must(r.pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: roundSteps}))
	}
	config := verbs.DefaultConnectConfig()
	config.Timeout = r.timeout
	for i := range r.qps {
		r.qps[i] = must(r.pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: r.cq, RecvCQ: r.cq, SRQ: r.srq, SignalAll: true}))
		check(r.qps[i].Connect(swap(r.client, r.qps[i].Endpoint()), config))
	}
	// These are for only one round, so a peer that is ahead at times finds none.
	for i := range uint64(roundSteps) {
		r.postReceive(i)
	}
	r.remote = swap(r.client, r.mr.Remote())
}

func (r *reliable) postReceive(id uint64) {
	wr := verbs.RecvWR{WRID: id, SGList: r.list(slot(areaReceive, id), slotSize)}
	if r.srq != nil {
		must(r.srq.PostRecv(wr))
	} else {
		must(r.qps[id%pairCount].PostRecv(wr))
	}
}

func (r *reliable) post(step uint64) {
	pair, turn := step%pairCount, step/pairCount
	written := len(r.fill(message{"write", r.end, step}, r.span(slot(areaWrite, step), slotSize)))
	sent := len(r.fill(message{"send", r.end, step}, r.span(slot(areaSend, step), slotSize)))
	there, counter := r.remote.At(uint64(landing(step))), r.remote.At(wordCounters+8*pair)
	atomic := verbs.SendWR{Opcode: verbs.OpFetchAdd, Add: 1}
	if step%3 == 0 {
		atomic = verbs.SendWR{Opcode: verbs.OpCompareSwap, Compare: turn, Swap: turn + 1}
	}
	atomic.SGList, atomic.Remote = r.list(result(step), 8), counter
	for i, wr := range [stepRequests]verbs.SendWR{
		{Opcode: verbs.OpRDMAWrite, SGList: r.list(slot(areaWrite, step), written), Remote: there},
		{Opcode: verbs.OpRDMARead, SGList: r.list(slot(areaRead, step), written), Remote: there},
		atomic,
		{Opcode: verbs.OpSendWithImm, SGList: r.list(slot(areaSend, step), sent), Imm: uint32(step)},
	} {
		wr.WRID = turn*stepRequests + uint64(i)
		must(r.qps[pair].PostSend(wr))
	}
}

// await takes one completion.
func (r *reliable) await(alive context.Context) {
	var wcs [1]verbs.WC
	if _, err := r.cq.Wait(alive, wcs[:]); err != nil {
		if alive.Err() == nil {
			check(err)
		}
		r.probe()
	}
	wc, pair := wcs[0], uint64(0)
	for r.qps[pair].Num() != wc.QPN {
		pair++
	}
	checkCompletion(wc, r.qps[pair])
	if wc.Opcode == verbs.WCRecv {
		r.received(wc, r.arrived[pair]*pairCount+pair)
		r.arrived[pair]++
		return
	}
	if wc.WRID != r.completed[pair] {
		wrong("request %d completed in place of %d", wc.WRID, r.completed[pair])
	}
	r.completed[pair]++
	turn := wc.WRID / stepRequests
	step := turn*pairCount + pair
	switch wc.Opcode {
	case verbs.WCRDMARead:
		r.verify(message{"write", r.end, step}, r.span(slot(areaRead, step), wc.ByteLen), slotSize)
	case verbs.WCFetchAdd, verbs.WCCompareSwap:
		if old := r.mr.Load64(result(step)); old != turn {
			wrong("atomic %d found %d", turn, old)
		}
		r.count(8)
	}
}

func (r *reliable) received(wc verbs.WC, step uint64) {
	if wc.Imm != uint32(step) {
		wrong("send %d arrived in place of %d", wc.Imm, step)
	}
	r.verify(message{"send", 1 - r.end, step}, r.span(slot(areaReceive, wc.WRID), wc.ByteLen), slotSize)
	write := message{"write", 1 - r.end, step}
	r.verify(write, r.span(landing(step), r.size(write, slotSize)), slotSize)
	r.postReceive(wc.WRID)
}

// probe makes requests of a dead peer until one fails, as one must.
func (r *reliable) probe() {
	for wcs := make([]verbs.WC, 1); ; checkCompletion(wcs[0], r.qps[0]) {
		must(r.qps[0].PostSend(verbs.SendWR{Opcode: verbs.OpRDMARead, SGList: r.list(wordResults, 8), Remote: r.remote.At(wordCounters)}))
		must(r.cq.Wait(context.Background(), wcs))
	}
}
