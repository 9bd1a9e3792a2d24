package hca

import (
	"os"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// signalPipe returns both ends of a pipe for a client, and a writing end for the daemon.
// Copies of one descriptor share O_NONBLOCK, so a client could make the loop block on
// one that it had been passed. The daemon's end is therefore opened apart.
func signalPipe() (r, w, own sys.FD, err error) {
	if r, w, err = sys.NewPipe(); err != nil {
		return sys.NoFD, sys.NoFD, sys.NoFD, err
	}
	if own, err = w.OpenPipeEnd(os.O_WRONLY); err != nil {
		sys.CloseAll(r, w)
		return sys.NoFD, sys.NoFD, sys.NoFD, err
	}
	return r, w, own, nil
}

// unsignal takes a word back from a pipe, given its writing end, and reports whether there was one.
func unsignal(pipe sys.FD) bool {
	r, err := pipe.OpenPipeEnd(os.O_RDONLY)
	if err != nil {
		return false // a client that asks is told that there is no event
	}
	defer r.Close()
	var word [8]byte
	return r.Read(word[:]) > 0
}

// The C library keeps no writing end of its pipes, so that they end with the daemon.
// The two calls below do for it what needs one.

func (cl *client) markChannel(c *call, request ctl.Handle) error {
	ch, err := lookup(cl.channels, "completion channel", request.Handle)
	if err != nil {
		return err
	}
	ch.pipe.Signal(uint64(ring.ChannelMarker))
	return c.reply()
}

func (cl *client) openPipeWriter(c *call, request ctl.Handle) error {
	pipe := cl.waiters
	if request.Handle != 0 {
		ch, err := lookup(cl.channels, "completion channel", request.Handle)
		if err != nil {
			return err
		}
		pipe = ch.pipe
	}
	w, err := pipe.OpenPipeEnd(os.O_WRONLY)
	if err != nil {
		return errs.New(err, "the daemon is out of resources: %v", err)
	}
	defer w.Close()
	return c.replyWith([]sys.FD{w})
}
