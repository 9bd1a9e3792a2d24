package direct

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/memreg"
)

// opcodes is a power of two above every ib.Opcode.
const opcodes = 16

// route is a lane's way to its peer. It is good while the gate holds its Number.
type route struct {
	ctl.Route
	peer     *peer
	memory   memreg.Domain
	receives ring.RecvQueue
	recvCQ   *Producer
	plans    [opcodes]plan
}

// plan is what the rules say of an opcode on one route, worked out once.
type plan struct {
	rules.Op
	receives bool
	// simple means that only the keys and ranges of a request can be wrong.
	simple                  bool
	localRight, remoteRight ib.Access
}

func (r *route) plan() {
	for opcode := range ib.Opcode(opcodes) {
		op := rules.Of(opcode)
		_, err := r.check(&ring.Request{Opcode: opcode})
		r.plans[opcode] = plan{
			Op: op, receives: rules.UsesReceive(op.Kind, op.Imm), simple: err == nil && !rules.IsAtomic(op.Kind),
			localRight: rules.LocalRight(op.Kind), remoteRight: rules.RemoteRight(op.Kind),
		}
	}
}

// check applies the rules of both queue pairs to a request, and returns its length.
func (r *route) check(request *ring.Request) (uint64, error) {
	length, err := rules.Measure(request, int(r.MaxRdAtomic))
	if err != nil {
		return 0, err
	}
	return length, rules.Admit(rules.Of(request.Opcode).Kind, request.Remote.Addr, r.Access, int(r.MaxDestRdAtomic))
}
