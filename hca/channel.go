package hca

import (
	"os"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/words"
)

// channel is a completion channel: the writing end of its pipe.
type channel struct {
	pipe sys.FD
	cqs  int
}

func (cl *client) createChannel(c *call, _ nothing) error {
	if err := cl.adapter.admitChannel(cl.user); err != nil {
		return err
	}
	r, w, own, err := signalPipe()
	if err != nil {
		return err
	}
	defer sys.CloseAll(r, w)
	cl.user.channels++
	handle := cl.adapter.newHandle()
	cl.channels[handle] = &channel{pipe: own}
	return c.replyWith([]sys.FD{r, w}, ctl.Handle{Handle: handle})
}

func (cl *client) destroyChannel(c *call, request ctl.Handle) error {
	ch, err := lookup(cl.channels, "completion channel", request.Handle)
	if err != nil {
		return err
	}
	if ch.cqs > 0 {
		return errs.New(syscall.EBUSY, "it is still used by %s, which must be closed first", words.Counted(ch.cqs, "completion queue"))
	}
	delete(cl.channels, request.Handle)
	cl.user.channels--
	ch.pipe.Close()
	return c.reply()
}

// makeRoomForEvents sees to it that a pipe can hold the unread events of so many completion queues.
func makeRoomForEvents(pipe sys.FD, cqs int) error {
	// A pipe reuses a page only once all of it has been read.
	if err := pipe.EnlargePipe(ring.ChannelEvents(cqs)*ring.EventSize + os.Getpagesize()); err != nil {
		return errs.New(syscall.ENOMEM, "the pipe for the events of %d completion queues cannot grow (%v); raise fs.pipe-user-pages-soft", cqs, err)
	}
	return nil
}
