package udp

import (
	"fmt"
	"net/netip"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
)

// maxTroubles bounds those that are kept between two calls of Troubles.
const maxTroubles = 64

// Trouble is a packet that this machine or the network has turned back.
type Trouble struct {
	Peer    netip.Addr
	Header  wire.Header
	Payload []byte // its first bytes
	Why     error  // matches an errno, and names the remedy
}

// Troubles returns those since the last call.
func (l *Link) Troubles() (troubles []Trouble) {
	troubles, l.troubles = l.troubles, nil
	return troubles
}

func (l *Link) collectBounces(socket sys.FD) (found bool) {
	for range maxTroubles {
		var start [128]byte
		b, more := socket.NextBounce(start[:])
		if !more {
			break
		}
		found = true
		l.note(b)
	}
	return found
}

func (l *Link) failed(d *sys.Datagram, packets int, err error) {
	l.drops[SendFailed].Add(uint64(packets))
	if !isFull(err) {
		l.note(sys.Bounce{Peer: d.Peer.Addr(), Errno: errs.Errno(err), Data: d.Data[:min(len(d.Data), 128)]})
	}
}

func (l *Link) note(b sys.Bounce) {
	t := Trouble{Peer: b.Peer}
	payload, err := t.Header.Parse(b.Data[:len(b.Data)&^3])
	if err != nil || len(l.troubles) >= maxTroubles {
		return
	}
	t.Payload, t.Why = append(t.Payload, payload...), errs.New(b.Errno, "%s", l.describe(b))
	l.troubles = append(l.troubles, t)
}

// CheckRoute fails with ENETUNREACH if this machine has no route from the link's address to a peer.
func (l *Link) CheckRoute(peer netip.Addr) error {
	err := sys.CheckRoute(l.Address, l.Index, netip.AddrPortFrom(peer, wire.UDPPort))
	switch errno := errs.Errno(err); errno {
	case syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.EACCES, syscall.EINVAL: // no route, or one that is unreachable, prohibit or blackhole
		return errs.New(syscall.ENETUNREACH, "%s", l.describe(sys.Bounce{Peer: peer, Errno: errno}))
	}
	return nil // the first packet will tell
}

func (l *Link) describe(b sys.Bounce) string {
	switch {
	case b.Filtered:
		return fmt.Sprintf("a firewall on the way to %v rejects UDP port %d; open that port in both directions", b.Peer, wire.UDPPort)
	case b.Expired:
		return fmt.Sprintf("the packet's TTL ran out on the way to %v; raise the hop limit of its address vector", b.Peer)
	case b.Errno == syscall.ECONNREFUSED:
		return fmt.Sprintf("nothing listens at %v on UDP port %d, or a firewall there rejects it; start \"hcad --listen %v\" there",
			b.Peer, wire.UDPPort, b.Peer)
	case b.Errno == syscall.EPERM:
		return fmt.Sprintf("this machine's firewall stops packets to %v; let UDP port %d out", b.Peer, wire.UDPPort)
	case b.Errno == syscall.EMSGSIZE:
		return fmt.Sprintf("the packet is too long for the path to %v; \"hcactl ping %v\" finds the MTU to start both daemons with", b.Peer, b.Peer)
	case b.Errno == syscall.EINVAL && l.Address.IsLoopback():
		return fmt.Sprintf("%v cannot be reached from the loopback address %v; listen at an address of the network", b.Peer, l.Address)
	}
	return fmt.Sprintf("%v cannot be reached from %v (%v); check the address, the route, and that the machine is up", b.Peer, l.Address, b.Errno)
}
