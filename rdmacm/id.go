package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/verbs"
)

// ID is one end of a connection, or of a look-up (struct rdma_cm_id). It serves for one attempt.
type ID struct {
	channel *channel
	handle  uint32
	config  Config
	route   ctl.CMRoute
	device  *verbs.Device

	established, done chan struct{}
	over              chan struct{} // nothing more will happen
	news              chan struct{} // holds a token when a listener may have a request

	// changing is held by the calls that change what is below it, and that wait for the daemon.
	changing sync.Mutex
	qp       *verbs.QP
	groups   map[netip.Addr]Destination
	closed   bool

	mu          sync.Mutex
	peer        ConnParam
	destination Destination
	err         error // why done is closed
	aborted     error // why over is, unless timewait has ended
	requests    []*ID
}

// Resolve finds the device and the route to "host:port" (rdma_resolve_addr and rdma_resolve_route).
// It sends nothing. A host name's addresses are tried in turn, IPv4 first. No host means this one.
func Resolve(ctx context.Context, addr string, cfg *Config) (*ID, error) {
	id, err := place(ctx, addr, cfg, ctl.OpCMResolve)
	if err == nil {
		if err = id.openDevice(ctx); err != nil {
			_ = id.Close()
		}
	}
	if err != nil {
		return nil, failed(err, "resolve %q", addr)
	}
	return id, nil
}

// place makes an identifier, and gives it the first of addr's addresses that op takes.
func place(ctx context.Context, addr string, cfg *Config, op ctl.Op) (*ID, error) {
	// A listener at :: takes IPv4 too, so this pair reaches the most.
	noHost := netip.IPv4Unspecified()
	if op == ctl.OpCMBind {
		noHost = netip.IPv6Unspecified()
	}
	addresses, err := lookUp(ctx, addr, noHost)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	id, err := newID(ctx, cfg.orDefault())
	if err != nil {
		return nil, err
	}
	for _, address := range addresses {
		refusal := id.channel.client.Call(op, ctl.CMAddress{ID: id.handle, Addr: ctl.PackAddr(address)}, &id.route)
		if refusal == nil {
			return id, nil
		}
		if errors.Is(refusal, syscall.ENETUNREACH) { // one errno stands for every peer that there is no way to
			refusal = errs.New(errors.Join(syscall.EHOSTUNREACH, refusal), "%v", refusal)
		}
		err = cmp.Or(err, refusal)
	}
	_ = id.Close()
	return nil, err
}

// Device returns the device on which to make the queue pair and all that it uses.
func (id *ID) Device() *verbs.Device { return id.device }

// DevicePort returns the number of the device's port (port_num).
func (id *ID) DevicePort() int { return int(id.route.Port) }

// LocalAddr returns this end's address (rdma_get_local_addr).
func (id *ID) LocalAddr() netip.AddrPort { return id.route.Local.Unpack() }

// RemoteAddr returns the peer's address (rdma_get_peer_addr).
func (id *ID) RemoteAddr() netip.AddrPort { return id.route.Remote.Unpack() }

// change runs a call on an identifier that is open.
func (id *ID) change(call func() error) error {
	id.changing.Lock()
	defer id.changing.Unlock()
	if id.closed {
		return errClosed
	}
	return call()
}

// CreateQP makes the identifier's queue pair (rdma_create_qp), which Close releases too. An RC one
// is in INIT, and takes receives; a UD one is ready to send. attr.Type may be left 0.
func (id *ID) CreateQP(pd *verbs.PD, attr verbs.QPInitAttr) (qp *verbs.QP, err error) {
	kind, mask := verbs.RC, verbs.AttrAccessFlags
	if id.config.PortSpace == UDP {
		kind, mask = verbs.UD, verbs.AttrQKey
	}
	err = id.change(func() error {
		switch attr.Type = cmp.Or(attr.Type, kind); {
		case id.qp != nil:
			return errs.Invalid("the identifier has one already")
		case attr.Type != kind:
			return errs.Invalid("Type is %v, and the identifier's port space needs %v", attr.Type, kind)
		case pd == nil || pd.Device().Info().GUID != id.device.Info().GUID:
			return errs.Invalid("the protection domain must be on the identifier's device, %s; use ID.Device, or set Config.Device", id.device.Info().Name)
		}
		if qp, err = pd.CreateQP(attr); err != nil {
			return err
		}
		err := qp.Modify(verbs.QPAttr{State: verbs.StateInit, Port: id.DevicePort(), QKey: QKey}, verbs.AttrState|verbs.AttrPKeyIndex|verbs.AttrPort|mask)
		if err == nil && kind == verbs.UD {
			err = qp.Activate(QKey)
		}
		if err != nil {
			_ = qp.Close()
			return err
		}
		id.qp = qp
		return nil
	})
	if err != nil {
		return nil, failed(err, "create queue pair")
	}
	return qp, nil
}

func (id *ID) deliver(e *ctl.CMEvent, words string) {
	id.mu.Lock()
	defer id.mu.Unlock()
	switch {
	case isClosed(id.over):
	case e.Type == ctl.CMConnectResponse && e.Status == 0: // the peer has left since its reply, as the next event says
	case e.Type == ctl.CMTimewaitExit:
		close(id.over)
	case e.Type == ctl.CMEstablished:
		if e.Param.PrivateSize > 0 { // only the active end learns anything now
			id.peer = unpackParam(&e.Param)
		}
		id.destination = unpackDestination(&e.Destination)
		close(id.established)
	case e.Type == ctl.CMDisconnected:
		id.err = eventError(e, words)
		close(id.done)
	case isClosed(id.established): // the peer left before it heard that the connection was made
		id.end(errs.New(ErrDisconnected, "%s", words))
	default:
		id.end(eventError(e, words))
	}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// abort ends whatever is waited for. The first reason stands.
func (id *ID) abort(why error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.end(why)
}

func (id *ID) end(why error) {
	if id.err == nil {
		id.err = why
		close(id.done)
	}
	if !isClosed(id.over) {
		id.aborted = why
		close(id.over)
	}
}

// Done is closed when the connection has ended or failed (RDMA_CM_EVENT_DISCONNECTED, among others), or the identifier is closed.
//
// When the peer has disconnected, the queue pair stays as it is until this end calls Disconnect
// or Close, for which the peer waits. Nothing reveals a peer whose machine is gone but a send.
func (id *ID) Done() <-chan struct{} { return id.done }

// Err says why Done is closed, and is nil before. After an orderly end it matches [ErrDisconnected].
func (id *ID) Err() error {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.err
}

// Close releases the identifier and its queue pair (rdma_destroy_id). It rejects a request
// that has not been answered, and disconnects a connection without waiting for the peer.
func (id *ID) Close() error {
	if id == nil {
		return nil
	}
	id.changing.Lock()
	defer id.changing.Unlock()
	if id.closed {
		return nil
	}
	id.closed = true
	id.abort(errClosed)
	id.destroy()
	id.channel.release()
	if id.qp == nil {
		return nil
	}
	for _, group := range id.groups {
		_ = id.qp.DetachMcast(group.AHAttr.GRH.DGID, group.AHAttr.DLID) // its user may have
	}
	return id.qp.Close()
}

// withdraw ends an attempt to connect. The queue pair may be in RTS by now, and must take nothing more.
func (id *ID) withdraw(why error) {
	_ = id.change(func() error { // it fails only if the identifier or the queue pair is closed
		id.abort(why)
		if id.destroy(); id.qp == nil || id.config.PortSpace == UDP {
			return nil
		}
		return id.qp.Modify(verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState)
	})
}

// call makes a request about the identifier. Once the daemon has forgotten that, it says why.
func (id *ID) call(op ctl.Op, request any, results ...any) error {
	if id.channel.find(id.handle) == nil {
		return id.Err()
	}
	return id.channel.client.Call(op, request, results...)
}

// destroy ends the identifier in the daemon, unless that has been done.
func (id *ID) destroy() {
	ch := id.channel
	ch.mu.Lock()
	_, exists := ch.ids[id.handle]
	delete(ch.ids, id.handle)
	ch.mu.Unlock()
	if exists {
		_ = ch.client.Call(ctl.OpCMDestroy, ctl.Handle{Handle: id.handle}) // it fails only if the daemon has gone
	}
}
