package direct

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/sys"
)

// route is a lane's way to its peer. It is good while the gate holds its Number.
type route struct {
	ctl.Route
	peer               *peer
	lease              *sys.Lease
	memory, recvMemory memreg.Domain
	receives           ring.RecvQueue
	sharedReceives     ring.SharedQueue
	sendCQ, recvCQ     *producer

	plainWrites                              bool // only a write's keys and ranges can be wrong
	recentSource, recentTarget, recentBuffer memreg.Recent
}

func (r *route) prepare() {
	r.lease = r.peer.lease
	r.memory, r.recvMemory = r.peer.space.Domain(r.PD), r.peer.space.Domain(r.RecvPD)
	r.receives = r.peer.arena.QP(r.Layout).Recv
	if r.SRQ.Offset != 0 {
		r.sharedReceives = r.peer.arena.SRQ(r.SRQ)
	}
	_, err := r.check(&ring.Request{Opcode: ib.OpRDMAWrite})
	r.plainWrites = err == nil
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
