package rdmacm

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// ErrDisconnected is the Err of a connection that either end has disconnected, or closed, or left by dying.
var ErrDisconnected = errs.New(syscall.ENOTCONN, "rdmacm: disconnected")

var errClosed = errs.New(errors.Join(syscall.EBADF, os.ErrClosed, net.ErrClosed), "the identifier is closed")

// RejectReason is the standard's number for why a connection was rejected.
type RejectReason uint16

// The reasons that programs commonly meet.
const (
	RejectTimeout          RejectReason = 4  // the peer gave up
	RejectInvalidServiceID RejectReason = 8  // nothing listens on the port
	RejectStaleConnection  RejectReason = 10 // the peer knows the queue pair from an earlier connection
	RejectInvalidMTU       RejectReason = 26 // the peer's port has a smaller MTU
	RejectConsumer         RejectReason = 28 // the peer's program refused
)

// RejectError says that the peer has rejected a connection, or a look-up. It matches ECONNREFUSED.
type RejectError struct {
	_      [0]func()
	Reason RejectReason
	// PrivateData is what the peer gave to Reject, padded with zeros.
	PrivateData []byte

	words string
}

func (e *RejectError) Error() string {
	if e.words == "" {
		return fmt.Sprintf("rejected with reason %d", e.Reason)
	}
	return e.words
}

// Unwrap returns ECONNREFUSED.
func (e *RejectError) Unwrap() error { return syscall.ECONNREFUSED }

// eventError returns what an event that ends an identifier means.
func eventError(e *ctl.CMEvent, words string) error {
	const lookupNoService = 1
	rejection := &RejectError{Reason: RejectReason(e.Status), PrivateData: e.Param.PrivateData(), words: words}
	switch {
	case e.Type == ctl.CMDisconnected && e.Status != 0:
		return errs.New(errors.Join(ErrDisconnected, syscall.Errno(-e.Status)), "%s", words)
	case e.Type == ctl.CMDisconnected:
		return ErrDisconnected
	case e.Status < 0:
		return errs.New(syscall.Errno(-e.Status), "%s", words)
	case e.Type == ctl.CMRejected:
	case e.Status == lookupNoService:
		rejection.Reason = RejectInvalidServiceID
	default:
		rejection.Reason = RejectConsumer
	}
	return rejection
}

// isOrderly reports whether a connection has ended with its peer's knowledge.
func isOrderly(end error) bool {
	return errors.Is(end, ErrDisconnected) && !errors.Is(end, syscall.ETIMEDOUT) && !errors.Is(end, syscall.EHOSTUNREACH)
}

// failed says what was being done when err happened. It returns nil for nil.
func failed(err error, doing string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rdmacm: %s: %w", fmt.Sprintf(doing, args...), sys.NameLimit(err))
}
