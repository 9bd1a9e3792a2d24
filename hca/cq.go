package hca

import (
	"cmp"
	"maps"
	"slices"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/words"
)

// guestRoom is the part of an arena that peers' rings may take. Further peers go through the daemon.
const guestRoom = ring.ArenaSize / 4

type completionQueue struct {
	client *client
	cqRoom
	channel *channel
	users   map[*queuePair]struct{}

	producers  map[*client]int // other clients, and their rings
	spareRings []int

	overrun      bool
	broken       error // by a fault, which counts as an overrun
	news, urgent bool  // since the last announcement
}

// cqRoom is a completion queue's shared memory, which a resize replaces.
type cqRoom struct {
	arena     *arena
	layout    ring.CQLayout
	header    extent
	rings     []extent
	directory *ring.Directory
	writer    ring.Writer // the daemon's
}

func (cl *client) createCQ(c *call, request ctl.CreateCQ) error {
	err := cmp.Or(checkCount("completion queues", len(cl.cqs), maxCQ), checkRange("CQE", request.Depth, 1, maxCQE))
	if err != nil {
		return err
	}
	if !cl.terse { // a C program waits only on channels
		if err := makeRoomForEvents(cl.waiters, len(cl.cqs)+1); err != nil {
			return err
		}
	}
	cq := &completionQueue{client: cl, users: map[*queuePair]struct{}{}, producers: map[*client]int{}}
	if request.Channel != 0 {
		if cq.channel, err = lookup(cl.channels, "completion channel", request.Channel); err != nil {
			return err
		}
		if err := makeRoomForEvents(cq.channel.pipe, cq.channel.cqs+1); err != nil {
			return err
		}
	}
	layout := ring.CQLayout{Handle: cl.adapter.newHandle(), Depth: uint32(request.Depth), Timestamps: request.Timestamps}
	if cq.cqRoom, err = cq.newRoom(layout, ring.DaemonRing+1); err != nil {
		return err
	}
	if cq.channel != nil {
		cq.channel.cqs++
	}
	cl.cqs[layout.Handle] = cq
	return c.reply(cq.layout)
}

func (cq *completionQueue) newRoom(layout ring.CQLayout, rings int) (room cqRoom, err error) {
	room.arena = cq.client.arena
	if room.header, err = room.arena.take(ring.CQSize); err != nil {
		return room, err
	}
	layout.Offset = room.header.offset
	room.layout, room.directory = layout, room.arena.Directory(layout)
	for len(room.rings) < rings {
		if err := room.addRing(); err != nil {
			room.free()
			return room, err
		}
	}
	pipes := [ring.Listeners]sys.FD{ring.Waiters: cq.client.waiters, ring.Channel: sys.NoFD}
	if cq.channel != nil {
		pipes[ring.Channel] = cq.channel.pipe
	}
	room.writer = room.arena.Writer(layout, room.rings[ring.DaemonRing].offset, pipes)
	room.writer.Slowdown = int64(cq.client.adapter.config.Slowdown)
	return room, nil
}

func (r *cqRoom) addRing() error {
	if err := checkCount("direct producers", len(r.rings), ring.MaxRings); err != nil {
		return err
	}
	taken, err := r.arena.take(r.layout.RingSize())
	if err != nil {
		return err
	}
	if len(r.rings) > ring.DaemonRing {
		r.arena.guests += taken.length
	}
	r.rings = append(r.rings, taken)
	r.directory.AddRing(taken.offset)
	return nil
}

func (r *cqRoom) free() {
	r.arena.give(r.header)
	for i, taken := range r.rings {
		if i > ring.DaemonRing {
			r.arena.guests -= taken.length
		}
		r.arena.give(taken)
	}
}

// resizeCQ moves the queue while its reader waits for the reply, and its lanes are closed.
func (cl *client) resizeCQ(c *call, request ctl.ResizeCQ) error {
	cq, err := cl.cq(request.Handle)
	if err := cmp.Or(err, checkRange("CQE", request.Depth, 1, maxCQE)); err != nil {
		return err
	}
	// This call may have overtaken requests whose completions the new depth must hold.
	cl.adapter.answerDoorbells()
	for range len(cl.ready) - cl.turns {
		cl.adapter.takeTurns()
	}
	users := slices.Collect(maps.Keys(cq.users))
	cl.adapter.quiesce(cl, "resizing a completion queue", users, func() {
		for _, q := range users {
			cl.adapter.reconsider(q)
		}
		if err := cq.resize(uint32(request.Depth)); err != nil {
			c.fail(err)
		} else {
			_ = c.reply(cq.layout)
		}
	})
	return nil
}

func (cq *completionQueue) resize(depth uint32) error {
	if _, err := cq.client.cq(cq.layout.Handle); err != nil {
		return err
	}
	for q := range cq.users {
		if q.out != nil || q.in != nil {
			return errs.New(syscall.EBUSY, "a queue pair was connected to it meanwhile; try again")
		}
	}
	if cq.overrun {
		return errs.Invalid("it has overrun or failed; make a new one")
	}
	if unpolled := cq.directory.Unpolled(); unpolled > int(depth) {
		return errs.Invalid("it holds %d completions, which do not fit %s; poll first", unpolled, words.Counted(depth, "entry"))
	}
	layout := cq.layout
	layout.Depth = depth
	layout.Resizes++
	room, err := cq.newRoom(layout, len(cq.rings))
	if err != nil {
		return err
	}
	cq.directory.MoveTo(room.directory)
	room.writer.Resume()
	cq.free()
	cq.cqRoom = room
	return nil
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
		return errs.New(syscall.EBUSY, "it is still used by %s, which must be closed first", words.Counted(len(cq.users), "queue pair"))
	}
	if cl.strict != nil {
		delete(cl.strict.loads, cq)
	}
	delete(cl.cqs, request.Handle)
	cl.withdrawEvents(fromCQ, request.Handle)
	if cq.channel != nil {
		cq.channel.cqs--
	}
	cq.dismissProducers()
	cq.free()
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
	case cq.arena.guests+cq.layout.RingSize() > guestRoom:
		return ctl.CQ{}, errs.New(syscall.ENOMEM, "the peer has no room for another direct producer")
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
				cq.writer.WakeAll()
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
	if cq.fail(); cq.broken != nil {
		return cq.broken
	}
	return c.reply()
}

// fail makes an overrun queue unusable, and takes its queue pairs with it.
func (cq *completionQueue) fail() {
	if !cq.overrun {
		cq.failFor(errs.New(ib.StatusFatalErr, "the completion queue of %s overran; poll more often, or make the queue as deep as the work queues that feed it",
			words.Counted(cq.layout.Depth, "entry")))
	}
}

func (cq *completionQueue) failFor(why error) {
	cq.overrun = true
	cq.client.raise(event{ib.EventCQErr, cq.layout.Handle, why})
	for q := range cq.users {
		q.fail(why)
		q.publishState()
	}
	cq.writer.Overrun()
}
