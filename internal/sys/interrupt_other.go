//go:build !linux

package sys

// Each of these is described beside its Linux form.

type Interruption struct{}

func Interrupt(int) *Interruption         { return nil }
func (*Interruption) Step() (bool, error) { return false, ErrNotLinux }
