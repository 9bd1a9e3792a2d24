package mpi

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

const (
	protocolVersion = 2
	// crossed is the token of a reply which says that the two ranks dialled each other, and that this connection is the spare one.
	crossed = 0xc5
	// rnrWait is 0.16 ms, for a receiver whose shared buffers are all full.
	rnrWait verbs.RNRTimer = 8
	// remoteTimeout gives a host that has gone silent 8.6 s in all.
	remoteTimeout verbs.AckTimeout = 18
)

// greeting is the private data of a connection.
type greeting struct {
	token   uint64
	cell    uint64
	cellKey verbs.RKey
	rank    uint32
	version uint8
	host    [31]byte
}

func (e *engine) greeting(p *peer, token uint64) *rdmacm.ConnParam {
	cell := p.cell.remote()
	g := &greeting{token: token, cell: cell.Addr, cellKey: cell.RKey, rank: uint32(e.rank), version: protocolVersion}
	copy(g.host[:], e.host)
	param := rdmacm.DefaultConnParam()
	param.PrivateData = bytesAt(g)
	return param
}

func greetingOf(id *rdmacm.ID) (g greeting) {
	copy(bytesAt(&g), id.PeerParam().PrivateData)
	return g
}

// listen lets other ranks connect, and returns the card by which they can.
func (e *engine) listen() (card string, err error) {
	gid, err := e.device.QueryGID(1, 1) // the port's IP address
	if err != nil {
		return "", err
	}
	address := netip.AddrPortFrom(netip.AddrFrom16(gid).Unmap(), 0)
	listener, err := rdmacm.Listen(e.ctx, address.String(), &rdmacm.Config{Device: e.device})
	if e.listener, err = keep(e, listener, err); err != nil {
		return "", err
	}
	e.token = rand.Uint64()
	return fmt.Sprintf("%v,%x,%x,%t", listener.Addr(), e.token, e.host, e.manner == amongProcesses && !e.emulated), nil
}

// reach starts to connect to p, unless that has begun.
func (e *engine) reach(p *peer) {
	if p.state != unconnected || e.err != nil {
		return
	}
	if err := e.giveCell(p); err != nil {
		e.broke(err)
		return
	}
	if p.rank == e.rank {
		if err := e.connectToSelf(p); err != nil {
			e.broke(err)
		}
		return
	}
	p.state = dialing
	e.attend(p, func() (*rdmacm.ID, *verbs.QP, error) { return e.dial(p) })
}

func (e *engine) qpAttr() verbs.QPInitAttr {
	return verbs.QPInitAttr{
		Type: verbs.RC, SendCQ: e.sendCQ, RecvCQ: e.recvCQ, SRQ: e.srq,
		Cap: verbs.QPCap{MaxSendWR: sendDepth, MaxSendSGE: 1, MaxInlineData: maxInline},
	}
}

func (e *engine) connectToSelf(p *peer) error {
	qp, err := e.pd.CreateQP(e.qpAttr())
	if _, err = keep(e, qp, err); err != nil {
		return err
	}
	p.local, p.theirCell, e.byQPN[qp.Num()] = true, p.cell.remote(), p
	if err = qp.Connect(qp.Endpoint(), nil); err == nil {
		e.ready(p, qp)
	}
	return err
}

func (e *engine) ready(p *peer, qp *verbs.QP) {
	if p.qp, p.state, p.eagerLimit = qp, connected, e.RemoteEagerLimit; p.local {
		p.eagerLimit = e.EagerLimit
	} else {
		e.manner = max(e.manner, besideDaemon)
	}
	e.flushLater(p)
}

// attend runs a connection from its start to its end. connect returns no queue pair if it has given way to another.
func (e *engine) attend(p *peer, connect func() (*rdmacm.ID, *verbs.QP, error)) {
	e.connecting++
	e.workers.Go(func() {
		id, qp, err := connect()
		if id != nil {
			defer id.Close()
		}
		local := id != nil && id.LocalAddr().Addr() == id.RemoteAddr().Addr()
		if qp != nil {
			err = tune(qp, local)
		}
		e.lock()
		e.connecting--
		e.rouse()
		if err == nil && qp != nil && e.err == nil {
			g := greetingOf(id)
			p.local, p.theirCell, p.host = local, verbs.RemoteAddr{Addr: g.cell, RKey: g.cellKey}, printable(bytes.TrimRight(g.host[:], "\x00"))
			e.ready(p, qp)
			e.unlock()
			select {
			case <-id.Done():
				err = id.Err()
			case <-e.ctx.Done():
			}
			e.lock()
		}
		if err != nil && !e.leaving {
			e.lost(p, err)
		}
		e.unlock()
		if qp != nil {
			<-e.ctx.Done() // other goroutines may still hold it
		}
	})
}

func printable(b []byte) string { return strings.Trim(strconv.Quote(string(b)), `"`) }

func (e *engine) lost(p *peer, cause error) {
	if errors.Is(cause, rdmacm.ErrDisconnected) {
		cause = errors.New("its process has ended without Finalize")
	}
	silent := errors.Is(cause, verbs.StatusRetryExcErr) || errors.Is(cause, syscall.ETIMEDOUT) || errors.Is(cause, syscall.EHOSTUNREACH)
	e.fail(peerLost{e.errorf(ErrAborted, "%v is lost: %v", p, cause), silent && !p.local})
}

// peerLost marks a failure that only follows from another rank's.
type peerLost struct {
	error
	withHost bool // as far as can be told
}

func (l peerLost) Unwrap() error { return l.error }

// tune replaces the timers that rdma_cm has chosen.
func tune(qp *verbs.QP, local bool) error {
	if local {
		return qp.Modify(verbs.QPAttr{MinRNRTimer: rnrWait}, verbs.AttrMinRNRTimer)
	}
	return errors.Join(
		qp.Modify(verbs.QPAttr{State: verbs.StateSQD}, verbs.AttrState),
		qp.Modify(verbs.QPAttr{MinRNRTimer: rnrWait, Timeout: remoteTimeout}, verbs.AttrMinRNRTimer|verbs.AttrTimeout),
		qp.Modify(verbs.QPAttr{State: verbs.StateRTS}, verbs.AttrState))
}

// createQP makes a queue pair for p, whose packets may come before its connection is known to be up.
func (e *engine) createQP(id *rdmacm.ID, p *peer) (*verbs.QP, error) {
	qp, err := id.CreateQP(e.pd, e.qpAttr())
	if err == nil {
		e.locked(func() { e.byQPN[qp.Num()], p.joining = p, append(p.joining, qp) })
	}
	return qp, err
}

func (e *engine) dial(p *peer) (*rdmacm.ID, *verbs.QP, error) {
	card, err := e.job.card(p.rank)
	if err != nil {
		return nil, nil, err
	}
	var token uint64
	var host []byte
	address, rest, _ := strings.Cut(card, ",")
	_, _ = fmt.Sscanf(rest, "%x,%x", &token, &host) // a wrong token is rejected, and the host is only for messages
	e.locked(func() { p.host = printable(host) })
	id, err := rdmacm.Resolve(e.ctx, address, &rdmacm.Config{Device: e.device})
	if err != nil {
		return nil, nil, err
	}
	qp, err := e.createQP(id, p)
	if err != nil {
		return id, nil, err
	}
	err = id.Connect(e.ctx, e.greeting(p, token))
	if err == nil && greetingOf(id).token != crossed {
		return id, qp, nil
	}
	e.locked(func() { delete(e.byQPN, qp.Num()) })
	if _, rejected := errors.AsType[*rdmacm.RejectError](err); rejected {
		// Its own words tell how to start a server.
		err = errs.New(err, "it refuses a connection at %s, so it has probably ended; one that still runs is of another release, or on a separate daemon with no --listen", address)
	}
	return id, nil, err
}

func (e *engine) acceptAll() {
	for {
		id, err := e.listener.GetRequest(e.ctx)
		if err != nil {
			if e.ctx.Err() == nil {
				e.locked(func() { e.broke(err) })
			}
			return
		}
		var admitted bool
		e.locked(func() { admitted = e.admit(id) })
		if !admitted {
			_ = id.Reject(nil) // closing it rejects it too
			_ = id.Close()
		}
	}
}

// admit starts to accept a request, unless it is to be rejected. Of two that cross, the lower rank's wins.
func (e *engine) admit(id *rdmacm.ID) bool {
	g := greetingOf(id)
	if g.version != protocolVersion || g.token != e.token || int(g.rank) >= e.size || e.err != nil {
		return false
	}
	p := e.peer(int(g.rank))
	if p.state > dialing || p.state == dialing && p.rank > e.rank {
		e.acceptSpare(id, p)
		return true
	}
	if err := e.giveCell(p); err != nil {
		e.broke(err)
		return false
	}
	p.state = accepting
	e.attend(p, func() (*rdmacm.ID, *verbs.QP, error) {
		qp, err := e.createQP(id, p)
		if err == nil {
			err = id.Accept(e.ctx, e.greeting(p, 0))
		}
		if err != nil {
			return id, nil, err
		}
		return id, qp, nil
	})
	return true
}

// acceptSpare accepts the losing request of two that cross, and closes it at once.
// A rejection would be simpler, but would show among the errors of a healthy job.
func (e *engine) acceptSpare(id *rdmacm.ID, p *peer) {
	e.connecting++
	e.workers.Go(func() {
		attr := e.qpAttr()
		attr.Cap = verbs.QPCap{MaxSendWR: 1, MaxSendSGE: 1}
		_, err := id.CreateQP(e.pd, attr)
		if err == nil {
			err = id.Accept(e.ctx, e.greeting(p, crossed))
		}
		_ = id.Close() // the dialler has read the reply by now, or learns of the failure
		e.lock()
		defer e.unlock()
		e.connecting--
		e.rouse()
		if err != nil && !e.leaving {
			e.lost(p, err)
		}
	})
}
