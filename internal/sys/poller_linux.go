package sys

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Poller waits for any of many descriptors to become readable.
type Poller struct {
	fd     FD
	events [64]unix.EpollEvent
	ready  [64]FD
}

// NewPoller returns a Poller that watches nothing yet.
func NewPoller() (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &Poller{fd: FD(fd)}, nil
}

// Watch reports fd for as long as it is readable.
func (p *Poller) Watch(fd FD) error { return p.add(fd, unix.EPOLLIN) }

// WatchBell reports a bell once for each burst of signals.
func (p *Poller) WatchBell(fd FD) error { return p.add(fd, unix.EPOLLIN|unix.EPOLLET) }

func (p *Poller) add(fd FD, events uint32) error {
	event := unix.EpollEvent{Events: events, Fd: int32(fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(int(p.fd), unix.EPOLL_CTL_ADD, int(fd), &event))
}

// Forget stops watching fd. Closing it is not enough while another process has a copy.
func (p *Poller) Forget(fd FD) { _ = unix.EpollCtl(int(p.fd), unix.EPOLL_CTL_DEL, int(fd), nil) }

// Wait returns the descriptors that are ready, after waiting up to timeout for
// one, or for ever if that is negative. It may return early with none.
func (p *Poller) Wait(timeout time.Duration) []FD {
	milliseconds := 0
	switch {
	case timeout < 0:
		milliseconds = -1
	case timeout > 0:
		// epoll_wait counts in milliseconds, and retry timers start at 10 µs.
		self := [1]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}
		limit := unix.NsecToTimespec(int64(timeout))
		if n, _ := unix.Ppoll(self[:], &limit, nil); n <= 0 {
			return nil
		}
	}
	n, _ := unix.EpollWait(int(p.fd), p.events[:], milliseconds)
	ready := p.ready[:max(n, 0)]
	for i := range ready {
		ready[i] = FD(p.events[i].Fd)
	}
	return ready
}

// Close releases the Poller.
func (p *Poller) Close() { p.fd.Close() }
