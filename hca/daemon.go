// Package hca is the daemon that hcad runs, with its emulated adapters, ready to
// embed in a program.
//
// An embedded daemon speaks the same protocol on a Unix socket as hcad, so other
// processes of the same user can attach to it:
//
//	daemon, err := hca.Start(nil)
//	…
//	defer daemon.Close()
//	dev, err := verbs.Open(ctx, "", &verbs.Config{Socket: daemon.Socket()})
package hca

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/softhca/softhca/internal/sys"
)

// Daemon runs from Start until Close. It is safe for concurrent use.
type Daemon struct {
	listener *listener
	bell     sys.FD
	stopping atomic.Bool
	stopped  chan struct{}
	closing  sync.Once
	closeErr error
}

// Start starts a daemon which, by default, has one device, hca0, with one active port.
// It is ready for clients when Start returns.
//
// It fails with EADDRINUSE if another daemon is using the socket, or an address to listen
// at. It replaces a socket that a dead daemon left behind.
func Start(cfg *Config) (*Daemon, error) {
	d, err := start(cfg)
	if err != nil {
		return nil, fmt.Errorf("hca: %w", sys.NameLimit(err))
	}
	return d, nil
}

func start(given *Config) (d *Daemon, err error) {
	if err := sys.Supported(); err != nil {
		return nil, err
	}
	cfg, err := given.check()
	if err != nil {
		return nil, err
	}
	d = &Daemon{stopped: make(chan struct{})}
	if d.bell, err = sys.NewBell(); err != nil {
		return nil, err
	}
	if d.listener, err = listen(cfg.Socket, cfg.System, cfg.Descendants); err != nil {
		d.bell.Close()
		return nil, err
	}
	a, err := newAdapter(cfg, d.listener.fd, d.bell)
	if err != nil {
		_ = d.release()
		return nil, err
	}
	go func() {
		defer close(d.stopped)
		a.run(&d.stopping)
	}()
	return d, nil
}

// Socket returns the path at which the daemon listens: the value for verbs.Config.Socket or $HCAD_SOCKET.
func (d *Daemon) Socket() string { return d.listener.path }

// Close stops the daemon and removes its socket. Clients that are still attached get errors.
func (d *Daemon) Close() error {
	if d == nil {
		return nil
	}
	d.closing.Do(func() {
		d.stopping.Store(true)
		d.bell.Signal(1)
		<-d.stopped
		d.closeErr = d.release()
	})
	return d.closeErr
}

func (d *Daemon) release() error {
	d.bell.Close()
	return d.listener.close()
}
