// Package udp carries RoCEv2 on plain UDP sockets, in batches, with no privileges.
//
// One goroutine owns a [Link]. Its workers, if it has several, only receive, verify and parse.
package udp

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
)

// A packet leaves from the port that its destination QP picks. So all that a network card
// may merge into a batch belongs to one worker, and the kernel's own choice of a socket keeps
// each QP's packets in order too. Peers also know a daemon by these ports.
const (
	FirstSourcePort = 0xfca0
	SourcePorts     = 8
)

// maxGroups bounds the sockets that multicast takes.
const maxGroups = 256

// IsDaemon reports whether a packet seems to come from softhca.
func IsDaemon(sourcePort uint16) bool { return sourcePort-FirstSourcePort < SourcePorts }

// Config is what a Link is given for life.
type Config struct {
	Place
	// Workers divides SourcePorts. With one, the owner receives for itself.
	Workers int
	// Allow lists the sources that may send. Empty means all.
	Allow []netip.Prefix
	// Poller gets the descriptors that Link.Attend must hear of, and Bell is rung for a worker's batch.
	Poller *sys.Poller
	Bell   sys.FD
	Log    *slog.Logger
}

// Link is a port's sockets.
type Link struct {
	Config
	sender
	sockets  []sys.FD // one for each worker
	groups   map[netip.Addr]*group
	steering Steering // nil without
	drops    [causes]atomic.Uint64
	departed uint32 // overflows of the sockets of groups that it has left

	own      *batch
	full     chan *batch // from the workers
	stopping chan struct{}
	working  sync.WaitGroup
	mishaps  *mishaps // nil without
}

type group struct {
	socket  sys.FD
	members int
}

// Open binds a link's sockets.
func Open(cfg Config) (*Link, error) {
	l := &Link{Config: cfg, groups: map[netip.Addr]*group{}, own: newBatch(), stopping: make(chan struct{})}
	if err := l.open(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Link) open() error {
	// Workers share their port, so it is these that keep a second daemon out.
	for i := range uint16(SourcePorts) {
		fd, err := sys.OpenSender(netip.AddrPortFrom(l.Address, FirstSourcePort+i), l.Index)
		if err != nil {
			return l.cannotBind(FirstSourcePort+i, err)
		}
		l.senders = append(l.senders, fd)
	}
	at := netip.AddrPortFrom(l.Address, wire.UDPPort)
	for range l.Workers {
		fd, err := sys.OpenReceiver(at, l.Index, l.Workers > 1)
		if err != nil {
			return l.cannotBind(wire.UDPPort, err)
		}
		l.sockets = append(l.sockets, fd)
	}
	l.steer()
	watched := l.senders
	if l.Workers == 1 {
		watched = slices.Concat(watched, l.sockets)
	} else {
		l.startWorkers()
	}
	for _, fd := range watched {
		if err := l.Poller.Watch(fd); err != nil {
			return err
		}
	}
	return nil
}

func (l *Link) cannotBind(port uint16, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return errs.New(err, "UDP port %d at %v is in use: another hcad, Soft-RoCE or some other program has port %d or one of %d to %d; "+
			"stop it (\"ss -ulpn\" names it), or listen at another address", port, l.Address, wire.UDPPort, FirstSourcePort, FirstSourcePort+SourcePorts-1)
	}
	return fmt.Errorf("cannot listen at %v: %w", netip.AddrPortFrom(l.Address, port), err)
}

// Close sends what it can, and releases the sockets.
func (l *Link) Close() {
	l.Flush(0)
	close(l.stopping)
	for _, fd := range l.sockets {
		fd.Shutdown() // wakes its worker
	}
	l.working.Wait()
	for _, g := range l.groups {
		l.release(g.socket)
	}
	for _, fd := range slices.Concat(l.senders, l.sockets) {
		l.release(fd)
	}
	if l.steering != nil {
		l.steering.Close()
	}
}

func (l *Link) release(fd sys.FD) {
	l.Poller.Forget(fd)
	fd.Close()
}

// Join adds a member to a multicast group.
func (l *Link) Join(address netip.Addr) error {
	if g := l.groups[address]; g != nil {
		g.members++
		return nil
	}
	if len(l.groups) >= maxGroups {
		return errs.New(syscall.ENOMEM, "the limit of %d groups on a RoCE port is reached", maxGroups)
	}
	fd, err := sys.OpenReceiver(netip.AddrPortFrom(address, wire.UDPPort), l.Index, true)
	if err == nil {
		err = l.Poller.Watch(fd)
	}
	if err != nil {
		fd.Close()
		return fmt.Errorf("cannot join group %v on %s: %w", address, l.Interface, err)
	}
	l.groups[address] = &group{fd, 1}
	return nil
}

// Leave undoes Join.
func (l *Link) Leave(address netip.Addr) {
	g := l.groups[address]
	if g.members--; g.members == 0 {
		l.departed += uint32(g.socket.Overflows())
		l.release(g.socket)
		delete(l.groups, address)
	}
}

// SetKnown says whether the host has a queue pair with this number.
func (l *Link) SetKnown(num ib.QPN, known bool) {
	if l.steering != nil {
		l.steering.SetKnown(num, known)
	}
}

// Admits reports whether a source may send to this link.
func (l *Link) Admits(source netip.Addr) bool {
	for _, prefix := range l.Allow {
		if prefix.Contains(source) {
			return true
		}
	}
	return len(l.Allow) == 0
}
