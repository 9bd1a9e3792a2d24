package sys

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxPassed is the most descriptors that one message carries.
const maxPassed = 4

// withSocket makes a non-blocking sequenced-packet socket and lets use bind or
// connect it to path, which may be longer than a socket address can hold.
func withSocket(path string, use func(fd int, addr unix.Sockaddr) error) (FD, error) {
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return NoFD, err
		}
		defer dir.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
		if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
			return NoFD, unix.ENAMETOOLONG
		}
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return NoFD, os.NewSyscallError("socket", err)
	}
	if err := use(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		FD(fd).Close()
		return NoFD, err
	}
	return FD(fd), nil
}

// Listen returns a socket that listens at path, whose file has the given mode.
func Listen(path string, mode os.FileMode) (FD, error) {
	return withSocket(path, func(fd int, addr unix.Sockaddr) error {
		if err := unix.Bind(fd, addr); err != nil {
			return err
		}
		if err := os.Chmod(path, mode); err != nil {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
}

// Dial connects to the socket at path. It fails with EAGAIN if the backlog is full.
func Dial(path string) (FD, error) { return withSocket(path, unix.Connect) }

// Accept takes a waiting connection, or fails with EAGAIN.
func (fd FD) Accept() (FD, error) {
	conn, _, err := unix.Accept4(int(fd), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	return FD(conn), err
}

// Peer returns who is at the other end of a connection.
func (fd FD) Peer() (Credentials, error) {
	cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return Credentials{}, os.NewSyscallError("getsockopt", err)
	}
	return Credentials{PID: int(cred.Pid), UID: int(cred.Uid)}, nil
}

// Send sends one message with copies of the descriptors, or fails with EAGAIN.
func (fd FD) Send(message []byte, pass []FD) error {
	var rights []byte
	if len(pass) > 0 {
		raw := make([]int, len(pass))
		for i, p := range pass {
			raw[i] = int(p)
		}
		rights = unix.UnixRights(raw...)
	}
	return unix.Sendmsg(int(fd), message, rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// Peek copies the start of the next message, and leaves it waiting.
func (fd FD) Peek(buf []byte) []byte {
	n, _, _, _, _ := unix.Recvmsg(int(fd), buf, nil, unix.MSG_DONTWAIT|unix.MSG_PEEK)
	return buf[:max(n, 0)]
}

// Receive takes one message, cut to the size of buf. With acceptFDs it also takes
// the descriptors that there is room for; otherwise the kernel drops them.
// It fails with EAGAIN if there is none, and io.EOF at the end.
func (fd FD) Receive(buf []byte, acceptFDs bool) (message []byte, passed []FD, err error) {
	var rights []byte
	if acceptFDs {
		rights = make([]byte, unix.CmsgSpace(4*maxPassed))
	}
	n, rightsLen, _, _, err := unix.Recvmsg(int(fd), buf, rights, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, nil, err
	}
	controls, _ := unix.ParseSocketControlMessage(rights[:rightsLen])
	for i := range controls {
		raw, _ := unix.ParseUnixRights(&controls[i])
		for _, r := range raw {
			passed = append(passed, FD(r))
		}
	}
	if n == 0 {
		CloseAll(passed...)
		return nil, nil, io.EOF
	}
	return buf[:n], passed, nil
}

// Readable reports whether Receive has something to say. With wait it blocks the thread until then.
func (fd FD) Readable(wait bool) bool { return fd.await(unix.POLLIN, wait) }

// HungUp reports whether the other end has closed, whatever is still unread.
func (fd FD) HungUp() bool { return fd.await(unix.POLLRDHUP, false) }

// AwaitWritable blocks the thread until Send has room, or would fail.
func (fd FD) AwaitWritable() { fd.await(unix.POLLOUT, true) }

func (fd FD) await(events int16, wait bool) bool {
	limit := &unix.Timespec{}
	if wait {
		limit = nil
	}
	n, _ := unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: events}}, limit, nil)
	return n > 0
}

// Shutdown ends a connection for both sides, and wakes whoever waits on it.
func (fd FD) Shutdown() { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) }

// WatchHangUp returns a function that waits for the end of a connection. It holds no
// thread meanwhile, and messages do not wake it. It must be called once.
func (fd FD) WatchHangUp() (await func(), err error) {
	p, err := NewPoller()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(p.add(fd, unix.EPOLLRDHUP), unix.SetNonblock(int(p.fd), true)); err != nil {
		p.Close()
		return nil, err
	}
	file := os.NewFile(uintptr(p.fd), "hang-up")
	conn, err := file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() {
		defer file.Close()
		_ = conn.Read(func(uintptr) bool { return len(p.Wait(0)) > 0 }) // nobody else can close the file
	}, nil
}

// Unread returns a measure of what has been sent on a connection and not yet received; 0 means nothing.
func (fd FD) Unread() int {
	n, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
	return n
}
