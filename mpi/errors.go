package mpi

import (
	"errors"
	"fmt"

	"github.com/softhca/softhca/internal/errs"
)

// What the errors of this package match, besides EINVAL.
var (
	// ErrTruncate means that a message was longer than its receive, which holds its start.
	ErrTruncate = errors.New("message truncated")
	// ErrType means that a message had another element type than its receive.
	ErrType = errors.New("element types differ")
	// ErrNotReady means that a ready send arrived before its receive was posted. Its data is lost.
	ErrNotReady = errors.New("ready send with no receive")
	// ErrBuffer means that a buffered send did not fit what is attached.
	ErrBuffer = errors.New("no buffer space")
	// ErrDisagree means that ranks called different collectives, or gave one different roots, operations or counts,
	// or that only some of them were in place.
	ErrDisagree = errors.New("ranks disagree on a collective")
	// ErrPending means that Finalize found a message that was never received, or a request that can never complete.
	ErrPending = errors.New("communication pending at Finalize")
	// ErrDeadlock means that all ranks are blocked for good. In a [Run] or a world of one, it says who waits for whom.
	ErrDeadlock = errors.New("deadlock")
	// ErrAborted means that the job has ended: a rank failed, died or called Abort, or the context is done.
	ErrAborted = errors.New("job aborted")
)

var (
	errFinalized  = invalid("the call comes after Finalize")
	errNilComm    = invalid("the communicator is nil, as Split, Create and CartCreate return it to a rank that they leave out; test for that first")
	errNilMessage = invalid("the message is nil, as Improbe returns it when there is none; test for that first")
)

func (e *engine) errorf(kind error, format string, args ...any) error {
	return errs.New(kind, "mpi: rank %d: %s", e.rank, fmt.Sprintf(format, args...))
}

func invalid(format string, args ...any) error { return errs.Invalid("mpi: "+format, args...) }

func aborted(cause error) error { return fmt.Errorf("mpi: %w: %w", ErrAborted, cause) }
