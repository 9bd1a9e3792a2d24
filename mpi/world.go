package mpi

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/softhca/softhca/verbs"
)

// place is a rank's place in its job.
type place struct {
	job        job
	rank, size int
	manner     manner
	done       <-chan struct{} // of the context that Init or Run was given
}

// join starts a rank, and returns its world once all ranks have. The job ends when ctx does.
func join(ctx context.Context, at place, device *verbs.Device, cfg Config) (*Comm, error) {
	e := &engine{
		Config: cfg, job: at.job, rank: at.rank, size: at.size, manner: at.manner, device: device,
		peers: make([]*peer, at.size), byQPN: map[verbs.QPN]*peer{}, comms: map[uint64]*Comm{}, pinned: map[*verbs.MR]struct{}{}, kick: make(chan struct{}, 1),
	}
	e.jobDone = at.done
	e.woken.cond.L, e.tally.began = &e.mu, time.Now()
	e.host = device.Info().Host
	e.emulated = e.host != ""
	if !e.emulated {
		e.host, _ = os.Hostname() // it is only for messages
	}
	e.ctx, e.stop = context.WithCancel(context.WithoutCancel(ctx))
	world := e.newComm(worldContext, &Group{size: at.size, me: at.rank}, at.rank)
	var card string
	err := e.open()
	if err == nil {
		card, err = e.listen()
	}
	if err == nil {
		at.job.watch(e)
		for _, work := range []func(){e.acceptAll, e.listenForEvents, e.drive, func() { e.obey(ctx) }} {
			e.workers.Go(work)
		}
		err = at.job.publish(at.rank, card)
	}
	if err == nil && at.size > 1 {
		err = e.findWard(card)
	}
	if err == nil && at.size > 2 {
		card, err = at.job.card(0)
		e.locked(func() { e.crowded = strings.HasSuffix(card, ",true") })
	}
	if err != nil {
		e.close()
		return nil, fmt.Errorf("mpi: start rank %d: %w", at.rank, err)
	}
	return world, nil
}

// findWard has the rank look after the next, if that is on another host. Whichever hosts are
// lost, some survivor is then sure to find out, even if none waits for any rank in particular.
func (e *engine) findWard(ownCard string) error {
	next := (e.rank + 1) % e.size
	card, err := e.job.card(next)
	host := func(card string) string { return card[:strings.LastIndexByte(card, ':')+1] }
	if err == nil && host(card) != host(ownCard) {
		e.locked(func() { e.peer(next).ward = true })
	}
	return err
}

func (e *engine) obey(ctx context.Context) {
	select {
	case <-ctx.Done():
		e.locked(func() { e.fail(aborted(context.Cause(ctx))) })
	case <-e.ctx.Done():
	}
}

// Abort ends the whole job (MPI_Abort). A process exits with status, which its launcher passes
// on. In a [Run] it returns an error that matches ErrAborted, as the calls of all ranks then do.
func (c *Comm) Abort(status int) error {
	if c == nil {
		return errNilComm
	}
	e := c.engine
	why := e.errorf(ErrAborted, "it called Abort with status %d", status)
	e.job.abort(status, why)
	e.locked(func() { e.fail(why) })
	return why
}

// Wtime returns a time in seconds, of which only differences mean anything (MPI_Wtime). All ranks on a machine share its clock.
// On an emulated fabric it is the fabric's, which a slowdown stretches.
func (c *Comm) Wtime() float64 { return float64(c.nonNil().engine.device.Now()) / 1e9 }

// ProcessorName returns the name of the rank's host, real or emulated (MPI_Get_processor_name).
func (c *Comm) ProcessorName() string { return c.nonNil().engine.host }
