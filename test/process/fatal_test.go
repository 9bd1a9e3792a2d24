//go:build linux

package process

import (
	"errors"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/verbs"
)

// pollFor reports whether poll(2) finds fd readable within some milliseconds.
func pollFor(fd uintptr, timeout int) (bool, error) {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, timeout)
		if !errors.Is(err, unix.EINTR) {
			return n > 0, err
		}
	}
}

func TestDaemonsDeathIsOneFatalEvent(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(sig.String(), func(t *testing.T) {
			onBothDaemons(t, func(t *testing.T, d *daemon, _ bool) { testFatalEvent(t, d, sig) })
		})
	}
}

func testFatalEvent(t *testing.T, d *daemon, sig syscall.Signal) {
	e := openEnd(t, d.socket)
	e.do(e.pair(e), writeOf("x", e.mr.Remote().At(0)))
	srq, err := e.pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: 1})
	check(t, err)
	if readable, err := pollFor(e.channel.Fd(), 0); readable || err != nil {
		t.Fatalf("the channel is readable already (%v)", err)
	}

	errFatal := errors.New("EventDeviceFatal")
	nextEvent := func() error {
		event, err := e.dev.GetAsyncEvent(t.Context())
		if err == nil && event.Type == verbs.EventDeviceFatal {
			return errors.Join(errFatal, event.Why)
		}
		return err
	}
	waiters := []<-chan error{begin(nextEvent), begin(nextEvent), begin(nextEvent)}
	polled := begin(func() error { return errorOf(pollFor(e.channel.Fd(), -1)) })
	awaitParked(t, "verbs.(*Device).GetAsyncEvent")
	d.signal(sig)

	check(t, await(t, "poll(2)", polled))
	wantError(t, errorOf(e.channel.PollCQEvent()), syscall.ENODEV, "gone")
	var fatal int
	for _, result := range append(waiters, begin(nextEvent)) {
		err := await(t, "GetAsyncEvent", result)
		if wantError(t, err, syscall.ENODEV, d.socket, "gone"); errors.Is(err, errFatal) {
			fatal++
		}
	}
	if fatal != 1 {
		t.Errorf("there were %d fatal events; want 1", fatal)
	}
	wantError(t, errorOf(srq.PostRecv(verbs.RecvWR{})), syscall.ENODEV, "gone")

	// The old device is still open, and stays dead.
	d.AwaitExit()
	startDaemonAt(t, d.socket).wantServing()
	wantError(t, errorOf(e.dev.AllocPD()), syscall.ENODEV, "gone")
}
