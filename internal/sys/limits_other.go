//go:build !linux

package sys

// Each of these is described beside its Linux form.

var ErrDescriptors = ErrNotLinux

func CheckFileSize(uint64) error { return nil }
func NameLimit(err error) error  { return err }
