package rdmacm

import (
	"context"
	"net"
	"sync"
	"time"
)

const (
	// streamBacklog bounds the streams that hold memory and have not been accepted.
	streamBacklog = 128
	// handshakeGrace is how long a client that does not answer keeps its place while others wait for one.
	handshakeGrace = 2 * time.Second
)

// StreamListener is a [net.Listener] for the streams of [Dial].
type StreamListener struct {
	requests *Listener
	open     context.Context
	close    context.CancelFunc
	working  sync.WaitGroup

	places   chan struct{} // holds a token for each stream of the backlog
	crowded  chan struct{} // makes a silent client's handshake give its place up
	ready    chan *Conn
	failures chan error
}

// ListenStream listens at "host:port", as [Listen] does. The context bounds only this call.
//
// Up to 128 streams are connected ahead of Accept, and further clients wait in Dial. A peer
// that is not a stream, or for which there are no resources, is rejected, with the reason as text in the private data.
func ListenStream(ctx context.Context, addr string, cfg *Config) (*StreamListener, error) {
	if err := checkStreamConfig(cfg); err != nil {
		return nil, failed(err, "listen at %q", addr)
	}
	requests, err := Listen(ctx, addr, cfg)
	if err != nil {
		return nil, err
	}
	l := &StreamListener{
		requests: requests, places: make(chan struct{}, streamBacklog),
		crowded: make(chan struct{}), ready: make(chan *Conn), failures: make(chan error),
	}
	l.open, l.close = context.WithCancel(context.Background())
	l.working.Go(l.takeRequests)
	return l, nil
}

func (l *StreamListener) takeRequests() {
	for l.open.Err() == nil {
		id, err := l.requests.nextRequest(l.open)
		if err != nil {
			select {
			case l.failures <- err:
			case <-l.open.Done():
			}
			continue
		}
		c := &Conn{id: id}
		c.peerRing, err = parseGreeting(id.PeerParam().PrivateData)
		if err == nil {
			err = id.openDevice(l.open)
		}
		switch {
		case err != nil: // only the client hears of it, because servers take any error from Accept for the listener's end
			c.refuse(err)
		case l.takePlace():
			l.working.Go(func() { l.admit(c) })
		default:
			c.refuse(net.ErrClosed)
		}
	}
}

// takePlace waits for room in the backlog, and reports false if the listener is closed first.
func (l *StreamListener) takePlace() bool {
	var crowded chan struct{}
	if len(l.places) == streamBacklog {
		crowded = l.crowded
	}
	for {
		select {
		case l.places <- struct{}{}:
			return true
		case crowded <- struct{}{}:
			crowded = nil
		case <-l.open.Done():
			return false
		}
	}
}

func (c *Conn) refuse(why error) {
	_ = c.id.Reject(refusal(why)) // the client may have given up
	_ = c.release()
}

// admit connects a stream, and keeps it for Accept.
func (l *StreamListener) admit(c *Conn) {
	defer func() { <-l.places }()
	err := c.open(c.id)
	if err == nil {
		err = l.handshake(c)
	}
	if err != nil {
		c.refuse(err)
		return
	}
	c.start()
	select {
	case l.ready <- c:
	case <-l.open.Done():
		// With no end of the stream, so that the client does not take its data for read.
		c.stop(net.ErrClosed)
		<-c.stopped
		_ = c.release()
	}
}

func (l *StreamListener) handshake(c *Conn) error {
	ctx, giveUp := context.WithCancel(l.open)
	defer giveUp()
	defer time.AfterFunc(c.stretch(handshakeGrace), func() {
		select {
		case <-l.crowded:
			giveUp()
		case <-ctx.Done():
		}
	}).Stop()
	return c.id.Accept(ctx, greet(c.inbox.Remote()))
}

// Accept waits for a stream, which is a [*Conn]. After Close its error matches [net.ErrClosed].
func (l *StreamListener) Accept() (net.Conn, error) {
	var err error
	select {
	case c := <-l.ready:
		return c, nil
	case err = <-l.failures:
	case <-l.open.Done():
	}
	if l.open.Err() != nil {
		err = net.ErrClosed
	}
	return nil, &net.OpError{Op: "accept", Net: Addr{}.Network(), Addr: l.Addr(), Err: err}
}

// Addr returns an [Addr].
func (l *StreamListener) Addr() net.Addr { return Addr{l.requests.Addr()} }

// Close stops listening, and resets the streams that have not been accepted. The others stay.
func (l *StreamListener) Close() error {
	if l == nil {
		return nil
	}
	l.close()
	l.working.Wait()
	return l.requests.Close()
}
