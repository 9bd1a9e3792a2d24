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
	// At their default size, 1,024 pipes use up fs.pipe-user-pages-soft, after which none of the user's can grow.
	own.ShrinkPipe(pipeSize(1))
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

// pipeSize has a page to spare, since a pipe reuses a page only once all of it has been read.
func pipeSize(cqs int) int { return ring.ChannelEvents(cqs)*ring.EventSize + os.Getpagesize() }

// makeRoomForEvents sees to it that a pipe can hold the unread events of so many completion queues.
func makeRoomForEvents(pipe sys.FD, cqs int) error {
	if err := pipe.EnlargePipe(pipeSize(cqs)); err != nil {
		return errs.New(syscall.ENOMEM, "the pipe for the events of %d completion queues cannot grow (%v); raise fs.pipe-user-pages-soft", cqs, err)
	}
	return nil
}
