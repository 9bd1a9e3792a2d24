// Package sys holds every call that is particular to Linux or to a processor.
// On other systems it compiles, and its calls fail with ErrNotLinux.
//
// Every descriptor that it makes is closed on exec, and EINTR never surfaces.
package sys

import (
	"net/netip"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
)

// ErrNotLinux is the error of every call on another system.
var ErrNotLinux = errs.New(syscall.ENOSYS, "softhca runs on Linux only: use a Linux container or virtual machine")

// FD is a file descriptor.
type FD int

// NoFD stands for a descriptor that is absent. Closing it does nothing.
const NoFD FD = -1

// CloseAll closes each descriptor.
func CloseAll(fds ...FD) {
	for _, fd := range fds {
		fd.Close()
	}
}

// Credentials identify the process at the other end of a Unix socket.
type Credentials struct {
	PID int // 0 if it is outside the caller's PID namespace
	UID int
}

// Namespaces identify the PID and user namespaces of a process. Unknown ones are 0.
type Namespaces struct{ PID, User uint64 }

// RemotePiece is a range of addresses in another process.
type RemotePiece struct {
	Addr   uint64
	Length uint64
}

// Pieces is the number of ranges that one call on another process's memory takes.
const Pieces = 3

// MostPieces is the same for a call through Vectors.
const MostPieces = 64

// Datagram is a UDP datagram or, if Segment is not 0, several of that size in a row. The last may be shorter.
type Datagram struct {
	Data     []byte
	Peer     netip.AddrPort
	Segment  int
	TOS, TTL uint8 // a TTL of 0 sends the socket's own
}

// MailbagSize is the most datagrams that one call of a Mailbag moves.
const MailbagSize = 64

// Bounce is an ICMP error about a datagram that was sent.
type Bounce struct {
	Peer     netip.Addr
	Errno    syscall.Errno
	Filtered bool   // a firewall says that it refused it
	Expired  bool   // a router says that its TTL ran out
	Data     []byte // its first bytes
}
