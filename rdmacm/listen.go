package rdmacm

import (
	"context"
	"net/netip"
	"slices"

	"github.com/softhca/softhca/internal/ctl"
)

// sweepAt is twice the daemon's backlog. Requests that their senders withdraw leave that, and stay here.
const sweepAt = 2048

// Listener takes connection requests.
type Listener struct{ id *ID }

// Listen takes requests for "host:port" (rdma_bind_addr and rdma_listen). With no host it takes
// those for any address, and with port 0 it picks a port. Up to 1,024 can wait for an answer.
func Listen(ctx context.Context, addr string, cfg *Config) (*Listener, error) {
	id, err := place(ctx, addr, cfg, ctl.OpCMBind)
	if err == nil {
		if err = id.channel.client.Call(ctl.OpCMListen, ctl.Handle{Handle: id.handle}); err != nil {
			_ = id.Close()
		}
	}
	if err != nil {
		return nil, failed(err, "listen at %q", addr)
	}
	return &Listener{id}, nil
}

// Addr returns the address at which it listens.
func (l *Listener) Addr() netip.AddrPort { return l.id.LocalAddr() }

// GetRequest waits for a request (rdma_get_request), for the caller to Accept or Reject, and to Close.
// If the request's device cannot be opened, the request is rejected and the error says why. The listener goes on.
func (l *Listener) GetRequest(ctx context.Context) (*ID, error) {
	request, err := l.nextRequest(ctx)
	if err != nil {
		return nil, err
	}
	// A wait that is cancelled must lose no request.
	if err := request.openDevice(context.WithoutCancel(ctx)); err != nil {
		_ = request.Close()
		return nil, failed(err, "get request at %v", l.Addr())
	}
	return request, nil
}

// nextRequest returns one that has no device yet. It fails only when the listener or ctx has ended.
func (l *Listener) nextRequest(ctx context.Context) (*ID, error) {
	for {
		request, err := l.id.dequeue()
		switch {
		case err != nil:
			return nil, failed(err, "get request at %v", l.Addr())
		case request == nil:
			select {
			case <-l.id.news:
			case <-l.id.done:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		case request.Err() != nil: // its sender has given up
			_ = request.Close()
		default:
			return request, nil
		}
	}
}

// enqueue returns the requests that nobody will take, for the caller to close.
func (id *ID) enqueue(request *ID) (unwanted []*ID) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.err != nil {
		return []*ID{request}
	}
	if len(id.requests) >= sweepAt {
		id.requests = slices.DeleteFunc(id.requests, func(old *ID) bool {
			withdrawn := isClosed(old.done)
			if withdrawn {
				unwanted = append(unwanted, old)
			}
			return withdrawn
		})
	}
	id.requests = append(id.requests, request)
	id.announce()
	return unwanted
}

func (id *ID) dequeue() (request *ID, err error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.err != nil || len(id.requests) == 0 {
		return nil, id.err
	}
	if request, id.requests = id.requests[0], id.requests[1:]; len(id.requests) > 0 {
		id.announce() // for another goroutine that waits
	}
	return request, nil
}

func (id *ID) announce() {
	select {
	case id.news <- struct{}{}:
	default:
	}
}

// Close stops listening, and rejects the requests that have not been taken. Connections stay.
func (l *Listener) Close() error {
	if l == nil {
		return nil
	}
	err := l.id.Close()
	l.id.mu.Lock()
	requests := l.id.requests
	l.id.requests = nil
	l.id.mu.Unlock()
	for _, request := range requests {
		_ = request.Close() // it has no queue pair
	}
	return err
}
