//go:build linux

package soak

import (
	"time"

	"github.com/softhca/softhca/verbs"
)

const (
	unreliableReceives = 16
	unreliableSlot     = 32 << 10
	serviceSize        = (unreliableReceives + 1) * unreliableSlot // the last slot is for sending
)

// service is a UC or UD queue pair. Its messages may be lost, repeated or late, but those that arrive must be whole.
type service struct {
	name         string
	qp           *verbs.QP
	to           verbs.UDDest
	base         int // of its slots
	header, most int

	sent           uint64
	sending, heard bool
}

func runUnreliable(c *client) {
	a := c.open(2 * serviceSize)
	create := func(kind verbs.QPType) *verbs.QP {
		return must(a.pd.CreateQP(verbs.QPInitAttr{Type: kind, SendCQ: a.cq, RecvCQ: a.cq, SignalAll: true}))
	}
	uc := &service{name: "UC", qp: create(verbs.UC), most: unreliableSlot}
	check(uc.qp.Connect(swap(c, uc.qp.Endpoint()), nil))
	ud := &service{name: "UD", qp: create(verbs.UD), base: serviceSize, header: verbs.GRHSize, most: 4096}
	qkey := verbs.QKey(c.seed >> 40)
	check(ud.qp.Activate(qkey))
	peer := swap(c, ud.qp.Endpoint())
	ud.to = verbs.UDDest{AH: must(a.pd.CreateAH(peer.AHAttr(1))), QPN: peer.QPN, QKey: qkey}
	services := map[verbs.QPN]*service{uc.qp.Num(): uc, ud.qp.Num(): ud}
	for _, s := range services {
		for i := range unreliableReceives {
			s.postReceive(a, s.base+i*unreliableSlot)
		}
	}

	wcs := make([]verbs.WC, 4*unreliableReceives)
	for alive := c.peerAlive(); ; time.Sleep(2 * time.Millisecond) { // nothing else holds a sender back
		check(alive.Err())
		uc.send(c, a)
		ud.send(c, a)
		for _, wc := range wcs[:must(a.cq.Poll(wcs))] {
			services[wc.QPN].complete(c, a, wc)
		}
		if uc.heard && ud.heard {
			uc.heard, ud.heard = false, false
			c.endRound()
		}
	}
}

func (s *service) postReceive(a adapter, at int) {
	must(s.qp.PostRecv(verbs.RecvWR{WRID: uint64(at), SGList: a.list(at, unreliableSlot)}))
}

func (s *service) send(c *client, a adapter) {
	if s.sending {
		return
	}
	s.sent++
	at := s.base + unreliableReceives*unreliableSlot
	data := c.fill(message{s.name, c.end, s.sent}, a.span(at, s.most))
	must(s.qp.PostSend(verbs.SendWR{Opcode: verbs.OpSendWithImm, SGList: a.list(at, len(data)), Imm: uint32(s.sent), UD: s.to}))
	s.sending = true
}

func (s *service) complete(c *client, a adapter, wc verbs.WC) {
	checkCompletion(wc, s.qp)
	if wc.Opcode == verbs.WCSend {
		s.sending = false
		return
	}
	at := int(wc.WRID)
	c.verify(message{s.name, 1 - c.end, uint64(wc.Imm)}, a.span(at, wc.ByteLen)[s.header:], s.most)
	s.postReceive(a, at)
	s.heard = true
}
