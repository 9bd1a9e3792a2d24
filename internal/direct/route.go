package direct

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/memreg"
)

// opcodes is a power of two above every ib.Opcode.
const opcodes = 16

// route is a lane's way to its peer. It is good while the gate holds its Number.
type route struct {
	ctl.Route
	peer               *peer
	memory, recvMemory memreg.Domain
	receives           ring.RecvQueue
	sharedReceives     ring.SharedQueue
	sendCQ, recvCQ     *producer
	plans              [opcodes]plan
}

// plan is what the rules say of an opcode on one route, worked out once.
type plan struct {
	rules.Op
	receives, claims bool // it consumes a receive; a shared one
	// possible means that it sends a message, and changes no key.
	possible bool
	// simple means that only the keys and ranges of a request can be wrong.
	simple                  bool
	localRight, remoteRight ib.Access
}

func (r *route) prepare() {
	r.memory, r.recvMemory = r.peer.space.Domain(r.PD), r.peer.space.Domain(r.RecvPD)
	r.receives = r.peer.arena.QP(r.Layout).Recv
	if r.SRQ.Offset != 0 {
		r.sharedReceives = r.peer.arena.SRQ(r.SRQ)
	}
	for opcode := range ib.Opcode(opcodes) {
		op := rules.Of(opcode)
		p := plan{
			Op: op, receives: rules.UsesReceive(op.Kind, op.Imm), possible: op.Kind != wire.Reserved && !op.Inv,
			localRight: rules.LocalRight(op.Kind), remoteRight: rules.RemoteRight(op.Kind),
		}
		p.claims = p.receives && r.SRQ.Offset != 0
		if p.possible && !rules.IsAtomic(op.Kind) {
			_, err := r.check(&ring.Request{Opcode: opcode})
			p.simple = err == nil
		}
		r.plans[opcode] = p
	}
}

// receiveAddress returns where the peer's receive at position lies, for a prefetch.
func (r *route) receiveAddress(position uint64) uintptr {
	if r.SRQ.Offset != 0 {
		return r.sharedReceives.Address(position)
	}
	return r.receives.Address(position)
}

// check applies the rules of both queue pairs to a request, and returns its length.
func (r *route) check(request *ring.Request) (uint64, error) {
	length, err := rules.Measure(request, r.Type, r.MTU, int(r.MaxRdAtomic))
	if err != nil {
		return 0, err
	}
	return length, rules.Admit(rules.Of(request.Opcode).Kind, request.Remote.Addr, r.Access, int(r.MaxDestRdAtomic))
}
