package hca

import (
	"cmp"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// channel is a completion channel: the writing end of its pipe.
type channel struct {
	pipe sys.FD
	cqs  int
}

func (cl *client) createChannel(c *call, _ nothing) error {
	if err := checkCount("completion channels", len(cl.channels), maxChannels); err != nil {
		return err
	}
	r, w, err := sys.NewPipe()
	if err != nil {
		return err
	}
	defer r.Close()
	handle := cl.adapter.newHandle()
	cl.channels[handle] = &channel{pipe: w}
	return c.replyWith([]sys.FD{r, w}, ctl.Handle{Handle: handle})
}

func (cl *client) destroyChannel(c *call, request ctl.Handle) error {
	ch, err := lookup(cl.channels, "completion channel", request.Handle)
	if err != nil {
		return err
	}
	if ch.cqs > 0 {
		return errs.New(syscall.EBUSY, "%d completion queues still use it; close those first", ch.cqs)
	}
	delete(cl.channels, request.Handle)
	ch.pipe.Close()
	return c.reply()
}

type completionQueue struct {
	client    *client
	layout    ring.CQLayout
	header    extent
	rings     []extent
	directory *ring.Directory
	writer    ring.Writer
	channel   *channel
	users     map[*queuePair]struct{}

	producers  map[*client]int // other clients, and their rings
	spareRings []int

	overrun      bool
	news, urgent bool // since the last announcement
}

func (cl *client) createCQ(c *call, request ctl.CreateCQ) error {
	err := cmp.Or(checkCount("completion queues", len(cl.cqs), maxCQ), checkRange("CQE", request.Depth, 1, maxCQE))
	if err != nil {
		return err
	}
	cq := &completionQueue{client: cl, users: map[*queuePair]struct{}{}, producers: map[*client]int{}}
	pipes := [ring.Listeners]sys.FD{ring.Waiters: cl.waiters, ring.Channel: sys.NoFD}
	if request.Channel != 0 {
		if cq.channel, err = lookup(cl.channels, "completion channel", request.Channel); err != nil {
			return err
		}
		pipes[ring.Channel] = cq.channel.pipe
	}
	if cq.header, err = cl.arena.take(ring.CQSize); err != nil {
		return err
	}
	cq.layout = ring.CQLayout{Offset: cq.header.offset, Handle: cl.adapter.newHandle(), Depth: uint32(request.Depth)}
	cq.directory = cl.arena.Directory(cq.layout)
	for len(cq.rings) <= ring.DaemonRing {
		if err := cq.addRing(); err != nil {
			cq.freeRoom()
			return err
		}
	}
	cq.writer = cl.arena.Writer(cq.layout, cq.rings[ring.DaemonRing].offset, pipes)
	if cq.channel != nil {
		cq.channel.cqs++
	}
	cl.cqs[cq.layout.Handle] = cq
	return c.reply(ctl.CQ{Layout: cq.layout, Ring: cq.rings[ring.OwnerRing].offset})
}

func (cq *completionQueue) addRing() error {
	if err := checkCount("direct producers", len(cq.rings), ring.MaxRings); err != nil {
		return err
	}
	room, err := cq.client.arena.take(cq.layout.RingSize())
	if err != nil {
		return err
	}
	cq.rings = append(cq.rings, room)
	cq.directory.AddRing(room.offset)
	return nil
}

func (cq *completionQueue) freeRoom() {
	cq.client.arena.give(cq.header)
	for _, room := range cq.rings {
		cq.client.arena.give(room)
	}
}

func (cl *client) cq(handle uint32) (*completionQueue, error) {
	return lookup(cl.cqs, "completion queue", handle)
}

func (cl *client) destroyCQ(c *call, request ctl.Handle) error {
	cq, err := cl.cq(request.Handle)
	if err != nil {
		return err
	}
	if len(cq.users) > 0 {
		return errs.New(syscall.EBUSY, "%d queue pairs still use it; close those first", len(cq.users))
	}
	delete(cl.cqs, request.Handle)
	if cq.channel != nil {
		cq.channel.cqs--
	}
	cq.dismissProducers()
	cq.freeRoom()
	return c.reply()
}

// ringFor returns the ring that a client writes on the direct lane.
func (cq *completionQueue) ringFor(producer *client) (ctl.CQ, error) {
	index, found := cq.producers[producer]
	switch last := len(cq.spareRings) - 1; {
	case producer == cq.client:
		return ctl.CQ{Layout: cq.layout, Ring: cq.rings[ring.OwnerRing].offset}, nil
	case found:
	case last >= 0:
		index, cq.spareRings = cq.spareRings[last], cq.spareRings[:last]
	default:
		index = len(cq.rings)
		if err := cq.addRing(); err != nil {
			return ctl.CQ{}, err
		}
	}
	cq.producers[producer], producer.borrowed[cq] = index, index
	return ctl.CQ{Layout: cq.layout, Ring: cq.rings[index].offset}, nil
}

// takeBack keeps a departed producer's ring for the next. What is in it is still delivered.
func (cq *completionQueue) takeBack(producer *client) {
	cq.spareRings = append(cq.spareRings, cq.producers[producer])
	delete(cq.producers, producer)
	delete(producer.borrowed, cq)
}

func (cq *completionQueue) dismissProducers() {
	for producer := range cq.producers {
		cq.takeBack(producer)
	}
}

// recover finishes whatever a producer was doing in its ring when it died.
func (cq *completionQueue) recover(index int, dead *client) {
	queue, sequence, found := cq.directory.Recover(index)
	for _, q := range dead.qps {
		if l := q.out; l != nil && l.owner != daemon && l.to.recvCQ == cq {
			if found && l.to.ids.Recv == queue && q.Progress.Received == sequence {
				q.Progress.Received++
			}
			if _, busy := q.Busy(); busy {
				cq.writer.Announce(true)
			}
		}
	}
}

// overrunCQ hears from the reader, who alone can see that several rings together hold too much.
func (cl *client) overrunCQ(c *call, request ctl.Handle) error {
	cq, err := cl.cq(request.Handle)
	if err != nil {
		return err
	}
	cq.fail()
	return c.reply()
}

// fail makes an overrun queue unusable, and takes its queue pairs with it.
func (cq *completionQueue) fail() {
	if cq.overrun {
		return
	}
	cq.overrun = true
	why := errs.New(ib.StatusFatalErr, "its completion queue of %d entries overran; poll more often, or make the queue as deep as the work queues that feed it",
		cq.layout.Depth)
	for q := range cq.users {
		q.fail(why)
		q.publishState()
	}
	cq.writer.Overrun()
}

// stagedCompletion is a completion that the loop has not yet made visible.
type stagedCompletion struct {
	ring.Completion
	sequence uint64
	cq       *completionQueue
}

// publish makes the staged completions visible, in order, and wakes each reader once.
func (a *adapter) publish() {
	for i := 0; i < len(a.staged); i++ { // an overrun stages more
		s := &a.staged[i]
		switch cq := s.cq; {
		case cq.overrun:
		case cq.directory.Full() || !cq.writer.Push(&s.Completion, &s.sequence):
			cq.fail()
		default:
			if !cq.news {
				a.announced = append(a.announced, cq)
			}
			cq.news, cq.urgent = true, cq.urgent || s.Urgent()
		}
	}
	for _, cq := range a.announced {
		cq.writer.Announce(cq.urgent)
		cq.news, cq.urgent = false, false
	}
	a.staged, a.announced = emptied(a.staged), emptied(a.announced)
}

// emptied returns s with no items, and lets go of what they pointed to.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
