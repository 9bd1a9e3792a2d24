package rdmacm

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/verbs"
)

const (
	// linger bounds the wait of Close, for a peer whose process is stopped.
	linger = 30 * time.Second
	// courtesy bounds the wait for a peer that has closed first. It may have to repeat its last message.
	courtesy = 2 * time.Second
)

var (
	errWriteClosed = errs.New(syscall.EPIPE, "this end has called CloseWrite")
	errPeerClosed  = errs.New(syscall.EPIPE, "the peer has closed the stream")
	errPeerGone    = errs.New(syscall.ECONNRESET, "the peer has gone without closing the stream; its process may have died")
	errLingered    = errs.New(syscall.ETIMEDOUT, "the peer has not taken the end of the stream in %v; its process may be stopped", linger)
)

// Addr is an end of a stream, as a [net.Addr].
type Addr struct{ netip.AddrPort }

// Network returns "rdma".
func (Addr) Network() string { return "rdma" }

// Conn is a stream of bytes over one RC queue pair. It is a [net.Conn], and its errors,
// but for io.EOF, are of type [*net.OpError].
//
// It holds 256 KiB of registered memory for each direction. Write blocks while that much is
// unread. Read and Write allocate nothing. An idle stream probes its peer every 5 seconds,
// and so notices a machine that has gone.
type Conn struct {
	id *ID
	streamQueues
	peerRing verbs.RemoteRegion

	stop    context.CancelCauseFunc // ends the pump
	stopped chan struct{}

	writing sync.Mutex // keeps each Write in one piece

	mu                 sync.Mutex
	readable, writable condition
	flow               flow
	posted, completed  uint32 // send requests
	lastMessage        uint32 // what posted was after it
	broken             error  // why nothing more arrives or leaves
}

// Dial connects to a [StreamListener] at "host:port". The context bounds only this call.
func Dial(ctx context.Context, addr string, cfg *Config) (*Conn, error) {
	if err := checkStreamConfig(cfg); err != nil {
		return nil, failed(err, "dial %q", addr)
	}
	id, err := Resolve(ctx, addr, cfg)
	if err != nil {
		return nil, err
	}
	c := &Conn{id: id}
	if err = failed(c.open(id), "dial %q", addr); err == nil {
		err = withRefusal(id.Connect(ctx, greet(c.inbox.Remote())))
	}
	if err == nil {
		c.peerRing, err = parseGreeting(id.PeerParam().PrivateData)
		err = failed(err, "dial %q", addr)
	}
	if err != nil {
		_ = c.release()
		return nil, err
	}
	c.start()
	return c, nil
}

func checkStreamConfig(cfg *Config) error {
	if cfg != nil && cfg.PortSpace != TCP {
		return errs.Invalid("a stream needs the TCP port space; leave Config.PortSpace out")
	}
	return nil
}

// Read returns io.EOF after all that the peer wrote before its Close or CloseWrite. If the peer
// dies instead, what has arrived is followed by an error that matches ECONNRESET.
func (c *Conn) Read(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for f := &c.flow; ; c.readable.Wait() {
		switch err := c.hindrance(&c.readable); {
		case err != nil:
			return 0, c.failed("read", err)
		case f.unread() > 0 || len(b) == 0:
			n := copy(b, c.inbox.Bytes()[f.read%ringSize:][:f.unread()])
			f.read += uint64(n)
			c.flush()
			return n, nil
		case f.peerStage != stageOpen:
			return 0, io.EOF
		case c.broken != nil:
			return 0, c.failed("read", c.broken)
		}
	}
}

// Write returns once b is on its way. Concurrent calls do not mix their bytes.
func (c *Conn) Write(b []byte) (n int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for {
		piece, err := c.writePiece(b[n:])
		if n += piece; err != nil || n == len(b) {
			return n, c.failed("write", err)
		}
	}
}

func (c *Conn) writePiece(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for f := &c.flow; ; c.writable.Wait() {
		switch err := c.hindrance(&c.writable); {
		case err != nil:
			return 0, err
		case f.stage != stageOpen:
			return 0, errWriteClosed
		case f.peerStage == stageClosed:
			return 0, errPeerClosed
		case c.broken != nil:
			return 0, c.broken
		case f.room() > 0 || len(b) == 0:
			n := copy(c.outbox.Bytes()[f.written%ringSize:][:f.room()], b)
			f.written += uint64(n)
			c.flush()
			return n, nil
		}
	}
}

// hindrance says why a call cannot touch the rings now, if it cannot.
func (c *Conn) hindrance(waited *condition) error {
	switch {
	case c.closed():
		return net.ErrClosed
	case waited.overdue():
		return os.ErrDeadlineExceeded
	}
	return c.checkMapped()
}

// CloseWrite ends this direction only: the peer reads io.EOF, and can go on writing. It does not wait.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() {
		return c.failed("close", net.ErrClosed)
	}
	c.reach(stageEnded)
	return nil
}

func (c *Conn) closed() bool { return c.flow.stage == stageClosed }

func (c *Conn) reach(s stage) {
	c.flow.stage = s
	c.flush()
	c.readable.Broadcast()
	c.writable.Broadcast()
}

// Close ends calls in progress, and waits until all that was written is in the peer's memory,
// so the process can exit at once. It needs no Read by the peer, ignores deadlines, and gives
// up after 30 seconds. It fails if data may be lost, unless the peer has closed first.
func (c *Conn) Close() error {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	if c.closed() {
		c.mu.Unlock()
		return c.failed("close", net.ErrClosed)
	}
	c.reach(stageClosed)
	err := c.awaitDelivery()
	c.readable.setDeadline(time.Time{})
	c.writable.setDeadline(time.Time{})
	c.mu.Unlock()

	c.stop(net.ErrClosed)
	<-c.stopped
	return c.failed("close", errors.Join(err, c.release()))
}

// stretch lengthens a limit on a fabric whose clock is slowed.
func (c *Conn) stretch(limit time.Duration) time.Duration {
	return cluster.Stretch(limit, c.id.device.Info().Slowdown)
}

func (c *Conn) awaitDelivery() error {
	f, patience := &c.flow, linger
	if f.peerStage == stageClosed {
		patience = courtesy
	}
	for c.writable.setDeadline(time.Now().Add(c.stretch(patience))); ; c.writable.Wait() {
		switch {
		case f.stageSent == stageClosed && int32(c.completed-c.lastMessage) >= 0:
			return nil
		case f.peerStage == stageClosed && (c.broken != nil || c.writable.overdue()):
			return nil
		case c.broken != nil && max(f.acked, f.freed) == f.written:
			return nil
		case c.broken != nil:
			return c.broken
		case c.writable.overdue():
			return errLingered
		}
	}
}

func (c *Conn) release() error { return errors.Join(c.id.Close(), c.closeQueues()) }

// LocalAddr returns an [Addr].
func (c *Conn) LocalAddr() net.Addr { return Addr{c.id.LocalAddr()} }

// RemoteAddr returns an [Addr].
func (c *Conn) RemoteAddr() net.Addr { return Addr{c.id.RemoteAddr()} }

func (c *Conn) failed(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: Addr{}.Network(), Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
