// Package errs makes errors that serve both the program and the person.
package errs

import (
	"errors"
	"fmt"
	"syscall"
)

// New returns an error that prints the formatted words and matches kind with errors.Is.
func New(kind error, format string, args ...any) error {
	return &explained{kind, fmt.Sprintf(format, args...)}
}

// Invalid is New with EINVAL.
func Invalid(format string, args ...any) error { return New(syscall.EINVAL, format, args...) }

// Errno returns the errno that err matches, or EIO if there is none.
func Errno(err error) syscall.Errno {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return syscall.EIO
}

type explained struct {
	kind  error
	words string
}

func (e *explained) Error() string { return e.words }
func (e *explained) Unwrap() error { return e.kind }
