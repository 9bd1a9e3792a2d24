package verbstest

import (
	"context"
	"strings"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

// Finding is a mistake that strict mode has found in a program.
type Finding struct {
	_ [0]func()
	// Kind is "buffer-changed", "small-cq", "region-in-use", "stale-registration" or "left-open".
	Kind string
	PID  int
	QPN  verbs.QPN // 0 if it concerns none
	// Text says what happened, and names the request if there is one.
	Text string
}

// TakeFindings returns the findings since the last call, or the first 64 of them.
// Any that nobody takes fail the test when it ends.
func (f *Fabric) TakeFindings() (taken []Finding) {
	f.t.Helper()
	found, err := ctl.TakeFindings(context.Background(), f.running.Socket())
	f.check(err)
	for _, e := range found.First {
		kind, text, _ := strings.Cut(e.Why, ": ")
		taken = append(taken, Finding{Kind: kind, PID: e.PID, QPN: verbs.QPN(e.QPN), Text: text})
	}
	return taken
}

// checkFindings spares a test that stopped early, which had no chance to tidy up.
func (f *Fabric) checkFindings() {
	if err := ctl.CheckFindings(context.Background(), f.running.Socket()); err != nil && !f.t.Failed() && !f.t.Skipped() {
		f.t.Errorf("verbstest: %v", err)
	}
}
