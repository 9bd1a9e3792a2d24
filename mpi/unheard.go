package mpi

import (
	"fmt"
	"slices"
	"strings"
)

// mostUnheard is plenty, since only the first is reported.
const mostUnheard = 64

// unheard holds requests that have failed. Only a wait or a test gives the error of one,
// so a program that makes neither would pass, where other libraries abort it.
type unheard []Request

func (r Request) holdsError() bool { return r.isActive() && r.op.finished && r.op.err != nil }

func (u *unheard) add(r Request) {
	if *u = slices.DeleteFunc(*u, func(r Request) bool { return !r.holdsError() }); len(*u) < mostUnheard {
		*u = append(*u, r)
	}
}

// unheardError returns the oldest error that nobody has taken, unless the whole rank has failed.
func (e *engine) unheardError() error {
	i := slices.IndexFunc(e.unheard, Request.holdsError)
	if i < 0 || e.err != nil {
		return nil
	}
	cause := e.unheard[i].op.err
	words := strings.TrimPrefix(strings.TrimPrefix(cause.Error(), "mpi: "), fmt.Sprintf("rank %d: ", e.rank))
	return e.errorf(cause, "a request has failed, and was never waited for: %s", words)
}
