package direct

import (
	"sync"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/memreg"
)

// Hub holds what the lanes of one open device share.
type Hub struct {
	client *ctl.Client

	mu sync.Mutex
	// The daemon gives a client one ring in each completion queue, so there must be one Producer.
	producers map[uint32]*Producer
}

// NewHub returns the Hub of the device that is open on client.
func NewHub(client *ctl.Client) *Hub { return &Hub{client: client, producers: map[uint32]*Producer{}} }

// NewLane returns the lane of a queue pair. Call Reset before using it, and before dropping it.
func (h *Hub) NewLane(num ib.QPN, shared *ring.QPShared, memory memreg.Domain, sendCQ *Producer) *Lane {
	return &Lane{hub: h, num: num, shared: shared, memory: memory, sendCQ: sendCQ}
}

// Producer is this client's ring in a completion queue, its own or a peer's.
type Producer struct {
	ring.Writer
	mu sync.Mutex // among this process's posters only

	handle  uint32
	users   int
	channel sys.FD // to close with the last user
}

// OwnProducer returns the Producer for a new completion queue of this client's. The pipes stay the caller's.
func (h *Hub) OwnProducer(arena ring.Arena, cq ctl.CQ, pipes [ring.Listeners]sys.FD) *Producer {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.newProducer(arena, cq, pipes)
}

func (h *Hub) newProducer(arena ring.Arena, cq ctl.CQ, pipes [ring.Listeners]sys.FD) *Producer {
	p := &Producer{Writer: arena.Writer(cq.Layout, cq.Ring, pipes), handle: cq.Layout.Handle, users: 1, channel: sys.NoFD}
	h.producers[p.handle] = p
	return p
}

// Drop gives up one use of a Producer.
func (h *Hub) Drop(p *Producer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.users--; p.users == 0 {
		delete(h.producers, p.handle)
		p.channel.Close()
	}
}

// attach asks the daemon for a queue pair's current route, and replaces r with it.
func (h *Hub) attach(r *route, num ib.QPN) error {
	var next route
	fds, err := h.client.Exchange(ctl.OpRoute, ctl.Handle{Handle: uint32(num)}, nil, &next.Route)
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
	if next.peer, err = usePeer(&next.Route, file, waiters); err != nil {
		channel.Close()
		return err
	}
	next.plan()
	next.memory = next.peer.space.Domain(next.PD)
	next.receives = next.peer.arena.QP(next.Layout).Recv
	next.recvCQ = h.peerProducer(next.peer, next.RecvCQ, channel)
	h.release(r)
	*r = next
	return nil
}

func (h *Hub) peerProducer(owner *peer, cq ctl.CQ, channel sys.FD) *Producer {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.producers[cq.Layout.Handle]; p != nil {
		channel.Close()
		p.users++
		return p
	}
	p := h.newProducer(owner.arena, cq, [ring.Listeners]sys.FD{ring.Waiters: owner.waiters, ring.Channel: channel})
	p.channel = channel
	return p
}

func (h *Hub) release(r *route) {
	if r.peer != nil {
		h.Drop(r.recvCQ)
		r.peer.drop()
	}
	*r = route{}
}
