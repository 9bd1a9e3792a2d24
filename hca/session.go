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

const (
	// acceptPause is how long to leave new connections waiting when descriptors have run out.
	acceptPause = 100 * time.Millisecond
	// A session whose request took the loop longer than costlyCall then waits as long again.
	costlyCall = 2 * time.Millisecond
)

// session is one connection on the control socket.
type session struct {
	adapter     *adapter
	fd          sys.FD // NoFD once it has ended
	peer        sys.Credentials
	user        *user
	host        *host
	resume      timer
	greeted     bool
	outstanding int
	client      *client    // nil until a device is opened
	events      *cmChannel // nil unless it uses rdma_cm
	capture     *capture   // nil unless it has started one
}

func (a *adapter) accept() {
	fd, err := a.listener.Accept()
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ECONNABORTED) {
		return
	}
	if err != nil {
		a.cannotAccept(err)
		refusal := fmt.Errorf("the daemon cannot take the connection: %w", sys.NameLimit(err))
		if errors.Is(err, syscall.EMFILE) && a.spareFD.refuse(a.listener, refusal) {
			return
		}
		a.poller.Forget(a.listener)
		a.timers.set(&a.acceptAgain, a.now+acceptPause)
		return
	}
	s := &session{adapter: a, fd: fd, host: a.hosts[0]}
	if s.peer, err = fd.Peer(); err == nil {
		err = a.poller.Watch(fd)
	}
	if err != nil {
		a.cannotAccept(err)
		fd.Close()
		return
	}
	s.user = a.user(s.peer.UID)
	s.user.sessions++
	a.sessions[fd] = s
	s.resume.fire = func() {
		if err := a.poller.Watch(fd); err != nil {
			s.expel(err)
		}
	}
	if limit := maxSessions + sessionsPerHost*(len(a.hosts)-1); s.user.sessions > limit {
		refusal := errs.New(syscall.EMFILE, "this user has reached the daemon's limit of %d connections; close some devices", limit)
		(&call{session: s}).fail(refusal)
		s.expel(refusal)
	}
}

func (a *adapter) cannotAccept(err error) {
	a.user(os.Geteuid()).explain(ctl.ErrorReport{Kind: ctl.BadClient, Why: "cannot accept a connection: " + sys.NameLimit(err).Error()})
}

// charge makes a session pay for a costly request, so that it cannot keep the loop busy.
func (s *session) charge(began, ended time.Duration) {
	if ended-began > costlyCall && s.fd != sys.NoFD {
		s.adapter.poller.Forget(s.fd)
		s.adapter.timers.set(&s.resume, 2*ended-began)
	}
}

func (a *adapter) resumeAccepting() {
	a.spareFD.renew()
	if a.poller.Watch(a.listener) != nil {
		a.timers.set(&a.acceptAgain, a.now+acceptPause)
	}
}

// call is a request that has not been answered yet.
type call struct {
	session *session
	id      uint32
	passed  []sys.FD // for the handler to close; see bringsDescriptor
}

// receive handles one request, so that no session can keep the loop to itself.
func (s *session) receive() {
	// Even closing a descriptor can block, so none is taken unless it is wanted.
	message, passed, err := s.fd.Receive(s.adapter.inbox, s.bringsDescriptor())
	if errors.Is(err, syscall.EAGAIN) {
		return
	}
	if err != nil {
		s.end()
		return
	}
	var header ctl.Header
	body, err := ctl.Decode(message, &header)
	op := ctl.Op(header.Code)
	switch {
	case err != nil:
		s.expel(err)
		return
	case op == ctl.OpExplainCall && s.greeted:
		s.explain(ctl.FailedCall, string(body))
		return
	case s.outstanding >= ctl.MaxOutstanding:
		s.expel(fmt.Errorf("it has more than %d calls outstanding", ctl.MaxOutstanding))
		return
	}
	s.outstanding++
	c := &call{session: s, id: header.ID, passed: passed}
	if err := s.dispatch(c, op, body); err != nil {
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
	case !s.mayConnect():
		refusal = errs.New(syscall.EACCES, "this daemon serves only user %d; start your own hcad, or run that one with --system", os.Geteuid())
	default:
		s.greeted = true
		return c.reply()
	}
	c.fail(refusal)
	s.expel(refusal)
	return nil
}

func (s *session) mayConnect() bool {
	cfg := &s.adapter.config
	return s.user.isAdmin() || cfg.System || cfg.Descendants && cfg.Socket == "" && sys.IsDescendant(s.peer.PID)
}

// owns reports whether a client is of the session's process. That may have changed user between its two connections.
func (s *session) owns(cl *client) bool {
	return cl.pid == s.peer.PID && (cl.user == s.user || !s.adapter.config.System)
}

// reply answers the call. Its result is always nil, for a handler to return.
func (c *call) reply(parts ...any) error { return c.replyWith(nil, parts...) }

// replyWith also passes copies of descriptors.
func (c *call) replyWith(fds []sys.FD, parts ...any) error {
	c.send(ctl.Encode(ctl.Header{ID: c.id}, parts...), fds)
	return nil
}

func (c *call) fail(err error) {
	c.send(ctl.Encode(ctl.Header{ID: c.id, Code: uint32(errs.Errno(err))}, ctl.Text(sys.NameLimit(err).Error())), nil)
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
		s.explain(ctl.BadClient, "it was disconnected: "+why.Error())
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
	s.user.sessions--
	if s.capture != nil {
		s.endCapture(time.Now().Add(captureDrain))
		s.user.captures--
	}
	s.dropPings()
	s.adapter.timers.set(&s.resume, 0)
	s.adapter.poller.Forget(s.fd)
	delete(s.adapter.sessions, s.fd)
	s.fd.Close()
	s.fd = sys.NoFD
	if s.events != nil {
		s.events.close()
	}
}
