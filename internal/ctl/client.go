package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/sys"
)

const (
	// helloTimeout is far more than a live daemon needs.
	helloTimeout = 5 * time.Second
	// MaxOutstanding is how many requests a client may have unanswered. Their
	// replies fit the socket's buffer, so the daemon never has to wait to send one.
	MaxOutstanding = 32
)

// Client is a connection to the daemon. It is safe for concurrent use.
//
// Callers take turns to read the socket, and hand each other their replies. A
// goroutine of its own for that would add two wake-ups of threads to every call.
type Client struct {
	path  string
	inUse sync.RWMutex // held for writing to close fd
	fd    sys.FD

	turn  chan struct{} // holds a token while someone reads
	inbox []byte
	habit spin.Habit

	slots chan struct{}
	mu    sync.Mutex
	next  uint32
	calls map[uint32]chan reply

	err    atomic.Pointer[error]
	ctx    context.Context // ends after the last reply has been handed out
	cancel context.CancelCauseFunc
}

type reply struct {
	errno syscall.Errno
	body  []byte
	fds   []sys.FD
}

// Dial connects to the daemon at path, or else the one that the environment leads to, and agrees on the version.
func Dial(ctx context.Context, path string) (*Client, error) {
	path = Find(path)
	fd, err := connect(path)
	if err != nil {
		return nil, sys.NameLimit(err)
	}
	awaitHangUp, err := fd.WatchHangUp()
	if err != nil {
		fd.Close()
		return nil, sys.NameLimit(err)
	}
	c := &Client{
		path: path, fd: fd, turn: make(chan struct{}, 1), inbox: make([]byte, MaxMessage),
		slots: make(chan struct{}, MaxOutstanding), calls: map[uint32]chan reply{},
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	go func() {
		awaitHangUp()
		c.finish()
	}()

	ctx, cancel := context.WithTimeoutCause(ctx, helloTimeout, errs.New(syscall.ETIMEDOUT,
		"the daemon at %s did not answer within %v; it is stopped, or it is not hcad", path, helloTimeout))
	defer cancel()
	if err := c.During(ctx, func() error { return c.Call(OpHello, Hello{Version}) }); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func connect(path string) (sys.FD, error) {
	fd, err := sys.Dial(path)
	switch {
	case errors.Is(err, sys.ErrNotLinux):
		return sys.NoFD, err
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ECONNREFUSED):
		return sys.NoFD, errs.New(err, "no daemon listens at %s%s", path, remedy(path))
	case errors.Is(err, syscall.EACCES):
		return sys.NoFD, errs.New(err, "the socket at %s is another user's (%v); start your own hcad, or run that one with --system", path, err)
	case err != nil:
		return sys.NoFD, fmt.Errorf("cannot connect to the daemon at %s: %w", path, err)
	}
	// The daemon gets access to all of this process's memory.
	peer, err := fd.Peer()
	if err == nil && !trusted(path, peer.UID) {
		err = errs.New(syscall.EACCES, "the daemon at %s belongs to user %d, and is not in a directory that root gave to that user; start your own hcad",
			path, peer.UID)
	}
	if err != nil {
		fd.Close()
		return sys.NoFD, err
	}
	return fd, nil
}

// During runs calls, and ends the connection if ctx ends first.
func (c *Client) During(ctx context.Context, calls func() error) error {
	stop := context.AfterFunc(ctx, func() { c.end(context.Cause(ctx)) })
	err := calls()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// Call sends a request, waits for the reply, and fills results from its body.
func (c *Client) Call(op Op, request any, results ...any) error {
	fds, err := c.Exchange(op, request, nil, results...)
	sys.CloseAll(fds...)
	return err
}

// Fetch is Call for a reply with exactly count descriptors, which the caller then owns.
func (c *Client) Fetch(op Op, request any, count int, results ...any) ([]sys.FD, error) {
	fds, err := c.Exchange(op, request, nil, results...)
	if err == nil && len(fds) != count {
		sys.CloseAll(fds...)
		return nil, ErrDescriptors
	}
	return fds, err
}

// ErrDescriptors means that a reply's descriptors did not all arrive.
var ErrDescriptors = sys.ErrDescriptors

// Exchange is Call with descriptors in both directions.
func (c *Client) Exchange(op Op, request any, pass []sys.FD, results ...any) ([]sys.FD, error) {
	c.slots <- struct{}{}
	defer func() { <-c.slots }()
	answer := make(chan reply, 1)
	c.mu.Lock()
	if c.next++; c.next == 0 {
		c.next++
	}
	id := c.next
	c.calls[id] = answer
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		delete(c.calls, id)
		c.mu.Unlock()
	}()

	c.send(Encode(Header{id, uint32(op)}, request), pass)
	r, err := c.await(answer)
	if err == nil {
		err = r.decode(results)
	}
	if err != nil {
		sys.CloseAll(r.fds...)
		return nil, err
	}
	return r.fds, nil
}

func (c *Client) await(answer <-chan reply) (reply, error) {
	for {
		select {
		case r := <-answer:
			return r, nil
		case c.turn <- struct{}{}:
			open := len(answer) > 0 || c.receive()
			if <-c.turn; !open {
				return reply{}, c.Err()
			}
		}
	}
}

// Tell sends a request that gets no reply, if that can be done without waiting.
func (c *Client) Tell(op Op, request any) {
	c.using(func(fd sys.FD) { _ = fd.Send(Encode(Header{Code: uint32(op)}, request), nil) })
}

func (r reply) decode(results []any) (err error) {
	if r.errno != 0 {
		return errs.New(r.errno, "%s", r.body)
	}
	rest := r.body
	for _, result := range results {
		if rest, err = Decode(rest, result); err != nil {
			return err
		}
	}
	return nil
}

// using runs use unless the socket has been closed.
func (c *Client) using(use func(sys.FD)) {
	c.inUse.RLock()
	defer c.inUse.RUnlock()
	if c.fd != sys.NoFD {
		use(c.fd)
	}
}

func (c *Client) send(message []byte, pass []sys.FD) {
	var err error
	c.using(func(fd sys.FD) {
		for err = fd.Send(message, pass); errors.Is(err, syscall.EAGAIN); err = fd.Send(message, pass) {
			fd.AwaitWritable()
		}
	})
	// If the daemon hung up, receive finds that out after any last reply.
	if err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
		c.end(c.lost(err))
	}
}

// receive waits for a reply and hands it to its caller. It reports false once the
// connection has ended. Its caller holds the turn.
func (c *Client) receive() bool {
	if c.Err() != nil {
		return false
	}
	for pace := (spin.Waiter{Habit: &c.habit, Costly: true}); !c.fd.Readable(false); {
		if !pace.Again() {
			c.fd.Readable(true)
		}
	}
	message, fds, err := c.fd.Receive(c.inbox, true)
	// A reset only says that the daemon left a request unread; its last words may follow.
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ECONNRESET) {
		return true
	}
	if err == nil {
		err = c.deliver(message, fds)
	}
	if err != nil {
		sys.CloseAll(fds...)
		c.end(c.lost(err))
	}
	return err == nil
}

// finish hands out the last replies of a connection that has ended, and closes it.
func (c *Client) finish() {
	c.turn <- struct{}{}
	for c.receive() {
	}
	c.inUse.Lock()
	c.fd.Close()
	c.fd = sys.NoFD
	c.inUse.Unlock()
	<-c.turn
	c.cancel(c.Err())
}

func (c *Client) deliver(message []byte, fds []sys.FD) error {
	var h Header
	body, err := Decode(message, &h)
	if err != nil {
		return err
	}
	if h.ID == 0 {
		c.end(errs.New(syscall.Errno(h.Code), "%s", body))
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	answer, found := c.calls[h.ID]
	if !found {
		return errors.New("it answered a request that was not made")
	}
	delete(c.calls, h.ID)
	answer <- reply{syscall.Errno(h.Code), append([]byte(nil), body...), fds}
	return nil
}

func (c *Client) lost(cause error) error {
	return errs.New(syscall.ENODEV, "the daemon at %s is gone (%v); start it again, and open the device anew", c.path, cause)
}

// end closes the connection. The first reason stands.
func (c *Client) end(why error) {
	if c.err.CompareAndSwap(nil, &why) {
		c.using(sys.FD.Shutdown)
	}
}

// Close ends the connection.
func (c *Client) Close() {
	c.end(os.ErrClosed)
	<-c.ctx.Done()
}

// Embedded reports whether the daemon runs in this process.
func (c *Client) Embedded() (embedded bool) {
	c.using(func(fd sys.FD) {
		peer, err := fd.Peer()
		embedded = err == nil && peer.PID == os.Getpid()
	})
	return embedded
}

// Path returns the daemon's socket.
func (c *Client) Path() string { return c.path }

// Context ends when the connection has, with Err as its cause.
func (c *Client) Context() context.Context { return c.ctx }

// Err returns why the connection has ended, or nil.
func (c *Client) Err() error {
	if err := c.err.Load(); err != nil {
		return *err
	}
	return nil
}
