//go:build !linux

package sys

func (FD) PipeLength() int             { return 0 }
func (FD) ShrinkPipe(int)              {}
func (FD) OpenPipeEnd(int) (FD, error) { return NoFD, ErrNotLinux }
