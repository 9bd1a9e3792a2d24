package direct

import (
	"sync"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// Pipes wake the listeners of a completion queue.
type Pipes = [ring.Listeners]sys.FD

// Hub holds what the lanes of one open device share.
type Hub struct {
	client *ctl.Client
	arena  ring.Arena

	mu  sync.Mutex
	own map[uint32]Pipes // the device's completion queues, by handle
	// The daemon gives a client one ring in each completion queue, so there must be one producer.
	producers map[producerKey]*producer
}

// producerKey names a ring, and the mapping in which it is written: a peer's, or nil for the device's own.
type producerKey struct {
	cq ctl.CQ
	in *peer
}

// NewHub returns the Hub of the device that is open on client.
func NewHub(client *ctl.Client, arena ring.Arena) *Hub {
	return &Hub{client: client, arena: arena, own: map[uint32]Pipes{}, producers: map[producerKey]*producer{}}
}

// NewLane returns the lane of a queue pair. Call Reset before using it, and before dropping it.
func (h *Hub) NewLane(num ib.QPN, shared *ring.QPShared, memory memreg.Domain) *Lane {
	return &Lane{hub: h, num: num, shared: shared, memory: memory}
}

// AddCQ tells the Hub of one of the device's completion queues. The pipes stay the caller's.
func (h *Hub) AddCQ(handle uint32, pipes Pipes) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.own[handle] = pipes
}

// RemoveCQ undoes AddCQ.
func (h *Hub) RemoveCQ(handle uint32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.own, handle)
}

// producer is this client's ring in a completion queue, its own or a peer's.
type producer struct {
	ring.Writer
	mu sync.Mutex // among this process's posters only

	key     producerKey
	users   int
	channel sys.FD // to close with the last user
}

// useProducer returns the producer for cq, which is this device's or else owner's.
// It takes over the descriptor of the queue's channel.
func (h *Hub) useProducer(cq ctl.CQ, owner *peer, channel sys.FD) *producer {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := producerKey{cq, owner}
	pipes, own := h.own[cq.Layout.Handle]
	if own {
		key.in = nil
	}
	p := h.producers[key]
	if p == nil {
		p = &producer{key: key, channel: sys.NoFD}
		if own {
			p.Writer = h.arena.Writer(cq.Layout, cq.Ring, pipes)
		} else {
			p.Writer = owner.arena.Writer(cq.Layout, cq.Ring, Pipes{ring.Waiters: owner.waiters, ring.Channel: channel})
			p.channel, channel = channel, sys.NoFD
		}
		h.producers[key] = p
	}
	channel.Close()
	p.users++
	return p
}

func (h *Hub) drop(p *producer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.users--; p.users == 0 {
		delete(h.producers, p.key)
		p.channel.Close()
	}
}

// attach asks the daemon for a queue pair's current route, and replaces r with it.
func (h *Hub) attach(r *route, num ib.QPN) error {
	var next route
	var lease ctl.Lease
	fds, err := h.client.Exchange(ctl.OpRoute, ctl.Handle{Handle: uint32(num)}, nil, &next.Route, &lease)
	if err != nil {
		return err
	}
	if !next.HasChannel {
		fds = append(fds, sys.NoFD)
	}
	if len(fds) != 3 {
		sys.CloseAll(fds...)
		return ctl.ErrDescriptors
	}
	file, waiters, channel := fds[0], fds[1], fds[2]
	if next.peer, err = usePeer(&next.Route, lease, file, waiters); err != nil {
		channel.Close()
		return err
	}
	next.sendCQ = h.useProducer(next.SendCQ, nil, sys.NoFD)
	next.recvCQ = h.useProducer(next.RecvCQ, next.peer, channel)
	next.prepare()
	h.release(r)
	*r = next
	return nil
}

func (h *Hub) release(r *route) {
	if r.peer != nil {
		h.drop(r.sendCQ)
		h.drop(r.recvCQ)
		r.peer.drop()
	}
	*r = route{}
}
