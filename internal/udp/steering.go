package udp

import (
	"net/netip"
	"sync"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
)

// Steering is a program in the kernel that picks each packet's worker, and drops
// what the link would drop anyway.
type Steering interface {
	// SetKnown is called once when a queue pair comes, and once when it goes.
	SetKnown(num ib.QPN, known bool)
	PassUnknown(pass bool)
	Counts() SteeringCounts
	Close()
}

// SteeringCounts says what the kernel has done, in packets.
type SteeringCounts struct {
	Runts, UnknownQPs, NotAllowed uint64   // dropped
	Steered                       []uint64 // by worker
	// Discards counts the drops as a socket does, to which a batch is one.
	Discards uint64
}

// Steer, if a program sets it, attaches steering to each link's sockets, which are in the
// order of their workers. It is a variable so that only the daemon links the loader.
var Steer func(sockets []sys.FD, address netip.Addr, allow []netip.Prefix) (Steering, error)

var saidUnsteered sync.Once

func (l *Link) steer() {
	if Steer == nil {
		return
	}
	steering, err := Steer(l.sockets, l.Address, l.Allow)
	if err != nil {
		saidUnsteered.Do(func() {
			l.Log.Info("no eBPF steering; packets are filtered in user space, with the same results", "why", err)
		})
		return
	}
	l.steering = steering
}

// PassUnknown says whether the owner wants to see packets for unknown queue pairs.
func (l *Link) PassUnknown(pass bool) {
	if l.steering != nil {
		l.steering.PassUnknown(pass)
	}
}
