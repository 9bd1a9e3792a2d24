package hca

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/memreg"
)

// What each user may have, over all of their clients. These bound the daemon's descriptors.
const (
	maxSessions = 1024
	// sessionsPerHost are added for each further host of a fabric.
	sessionsPerHost = 4
)

const (
	// journalSize is how many of a user's latest explanations are kept.
	journalSize = 256
	// repeatWindow is how far back an explanation counts as a repeat.
	repeatWindow = 8
	maxWords     = 1024
	// A client that fails in a loop must not fill the disk.
	logsPerSecond = 10
	logBurst      = 50
)

// user is what the clients of one uid share.
type user struct {
	uid                          int
	sessions, channels, captures int
	mappings                     memreg.Budget
	guard                        *memreg.Guard  // made when first needed
	registered                   map[int]uint64 // bytes, by pid
	retired                      ctl.Counters   // of queue pairs that are gone
	strict                       strictUser

	log     *slog.Logger
	quotas  map[string]*logQuota // by kind, so that a flood of drops hides no failure
	journal []ctl.ErrorReport
}

type logQuota struct {
	*rate.Limiter
	skipped int
}

// retire takes in a queue pair that is going. Its last report goes to the debug log,
// where verbstest finds it.
func (u *user) retire(q *queuePair) {
	u.retired.Add(q.counters())
	if u.log.Enabled(context.Background(), slog.LevelDebug) {
		u.log.Debug("queue pair closed", "report", q.report())
	}
}

func (a *adapter) user(uid int) *user {
	u := a.users[uid]
	if u == nil {
		u = &user{uid: uid, registered: map[int]uint64{}, log: a.config.Logger, quotas: map[string]*logQuota{}}
		if a.config.System {
			u.log = u.log.With("uid", uid)
		}
		a.users[uid] = u
	}
	return u
}

// isAdmin reports whether the user could read the daemon's memory anyway.
func (u *user) isAdmin() bool { return u.uid == 0 || u.uid == os.Geteuid() }

var headlines = map[string]struct {
	level slog.Level
	text  string
}{
	ctl.FailedCall: {slog.LevelInfo, "call failed"},
	ctl.FailedQP:   {slog.LevelWarn, "queue pair failed"},
	ctl.Dropped:    {slog.LevelInfo, "packet dropped"},
	ctl.FailedCM:   {slog.LevelInfo, "connection failed"},
	ctl.Finding:    {slog.LevelWarn, "strict mode has a finding"},
	ctl.Stale:      {slog.LevelWarn, "memory was used after it was freed"},
	ctl.BadClient:  {slog.LevelWarn, "trouble with a client"},
}

// explain records why something failed, for hcactl and, at a limited rate, in the log.
func (u *user) explain(e ctl.ErrorReport) { u.explainAt(headlines[e.Kind].level, e) }

func (u *user) explainAt(level slog.Level, e ctl.ErrorReport) {
	e.Time, e.Count = time.Now(), 1
	if len(e.Why) > maxWords {
		e.Why = strings.ToValidUTF8(e.Why[:maxWords], "") + "..." // a copy, which lets the rest go
	}
	for i := len(u.journal) - 1; i >= max(len(u.journal)-repeatWindow, 0); i-- {
		if old := u.journal[i]; old.PID == e.PID && old.QPN == e.QPN && old.Why == e.Why {
			e.Count += old.Count
			u.journal = slices.Delete(u.journal, i, i+1)
			break
		}
	}
	u.journal = keepLatest(u.journal, e, journalSize)

	if !u.log.Enabled(context.Background(), level) {
		return
	}
	quota := u.quotas[e.Kind]
	if quota == nil {
		quota = &logQuota{Limiter: rate.NewLimiter(logsPerSecond, logBurst)}
		u.quotas[e.Kind] = quota
	}
	if !quota.Allow() {
		quota.skipped++
		return
	}
	attrs := []any{"pid", e.PID}
	if e.QPN != 0 {
		attrs = append(attrs, "qp", ib.QPN(e.QPN))
	}
	attrs = append(attrs, "why", e.Why)
	if quota.skipped > 0 {
		attrs, quota.skipped = append(attrs, "skipped", quota.skipped), 0
	}
	u.log.Log(context.Background(), level, headlines[e.Kind].text, attrs...)
}

func (q *queuePair) explain(kind string, why error) {
	e := ctl.ErrorReport{Kind: kind, PID: q.client.pid, QPN: uint32(q.num), Why: why.Error()}
	// A reliable queue pair sends again, and explains itself if that fails too.
	if kind == ctl.Dropped && q.client.terse && q.kind != ib.RC && !q.warnedOfDrop {
		q.warnedOfDrop = true
		q.client.user.explainAt(slog.LevelWarn, e)
		return
	}
	q.client.user.explain(e)
}

func (s *session) explain(kind string, why string) {
	s.user.explain(ctl.ErrorReport{Kind: kind, PID: s.peer.PID, Why: why})
}
