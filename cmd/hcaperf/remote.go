package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/rdmacm"
)

// useDaemon returns the socket of the daemon that the user has named, or else starts one.
func (o *options) useDaemon(ctx context.Context, at func() (netip.Addr, error)) (socket string, stop func(), err error) {
	if socket = os.Getenv(ctl.SocketVariable); socket != "" {
		return socket, func() {}, nil
	}
	if err := os.Unsetenv(ctl.HostVariable); err != nil { // it is about another daemon
		return "", nil, err
	}
	address, err := at()
	if err != nil {
		return "", nil, err
	}
	host, err := o.link.startHost(ctx, address)
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("%w; to use a daemon that is running, set %s to its socket", err, ctl.SocketVariable)
	}
	if err != nil {
		return "", nil, err
	}
	return host.Socket(), func() { _ = host.Close() }, nil
}

// half is this machine's part in the tests with another: a worker, whose peer is behind a stream.
type half struct {
	worker  *worker
	control *control
	pipes   []io.Closer
}

// newHalf takes over conn.
func newHalf(ctx context.Context, socket string, conn net.Conn) (*half, error) {
	hears, toWorker, errTo := os.Pipe()
	fromWorker, says, errFrom := os.Pipe()
	defer hears.Close()
	defer says.Close()
	h, err := &half{pipes: []io.Closer{toWorker, fromWorker}}, errors.Join(errTo, errFrom)
	if err == nil {
		h.worker, err = startWorker(ctx, workerCommand, append(os.Environ(), ctl.SocketVariable+"="+socket), hears, says)
	}
	if err != nil {
		_, _, _ = toWorker.Close(), fromWorker.Close(), conn.Close()
		return nil, err
	}
	h.control = newControl(conn, fromWorker, toWorker)
	return h, nil
}

func (h *half) ask(o order) outcome {
	conn := h.control.conn
	o.Local, o.Remote = conn.LocalAddr().(rdmacm.Addr).Addr(), conn.RemoteAddr().(rdmacm.Addr).Addr()
	return h.worker.ask(o)
}

func (h *half) stop() {
	h.worker.stop()
	h.control.close()
	for _, pipe := range h.pipes {
		_ = pipe.Close()
	}
}

// visit runs the jobs against a server.
func visit(ctx context.Context, o *options, names []string, out *printer) error {
	server, err := locate(ctx, o.connect, false)
	if err != nil {
		return err
	}
	socket, stop, err := o.useDaemon(ctx, func() (netip.Addr, error) { return sourceFor(server.Addr()) })
	if err != nil {
		return err
	}
	defer stop()
	conn, err := rdmacm.Dial(ctx, server.String(), &rdmacm.Config{Socket: socket})
	if rejection, ok := errors.AsType[*rdmacm.RejectError](err); ok && rejection.Reason == rdmacm.RejectInvalidServiceID || errors.Is(err, syscall.EHOSTUNREACH) {
		err = fmt.Errorf("%w; is \"hcaperf --serve\" running there?", err)
	}
	if err != nil {
		return err
	}
	h, err := newHalf(ctx, socket, conn)
	if err != nil {
		return err
	}
	defer h.stop()
	if o.span, err = findSpanTo(ctx, socket, server.Addr()); err != nil {
		return err
	}
	return o.runJobs(h, h.control, names, out)
}

// serve follows one client after another, each in a new worker, until ctx ends.
func serve(ctx context.Context, o *options, log io.Writer) error {
	at, err := locate(ctx, o.serve, true)
	if err != nil {
		return err
	}
	socket, stop, err := o.useDaemon(ctx, func() (netip.Addr, error) { return at.Addr(), nil })
	if err != nil {
		return err
	}
	defer stop()
	listener, err := rdmacm.ListenStream(ctx, at.String(), &rdmacm.Config{Socket: socket})
	if err != nil {
		return err
	}
	defer listener.Close()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	_, _ = fmt.Fprintln(log, "serving at", listener.Addr())
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		_, _ = fmt.Fprintf(log, "%v has connected\n", conn.RemoteAddr())
		if err := serveClient(ctx, socket, conn); err != nil {
			_, _ = fmt.Fprintf(log, "%v has failed: %v\n", conn.RemoteAddr(), err)
		} else {
			_, _ = fmt.Fprintf(log, "%v has left\n", conn.RemoteAddr())
		}
	}
}

func serveClient(ctx context.Context, socket string, conn net.Conn) error {
	h, err := newHalf(ctx, socket, conn)
	if err != nil {
		return err
	}
	defer h.stop()
	if err = h.obey(ctx); errors.Is(err, io.EOF) {
		return nil
	} else if ctx.Err() != nil {
		err = errors.New("it was interrupted")
	}
	h.control.send(frame{Outcome: &outcome{Failure: err.Error()}})
	return err
}

// obey carries out the client's orders until something ends that.
func (h *half) obey(ctx context.Context) error {
	outcomes, busy := make(chan outcome, 1), false
	idle := time.NewTimer(patience)
	defer idle.Stop()
	for {
		select {
		case f, open := <-h.control.frames:
			if !open {
				return h.control.why
			} else if f.Job == nil || busy {
				return errOutOfTurn
			}
			busy = true
			idle.Stop()
			go func() { outcomes <- h.ask(order{Job: *f.Job, Side: target}) }()
		case o := <-outcomes:
			if o.Failure != "" {
				return errors.New(o.Failure)
			}
			busy = false
			idle.Reset(patience)
			h.control.send(frame{Outcome: &o})
		case <-idle.C:
			return fmt.Errorf("the client has ordered nothing for %v", patience)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
