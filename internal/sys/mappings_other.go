//go:build !linux

package sys

// Each of these is described beside its Linux form.

type PinRing struct{}

func NewUserfaultfd() (FD, error)                        { return NoFD, ErrNotLinux }
func MapAgain([]byte) []byte                             { return nil }
func (FD) IsUserfaultfd() bool                           { return false }
func (FD) WatchRange(_, _ uint64) error                  { return ErrNotLinux }
func (FD) UnwatchRange(_, _ uint64) error                { return ErrNotLinux }
func (FD) MappingsAreChanging() bool                     { return false }
func (FD) NextMappingChange() (MappingChange, error)     { return MappingChange{}, ErrNotLinux }
func (FD) PinPages(uint32, []byte) error                 { return ErrNotLinux }
func NewPinTable() (FD, error)                           { return NoFD, ErrNotLinux }
func OpenPinRing(int, FD) (*PinRing, error)              { return nil, ErrNotLinux }
func (*PinRing) Close()                                  {}
func (*PinRing) Copy(uint32, uint64, []byte, bool) error { return ErrNotLinux }
func StartAgent() (FD, error)                            { return NoFD, ErrNotLinux }
func (FD) IsAgent() bool                                 { return false }
func (FD) CopyByAgent([]byte, uint64, bool) error        { return ErrNotLinux }
func AwaitLock(string) (func(), error)                   { return nil, ErrNotLinux }

var ErrExecuteOnly = ErrNotLinux

func IsDescendant(int) bool { return false }
