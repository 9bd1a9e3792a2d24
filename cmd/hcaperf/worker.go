package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

const workerCommand = "worker"

// side is one end of a test, or a set of them.
type side int

const (
	initiator side = 1 << iota
	target
)

type order struct {
	Job  job
	Side side
	// Between two machines, these are the addresses of the control stream, and so of the test.
	Local, Remote netip.Addr
}

// outcome is a worker's answer to an order. Only the initiator's has figures.
type outcome struct {
	Iters          int
	Elapsed        time.Duration // on the device's clock
	Needed         int           // the slowdown, if this one was too small
	Direct, Daemon uint64        // requests, by the lane that ran them
	UDP            bool          // they went to another daemon
	Failure        string
	Socket         string // of a daemon
}

// line is the workers' way to talk outside verbs.
type line struct {
	in  *json.Decoder
	out *json.Encoder
}

// swap sends mine, and waits for the other worker's.
func swap[T any](l line, mine T) (theirs T, err error) {
	sent := make(chan error, 1)
	go func() { sent <- l.out.Encode(mine) }() // it may not fit the pipe
	if err := errors.Join(l.in.Decode(&theirs), <-sent); err != nil {
		return theirs, fmt.Errorf("the other worker has gone: %w", err)
	}
	return theirs, nil
}

// work carries out orders until they end, even in the middle of one.
func work(ctx context.Context) error {
	peer := line{json.NewDecoder(os.NewFile(3, "from peer")), json.NewEncoder(os.NewFile(4, "to peer"))}
	for orders := json.NewDecoder(os.Stdin); ; {
		var next order
		if orders.Decode(&next) != nil {
			return nil
		}
		go func() {
			o, err := carryOut(ctx, next, peer)
			if err != nil {
				o.Failure = err.Error()
			}
			_ = json.NewEncoder(os.Stdout).Encode(o) // fails only once nobody is asking
		}()
	}
}

func carryOut(ctx context.Context, o order, peer line) (_ outcome, err error) {
	name, port, err := findPort(ctx, o.Local)
	if err != nil {
		return outcome{}, err
	}
	device, err := verbs.Open(ctx, name, nil)
	if err != nil {
		return outcome{}, err
	}
	defer device.Close()
	l, err := connect(ctx, device, port, o, peer)
	if err != nil {
		return outcome{}, err
	}
	defer func() { err = cmp.Or(err, l.close()) }()
	if o.Side == target {
		return outcome{}, follow(l)
	}
	result, err := lead(l, o.Job)
	if err != nil {
		return result, err
	}
	report, err := ctl.Inspect(ctx, "")
	if err != nil {
		return result, err
	}
	for _, q := range report.QPs {
		if verbs.QPN(q.Num) == l.qp.Num() {
			result.Direct, result.Daemon = q.Direct, q.Daemon
		}
	}
	theirs := l.theirs.Endpoint
	result.UDP = theirs.LID == 0 && !slices.ContainsFunc(report.Ports, func(p ctl.PortReport) bool { return p.Address == addressOf(theirs).String() })
	return result, nil
}

// findPort returns the port that has an address, or else the first.
func findPort(ctx context.Context, address netip.Addr) (device string, port int, err error) {
	if !address.IsValid() {
		return "", 1, nil
	}
	report, err := ctl.Inspect(ctx, "")
	if err != nil {
		return "", 0, err
	}
	for _, p := range report.Ports {
		if p.Address == address.String() {
			return p.Device, p.Port, nil
		}
	}
	return "", 1, nil
}

// lead warms up, with rounds that grow until they show the rate, and then times one round.
func lead(l *link, j job) (o outcome, err error) {
	info := l.device.Info()
	n, duration := 2, j.Duration/time.Duration(info.Slowdown)
	for ; ; n *= 4 {
		if o.Elapsed, err = l.round(n); err != nil {
			return o, err
		}
		if o.Elapsed >= duration/25 || j.Iters != 0 && n >= j.Iters/16 {
			break
		}
	}
	if o.Iters = j.Iters; o.Iters == 0 {
		o.Iters = max(2, int(float64(n)*duration.Seconds()/max(o.Elapsed, 1).Seconds()))
	}
	timed := func() (_ time.Duration, err error) {
		o.Elapsed, err = l.round(o.Iters)
		return o.Elapsed, err
	}
	if info.Host == "" {
		_, err = timed()
	} else {
		o.Needed, err = paced(l.ctx, "", timed)
	}
	if err != nil {
		return o, err
	}
	_, err = swap(l.peer, 0)
	return o, err
}

func follow(l *link) error {
	for {
		n, err := swap(l.peer, 0)
		if err != nil || n <= 0 {
			return err
		}
		if _, err := l.run(l.test.target, n); err != nil {
			return err
		}
	}
}

func (l *link) round(n int) (time.Duration, error) {
	if _, err := swap(l.peer, n); err != nil {
		return 0, err
	}
	return l.run(l.test.initiator, n)
}

// run times n iterations, and then checks every byte that should have arrived.
func (l *link) run(iterate role, n int) (elapsed time.Duration, err error) {
	if l.wipeInbox(); l.test.slots && l.side == target {
		if err := l.repost(l.done, min(n, int(l.window))); err != nil {
			return 0, err
		}
	}
	if _, err := swap(l.peer, "ready"); err != nil {
		return 0, err
	}
	start := l.device.Now()
	if iterate != nil {
		if err := iterate(l, n); err != nil {
			return 0, cmp.Or(context.Cause(l.ctx), err)
		}
	}
	elapsed = time.Duration(l.device.Now() - start)
	if _, err := swap(l.peer, "done"); err != nil {
		return 0, err
	}
	l.done += uint64(n)
	if l.test.filled&l.side != 0 {
		err = l.checkInbox(n)
	}
	return elapsed, err
}
