//go:build !linux

package sys

// Each of these is described beside its Linux form.

func Blank([]byte)  {}
func Unlock([]byte) {}
