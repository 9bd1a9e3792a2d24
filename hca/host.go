// Package hca is the emulated adapter and its host: the daemon that hcad runs,
// ready to embed in a program.
//
// An embedded host speaks the same protocol on a Unix socket as hcad, so other
// processes of the same user can attach to it:
//
//	host, err := hca.Start(nil)
//	…
//	defer host.Close()
//	dev, err := verbs.Open(ctx, "", &verbs.Config{Socket: host.Socket()})
package hca

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/softhca/softhca/internal/sys"
)

// Host is a running daemon. It is safe for concurrent use.
type Host struct {
	listener *listener
	bell     sys.FD
	stopping atomic.Bool
	stopped  chan struct{}
	closing  sync.Once
	closeErr error
}

// Start starts a host which, by default, has one device, hca0, with one active port.
// It is ready for clients when Start returns.
//
// It fails with EADDRINUSE if another host is using the socket, or an address to listen
// at. It replaces a socket that a dead host left behind.
func Start(cfg *Config) (*Host, error) {
	h, err := start(cfg)
	if err != nil {
		return nil, fmt.Errorf("hca: %w", err)
	}
	return h, nil
}

func start(given *Config) (h *Host, err error) {
	if err := sys.Supported(); err != nil {
		return nil, err
	}
	cfg, err := given.check()
	if err != nil {
		return nil, err
	}
	h = &Host{stopped: make(chan struct{})}
	if h.bell, err = sys.NewBell(); err != nil {
		return nil, err
	}
	if h.listener, err = listen(cfg.Socket, cfg.System); err != nil {
		h.bell.Close()
		return nil, err
	}
	a, err := newAdapter(cfg, h.listener.fd, h.bell)
	if err != nil {
		_ = h.release()
		return nil, err
	}
	go func() {
		defer close(h.stopped)
		a.run(&h.stopping)
	}()
	return h, nil
}

// Socket returns the path at which the host listens: the value for verbs.Config.Socket or $HCAD_SOCKET.
func (h *Host) Socket() string { return h.listener.path }

// Close stops the host and removes its socket. Clients that are still attached get errors.
func (h *Host) Close() error {
	h.closing.Do(func() {
		h.stopping.Store(true)
		h.bell.Signal(1)
		<-h.stopped
		h.closeErr = h.release()
	})
	return h.closeErr
}

func (h *Host) release() error {
	h.bell.Close()
	return h.listener.close()
}
