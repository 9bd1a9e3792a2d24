package hca

import (
	"cmp"
	"slices"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/strict"
)

// Sends wait for their program to find a completion queue empty, but one that spins on memory never does.
// So a hold also runs out: after shortHold, plus a share of the time since one last did, up to longHold.
// Such a program loses little, and one that polls can be descheduled for long without its bugs going unseen.
const (
	shortHold = 500 * time.Microsecond
	longHold  = 50 * time.Millisecond
	holdShare = 16
)

const (
	// workPerCall bounds, in bytes, what one call poisons or sums. Each piece counts as pieceCost more.
	workPerCall = 1 << 20
	pieceCost   = 2 << 10
	// What each user's programs may have followed at once. Further requests run unchecked.
	maxFollowed   = 1 << 18
	maxUserPoison = 256 << 20
)

// strictUser is what strict mode keeps for a user.
type strictUser struct {
	ledgers  map[int]*processLedger // by pid
	budget   strict.Budget
	followed int

	findings uint64 // ever
	untaken  ctl.Findings
}

// processLedger is shared by a process's openings of devices, which may register the same memory.
type processLedger struct {
	*strict.Ledger
	clients int
}

// strictClient is what strict mode keeps for a client.
type strictClient struct {
	*client
	ledger *processLedger
	using  map[ib.LKey]map[*request]struct{}
	loads  map[*completionQueue]*cqLoad
	work   int // done in this call

	holding []*strictQP // have sends that wait
	hold    timer
	ranOut  time.Duration
}

func (cl *client) beStrict() {
	a, u := cl.adapter, &cl.user.strict
	if a.junk == nil {
		a.junk = strict.NewJunk(a.config.Seed)
	}
	if u.ledgers == nil {
		if u.ledgers = map[int]*processLedger{}; !slices.Contains(a.config.Waive, ctl.Poison) {
			u.budget.Left = maxUserPoison
		}
	}
	if u.ledgers[cl.pid] == nil {
		u.ledgers[cl.pid] = &processLedger{Ledger: strict.NewLedger(a.junk, &u.budget)}
	}
	s := &strictClient{
		client: cl, ledger: u.ledgers[cl.pid], using: map[ib.LKey]map[*request]struct{}{}, loads: map[*completionQueue]*cqLoad{},
		ranOut: a.now - holdShare*longHold,
	}
	s.ledger.clients++
	s.hold.fire = func() {
		s.ranOut = a.now
		s.release()
	}
	cl.strict = s
}

// leave gives the program all of its bytes back.
func (s *strictClient) leave() {
	if s.ledger == nil {
		return
	}
	s.adapter.timers.set(&s.hold, 0)
	for _, q := range s.qps {
		q.strict.clear()
	}
	for _, srq := range s.srqs {
		s.endAll(&srq.posted)
	}
	if s.ledger.clients--; s.ledger.clients == 0 {
		delete(s.user.strict.ledgers, s.pid)
	}
	s.ledger = nil
}

var errNotStrict = errs.Invalid("the daemon is not in strict mode")

// notePosts runs before a post returns, so nothing depends on when the daemon wakes.
func (cl *client) notePosts(c *call, posted ctl.Posted) error {
	s := cl.strict
	if s == nil {
		return errNotStrict
	}
	if s.work = 0; posted.SRQ != 0 {
		srq, err := cl.srq(posted.SRQ)
		if err != nil {
			return err
		}
		s.noteShared(srq)
	} else {
		q, err := cl.qp(ib.QPN(posted.QP))
		if err != nil {
			return err
		}
		q.strict.noteSends()
		q.strict.noteReceives()
	}
	return c.reply(ctl.Noted{More: s.tired()})
}

func (s *strictClient) tired() bool { return s.work >= workPerCall }

// holdSends keeps q's new sends back.
func (s *strictClient) holdSends(q *strictQP) {
	if a := s.adapter; len(s.holding) == 0 {
		a.timers.set(&s.hold, a.now+cmp.Or(a.config.Hold, min(shortHold+(a.now-s.ranOut)/holdShare, longHold)))
	}
	if !q.held {
		q.held, s.holding = true, append(s.holding, q)
	}
}

func (cl *client) releaseSends(c *call, _ nothing) error {
	if cl.strict == nil {
		return errNotStrict
	}
	cl.strict.release()
	return c.reply()
}

// release lets all queue pairs start together, so that their packets interleave, and not in the order of their posts.
func (s *strictClient) release() {
	a := s.adapter
	a.timers.set(&s.hold, 0)
	strict.Derange(a.junk, s.holding)
	for _, q := range s.holding {
		if q.held, q.released = false, q.sends.seen; !q.unplugged {
			a.takeTurn(q.queuePair)
		}
	}
	s.holding = emptied(s.holding)
	a.arrived = true // so that the loop stays awake for what follows
	a.settle()
}
