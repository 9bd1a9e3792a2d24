package verbstest

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/softhca/softhca/internal/ctl"
)

// maxClosed keeps a test that makes thousands of queue pairs from logging them all.
const maxClosed = 32

// closedQPs is a log handler that keeps the host's last report of each queue pair.
// A test's deferred calls close those before the fabric learns that it has failed.
type closedQPs struct {
	mu     sync.Mutex
	latest []ctl.QPReport
}

func (*closedQPs) Enabled(_ context.Context, level slog.Level) bool { return level == slog.LevelDebug }
func (c *closedQPs) WithAttrs([]slog.Attr) slog.Handler             { return c }
func (c *closedQPs) WithGroup(string) slog.Handler                  { return c }

func (c *closedQPs) Handle(_ context.Context, record slog.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for attr := range record.Attrs {
		if report, ok := attr.Value.Any().(ctl.QPReport); ok {
			c.latest = append(c.latest, report)
		}
	}
	if len(c.latest) > maxClosed {
		// The oldest that has nothing to tell goes first.
		i := max(slices.IndexFunc(c.latest, func(q ctl.QPReport) bool { return q.Waiting+q.LastDrop+q.Failure == "" }), 0)
		c.latest = slices.Delete(c.latest, i, i+1)
	}
	return nil
}

func (c *closedQPs) reports() []ctl.QPReport {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.latest)
}

// beside returns a logger that feeds both c and the test's own, which may be nil.
func (c *closedQPs) beside(log *slog.Logger) *slog.Logger {
	if log == nil {
		return slog.New(c)
	}
	return slog.New(slog.NewMultiHandler(c, log.Handler()))
}
