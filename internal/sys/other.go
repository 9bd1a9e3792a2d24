//go:build !linux

package sys

import (
	"net/netip"
	"os"
	"time"
)

// Each of these is described beside its Linux form.

type Poller struct{}
type Mailbag struct{}

func Supported() error                                { return ErrNotLinux }
func NewBell() (FD, error)                            { return NoFD, ErrNotLinux }
func NewPipe() (r, w FD, err error)                   { return NoFD, NoFD, ErrNotLinux }
func NewMemoryFile(string, uint64) (FD, error)        { return NoFD, ErrNotLinux }
func NewPoller() (*Poller, error)                     { return nil, ErrNotLinux }
func OpenOwnMemory() (FD, error)                      { return NoFD, ErrNotLinux }
func Listen(string, os.FileMode) (FD, error)          { return NoFD, ErrNotLinux }
func Dial(string) (FD, error)                         { return NoFD, ErrNotLinux }
func TryLock(*os.File) (bool, error)                  { return false, ErrNotLinux }
func MapAtRandom() (uint64, error)                    { return 0, ErrNotLinux }
func Populate([]byte, bool) error                     { return ErrNotLinux }
func Owner(os.FileInfo) int                           { return -1 }
func OwnNamespaces() Namespaces                       { return Namespaces{} }
func TotalMemory() uint64                             { return 0 }
func Lock([]byte) bool                                { return false }
func Unmap([]byte)                                    {}
func ChangeCore()                                     {}
func Monotonic() int64                                { return 0 }
func (FD) Unread() int                                { return 0 }
func (FD) EnlargePipe(int) error                      { return ErrNotLinux }
func Yield()                                          {}
func (FD) Close()                                     {}
func (FD) Signal(uint64)                              {}
func (FD) Grow(uint64) error                          { return ErrNotLinux }
func (FD) Size() (uint64, error)                      { return 0, ErrNotLinux }
func (FD) Discard(_, _ uint64) error                  { return ErrNotLinux }
func (FD) Map(_, _ uint64) ([]byte, error)            { return nil, ErrNotLinux }
func (FD) IsProcessMemory() bool                      { return false }
func (FD) CopyAt([]byte, uint64, bool) error          { return ErrNotLinux }
func (FD) Accept() (FD, error)                        { return NoFD, ErrNotLinux }
func (FD) Peer() (Credentials, error)                 { return Credentials{}, ErrNotLinux }
func (FD) Send([]byte, []FD) error                    { return ErrNotLinux }
func (FD) Receive([]byte, bool) ([]byte, []FD, error) { return nil, nil, ErrNotLinux }
func (FD) Peek([]byte) []byte                         { return nil }
func (FD) Read([]byte) int                            { return 0 }
func (FD) Readable(bool) bool                         { return false }
func (FD) HungUp() bool                               { return false }
func (FD) AwaitWritable()                             {}
func (FD) Shutdown()                                  {}
func (FD) WatchHangUp() (func(), error)               { return nil, ErrNotLinux }
func (*Poller) Watch(FD) error                        { return ErrNotLinux }
func (*Poller) WatchBell(FD) error                    { return ErrNotLinux }
func (*Poller) Forget(FD)                             {}
func (*Poller) Wait(time.Duration) []FD               { return nil }
func (*Poller) Close()                                {}

func OpenSender(netip.AddrPort, int) (FD, error)         { return NoFD, ErrNotLinux }
func OpenReceiver(netip.AddrPort, int, bool) (FD, error) { return NoFD, ErrNotLinux }
func (FD) Overflows() uint64                             { return 0 }
func (FD) NextBounce([]byte) (Bounce, bool)              { return Bounce{}, false }
func (*Mailbag) Send(FD, int, []Datagram) (int, error)   { return 0, ErrNotLinux }
func (*Mailbag) Receive(FD, []Datagram) int              { return 0 }

func NewSignalSocket() (r, w FD, err error)            { return NoFD, NoFD, ErrNotLinux }
func MaxOpenFiles() int                                { return 0 }
func CheckRoute(netip.Addr, int, netip.AddrPort) error { return ErrNotLinux }

func (FD) Inherit(string) *os.File { return nil }

var InfoSignal = os.Interrupt

type Vectors struct{}

func (*Vectors) Copy(int, []byte, []RemotePiece, bool) error { return ErrNotLinux }

func CopyProcess(int, *[Pieces][]byte, *[Pieces]RemotePiece, bool) error { return ErrNotLinux }
