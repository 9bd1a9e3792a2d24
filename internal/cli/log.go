package cli

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
)

// mostHeld bounds the findings that a Log holds back. The verdict counts the rest too.
const mostHeld = 256

// Log is the log of a daemon that runs for one command or job.
//
// A program that fails or is killed rarely closes its objects first, and a left-open finding for each of
// its processes would bury its own error. So a Log holds those findings back until the outcome is known.
type Log struct {
	*slog.Logger
	out slog.Handler

	mu    sync.Mutex
	held  []slog.Record
	count int
}

// NewLog returns a log that writes text to w.
func NewLog(w io.Writer, level slog.Leveler) *Log {
	l := &Log{out: slog.NewTextHandler(w, &slog.HandlerOptions{Level: level})}
	l.Logger = slog.New(holder{l.out, l})
	return l
}

type holder struct {
	slog.Handler
	log *Log
}

func (h holder) Handle(ctx context.Context, r slog.Record) error {
	leftOpen := false
	r.Attrs(func(a slog.Attr) bool {
		leftOpen = a.Key == "why" && strings.HasPrefix(a.Value.String(), ctl.LeftOpen+":")
		return !leftOpen
	})
	if !leftOpen {
		return h.Handler.Handle(ctx, r)
	}
	h.log.mu.Lock()
	defer h.log.mu.Unlock()
	h.log.count++
	if len(h.log.held) < mostHeld {
		h.log.held = append(h.log.held, r.Clone())
	}
	return nil
}

func (l *Log) take() (held []slog.Record, count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held, count = l.held, l.count
	l.held, l.count = nil, 0
	return held, count
}

// Summarize logs the first finding that was held back, and how many more there are.
func (l *Log) Summarize() {
	held, count := l.take()
	if count == 0 {
		return
	}
	if count > 1 {
		held[0].Add("more", count-1)
	}
	_ = l.out.Handle(context.Background(), held[0]) // there is nowhere to say that the log fails
}

// Verdict ends a run in strict mode. If the run has succeeded, Verdict logs what was held back, and returns
// an error if there were any findings. If it has failed, that is the verdict, and what was held back takes one line.
func (l *Log) Verdict(host *hca.Daemon, succeeded bool) error {
	err := findings(host) // which has the daemon notice the processes that have just ended
	if !succeeded {
		l.Summarize()
		return nil
	}
	held, _ := l.take()
	for _, r := range held {
		_ = l.out.Handle(context.Background(), r)
	}
	return err
}
