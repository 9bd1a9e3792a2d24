package sys

import (
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// agentChunk fits a socket's buffer.
	agentChunk = 64 << 10
	// agentPatience is how long the daemon waits for an agent, whose process may have been stopped.
	agentPatience = 5 * time.Second
)

func (r *AgentRequest) bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(r)), unsafe.Sizeof(*r))
}

// StartAgent returns the daemon's end of the socket of a new agent, which ends when that is closed.
func StartAgent() (FD, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return NoFD, os.NewSyscallError("socketpair", err)
	}
	go FD(ends[0]).serveAsAgent()
	return FD(ends[1]), nil
}

func (fd FD) serveAsAgent() {
	defer fd.Close()
	var request AgentRequest
	status := make([]byte, 1)
	for {
		if n, _ := retry(func() (int, error) { return unix.Read(int(fd), request.bytes()) }); n != len(request.bytes()) {
			return
		}
		status[0] = 0
		// The address is not a pointer of Go's, so it travels in the form for another process's.
		pieces := &struct {
			status unix.Iovec
			data   unix.RemoteIovec
		}{unix.Iovec{Base: &status[0], Len: 1}, unix.RemoteIovec{Base: uintptr(request.Addr), Len: int(request.Length)}}
		err := retryErr(func() error {
			var errno unix.Errno
			if request.Write != 0 {
				_, _, errno = unix.Syscall(unix.SYS_READV, uintptr(fd), uintptr(unsafe.Pointer(&pieces.data)), 1)
			} else {
				_, _, errno = unix.Syscall(unix.SYS_WRITEV, uintptr(fd), uintptr(unsafe.Pointer(pieces)), 2)
			}
			if errno != 0 {
				return errno
			}
			return nil
		})
		if err != nil {
			status[0] = byte(unix.EFAULT)
		}
		if err != nil || request.Write != 0 {
			_ = fd.Send(status, nil) // if the daemon has gone, so says the next read
		}
	}
}

// IsAgent reports whether fd is the kind of socket that an agent has.
func (fd FD) IsAgent() bool {
	kind, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TYPE)
	return err == nil && kind == unix.SOCK_SEQPACKET
}

var errAgentSilent = errors.New("its process is gone or stopped, and this system has no other way to its memory")

// CopyByAgent is CopyAt through an agent. Once one has failed to answer, it is not asked again.
func (fd FD) CopyByAgent(b []byte, addr uint64, write bool) error {
	for done := 0; done < len(b); done += agentChunk {
		if err := fd.askAgent(b[done:min(done+agentChunk, len(b))], addr+uint64(done), write); err != nil {
			return err
		}
	}
	return nil
}

func (fd FD) askAgent(b []byte, addr uint64, write bool) error {
	// Its own buffer keeps b off the heap, on the ways that are not this one.
	request, buffer := AgentRequest{Addr: addr, Length: uint32(len(b))}, make([]byte, 1+len(b))
	if write {
		request.Write = 1
	}
	err := fd.Send(request.bytes(), nil)
	if err == nil && write {
		err = fd.Send(buffer[:copy(buffer, b)], nil)
	}
	if err == nil {
		limit := unix.NsecToTimespec(int64(agentPatience))
		_, _ = retry(func() (int, error) {
			return unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, &limit, nil)
		})
		buffer, _, err = fd.Receive(buffer, false)
	}
	switch {
	case err != nil:
		fd.Shutdown()
		return errAgentSilent
	case buffer[0] != 0 || !write && copy(b, buffer[1:]) != len(b):
		return unix.EFAULT
	}
	return nil
}
