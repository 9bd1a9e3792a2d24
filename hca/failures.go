package hca

import (
	"log/slog"

	"golang.org/x/time/rate"
)

// A client that fails in a loop must not fill the disk.
const (
	failuresPerSecond = 10
	failureBurst      = 50
)

// failureLog writes explanations to the log, at a limited rate.
type failureLog struct {
	log     *slog.Logger
	limiter *rate.Limiter
	skipped int
}

func newFailureLog(log *slog.Logger) *failureLog {
	return &failureLog{log: log, limiter: rate.NewLimiter(failuresPerSecond, failureBurst)}
}

func (f *failureLog) report(what string, pid int, why error, attrs ...any) {
	if !f.limiter.Allow() {
		f.skipped++
		return
	}
	attrs = append(attrs, "pid", pid, "why", why.Error())
	if f.skipped > 0 {
		attrs, f.skipped = append(attrs, "skipped", f.skipped), 0
	}
	f.log.Warn(what, attrs...)
}
