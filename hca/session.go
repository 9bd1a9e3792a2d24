package hca

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// acceptPause is how long to leave new connections waiting when descriptors have run out.
const acceptPause = 100 * time.Millisecond

// session is one connection on the control socket.
type session struct {
	adapter     *adapter
	fd          sys.FD // NoFD once it has ended
	peer        sys.Credentials
	greeted     bool
	outstanding int
	client      *client // nil until a device is opened
}

func (a *adapter) accept() {
	fd, err := a.listener.Accept()
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ECONNABORTED) {
		return
	}
	if err != nil {
		a.failures.report("cannot accept a client", 0, err)
		a.poller.Forget(a.listener)
		a.timers.set(&a.acceptAgain, a.now+acceptPause)
		return
	}
	s := &session{adapter: a, fd: fd}
	if s.peer, err = fd.Peer(); err == nil {
		err = a.poller.Watch(fd)
	}
	if err != nil {
		a.failures.report("cannot accept a client", s.peer.PID, err)
		fd.Close()
		return
	}
	a.sessions[fd] = s
}

func (a *adapter) resumeAccepting() {
	if a.poller.Watch(a.listener) != nil {
		a.timers.set(&a.acceptAgain, a.now+acceptPause)
	}
}

// call is a request that has not been answered yet.
type call struct {
	session *session
	id      uint32
	passed  []sys.FD // closed after the handler returns, unless it takes them
}

// receive handles one request, so that no session can keep the loop to itself.
func (s *session) receive() {
	message, passed, err := s.fd.Receive(s.adapter.inbox)
	if errors.Is(err, syscall.EAGAIN) {
		return
	}
	if err != nil {
		s.end()
		return
	}
	c := &call{session: s, passed: passed}
	defer func() { sys.CloseAll(c.passed...) }()
	var header ctl.Header
	body, err := ctl.Decode(message, &header)
	if s.outstanding++; err == nil && s.outstanding > ctl.MaxOutstanding {
		err = fmt.Errorf("it has more than %d calls outstanding", ctl.MaxOutstanding)
	}
	if err != nil {
		s.expel(err)
		return
	}
	c.id = header.ID
	if err := s.dispatch(c, ctl.Op(header.Code), body); err != nil {
		c.fail(err)
	}
}

func (s *session) hello(c *call, request ctl.Hello) error {
	var refusal error
	switch {
	case request.Version != ctl.Version:
		refusal = errs.New(syscall.EPROTONOSUPPORT,
			"the daemon speaks protocol version %d, and this program version %d; build both from the same release of softhca",
			ctl.Version, request.Version)
	case s.peer.UID != os.Geteuid():
		refusal = errs.New(syscall.EACCES, "this daemon serves only user %d; start your own hcad", os.Geteuid())
	default:
		s.greeted = true
		return c.reply()
	}
	c.fail(refusal)
	s.expel(refusal)
	return nil
}

// reply answers the call. Its result is always nil, for a handler to return.
func (c *call) reply(parts ...any) error { return c.replyWith(nil, parts...) }

// replyWith also passes copies of descriptors.
func (c *call) replyWith(fds []sys.FD, parts ...any) error {
	c.send(ctl.Encode(ctl.Header{ID: c.id}, parts...), fds)
	return nil
}

func (c *call) fail(err error) {
	c.send(ctl.Encode(ctl.Header{ID: c.id, Code: uint32(errs.Errno(err))}, ctl.Text(err.Error())), nil)
}

func (c *call) send(message []byte, fds []sys.FD) {
	s := c.session
	s.outstanding--
	if s.fd == sys.NoFD {
		return
	}
	// What a reply implies, such as flushed work, must be there when it arrives.
	s.adapter.settle()
	if err := s.fd.Send(message, fds); errors.Is(err, syscall.EPIPE) {
		s.end()
	} else if err != nil {
		s.expel(fmt.Errorf("it does not take its replies: %w", err))
	}
}

func (s *session) expel(why error) {
	if s.fd != sys.NoFD {
		s.adapter.failures.report("client disconnected", s.peer.PID, why)
		s.end()
	}
}

// end closes the connection, and takes the process behind it for dead.
func (s *session) end() {
	s.hangUp()
	if s.client != nil {
		s.client.bury()
	}
}

func (s *session) hangUp() {
	s.adapter.poller.Forget(s.fd)
	delete(s.adapter.sessions, s.fd)
	s.fd.Close()
	s.fd = sys.NoFD
}
