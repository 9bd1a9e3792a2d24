package verbs

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// ErrQueueFull is matched by the error of a post to a full work queue. Other posts
// fail with ENOMEM too, as on hardware, but only this one is cured by polling.
var ErrQueueFull = errs.New(syscall.ENOMEM, "verbs: the work queue is full")

// A full queue is routine, so its errors cost nothing.
var (
	errSendQueueFull = errs.New(ErrQueueFull, "verbs: post send: the send queue is full; "+
		"a request keeps its slot until its own completion, or a later signaled request's, has been polled")
	errRecvQueueFull = errs.New(ErrQueueFull, "verbs: post receive: the receive queue is full; "+
		"a receive keeps its slot until its completion has been polled")
)

func closedError(what string) error {
	return errs.New(errors.Join(syscall.EBADF, os.ErrClosed), "the %s is closed", what)
}

var (
	errDeviceClosed  = closedError("device")
	errPDClosed      = closedError("protection domain")
	errQPClosed      = closedError("queue pair")
	errMRClosed      = closedError("region")
	errSRQClosed     = closedError("shared receive queue")
	errCQClosed      = closedError("completion queue")
	errChannelClosed = closedError("completion channel")
)

// failed says what was being done when err happened. It returns nil for nil.
func failed(err error, doing string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("verbs: %s: %w", fmt.Sprintf(doing, args...), sys.NameLimit(err))
}

// A program that fails in a loop must not flood the daemon with the reasons.
const (
	reportsPerSecond = 100
	reportBurst      = 100
)

// failed also gives the explanation to the daemon, for its log and for hcactl.
func (d *Device) failed(err error, doing string, args ...any) error {
	if err = failed(err, doing, args...); err != nil && d.reports.Allow() {
		d.client.Tell(ctl.OpExplainCall, ctl.Text(strings.TrimPrefix(err.Error(), "verbs: ")))
	}
	return err
}
