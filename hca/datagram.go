package hca

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

type addressHandle struct {
	av ib.AHAttr
	pd *protectionDomain
}

func (cl *client) createAH(c *call, request ctl.CreateAH) error {
	pd, err := cl.pd(request.PD)
	if err != nil {
		return err
	}
	ah := &addressHandle{request.AV.Unpack(), pd}
	if err := cl.device.checkAV(ah.av); err != nil {
		return err
	}
	if err := checkCount("address handles", len(cl.ahs), maxAH); err != nil {
		return err
	}
	if len(cl.adapter.links) > 0 {
		ah.av.SL = 0 // no packet carries it, so a receiver on this host must not see it either
	}
	handle := cl.adapter.newHandle()
	cl.ahs[handle] = ah
	pd.ahs++
	return c.reply(ctl.Handle{Handle: handle})
}

func (cl *client) destroyAH(c *call, request ctl.Handle) error {
	ah, err := lookup(cl.ahs, "address handle", request.Handle)
	if err != nil {
		return err
	}
	cl.sendDatagrams()
	delete(cl.ahs, request.Handle)
	ah.pd.ahs--
	return c.reply()
}

// sendDatagrams sends those that the client has posted. Most adapters copy the address into the
// request, so there are programs, such as mckey, that destroy its handle straight after posting.
func (cl *client) sendDatagrams() {
	a := cl.adapter
	if cl.strict != nil {
		cl.strict.release()
	}
	if a.answerDoorbells(); a.modelled {
		for _, q := range cl.qps {
			if q.kind == ib.UD && q.usesSubnet() && a.taken < requestsPerTurn {
				q.sendAll()
			}
		}
		return
	}
	turns := 64 // in all, since the other clients wait meanwhile
	for _, q := range cl.ready[cl.turns:] {
		for busy := q.kind == ib.UD; busy && !q.unplugged && turns > 0; turns-- {
			a.takeTurn(q)
			busy = a.taken > 0
			a.settle()
		}
	}
}

func (q *queuePair) Address(handle uint32) (*ib.AHAttr, error) {
	switch ah := q.client.ahs[handle]; {
	case ah == nil:
		return nil, errors.New("its address handle has been closed; keep that until the request completes")
	case ah.pd != q.pd:
		return nil, errors.New("its address handle is in another protection domain than the queue pair")
	case ah.av.Port != q.port.num:
		return nil, fmt.Errorf("its address handle is for port %d, and the queue pair is on port %d", ah.av.Port, q.port.num)
	default:
		return &ah.av, nil
	}
}

// carryDatagram delivers a UD packet, and returns how many copies that took.
func (a *adapter) carryDatagram(from *queuePair, p *qp.Packet) (copies int) {
	av := p.Address
	if p.SLID = from.port.lid; av.IsGlobal {
		p.GRH = &a.grh
		from.port.putGRH(p.GRH, av, p.Opcode.Size(int(p.Length)))
	}
	if from.port.isGroup(av) {
		return a.carryToGroup(from, p)
	}
	to := a.locate(from.port, av)
	a.carryTo(from, &to, p)
	return 1
}

// putGRH writes what the receiver of a datagram from p finds before its payload.
func (p *port) putGRH(b *[ib.GRHSize]byte, av *ib.AHAttr, size int) {
	if to := wire.Address(av.GRH.DGID); p.link != nil && to.Is4() == p.address.Is4() {
		(&wire.Envelope{Source: p.address, Destination: to, TOS: av.GRH.TrafficClass, TTL: cmp.Or(av.GRH.HopLimit, udp.Hops)}).PutGRH(b, size)
		return
	}
	(&wire.GRH{
		Source: p.gids[av.GRH.SGIDIndex], Destination: av.GRH.DGID, PayloadLength: uint16(size),
		FlowLabel: av.GRH.FlowLabel, TrafficClass: av.GRH.TrafficClass, HopLimit: av.GRH.HopLimit,
	}).Put(b)
}

// replyPath answers with the address of a datagram's sender.
func (cl *client) replyPath(c *call, request ctl.ReplyPath) error {
	p, err := cl.device.port(request.Port)
	if err != nil {
		return err
	}
	attr := ib.AHAttr{DLID: request.SLID, SL: request.SL, Port: int(request.Port), IsGlobal: request.HasGRH}
	if request.HasGRH {
		var grh wire.GRH
		if !grh.Parse(request.GRH[:]) {
			return errs.Invalid("the buffer does not start with the datagram's GRH; pass it from its first byte")
		}
		own := slices.Index(p.gids, grh.Destination)
		if own < 0 && !grh.Destination.IsMulticast() {
			return errs.Invalid("the datagram was for GID %v, which port %d does not have", grh.Destination, request.Port)
		}
		attr.GRH = ib.GlobalRoute{DGID: grh.Source, FlowLabel: grh.FlowLabel, TrafficClass: grh.TrafficClass, HopLimit: 0xff, SGIDIndex: max(own, 0)}
	}
	return c.reply(ctl.PackAV(attr))
}
