package cm

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/wire"
)

func want[T comparable](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s is %v; want %v", what, got, wanted)
	}
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// wantError checks that err says some words, and matches kind unless that is nil.
func (w *world) wantError(err, kind error, words string) {
	w.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		w.Errorf("got %v; want %v, with %q", err, kind, words)
	}
}

var kindNames = strings.Fields("REQ MRA REJ REP RTU DREQ DREP SIDR_REQ SIDR_REP")

// wantSent checks the messages since the last call, and returns them.
func (w *world) wantSent(kinds string) (sent []wire.CM) {
	w.Helper()
	var names []string
	for _, m := range w.sent {
		names = append(names, kindNames[m.Kind-wire.REQ])
	}
	if got := strings.Join(names, " "); got != kinds {
		w.Fatalf("the link carried %q; want %q", got, kinds)
	}
	sent, w.sent = w.sent, nil
	return sent
}

// last returns the latest message of a kind.
func (w *world) last(kind wire.CMKind) wire.CM {
	w.Helper()
	for _, m := range slices.Backward(w.sent) {
		if m.Kind == kind {
			return m
		}
	}
	w.Fatalf("no %s was sent", kindNames[kind-wire.REQ])
	return wire.CM{}
}

var eventNames = map[ctl.CMEventType]string{
	ctl.CMConnectRequest: "request", ctl.CMConnectResponse: "response", ctl.CMConnectError: "error", ctl.CMUnreachable: "unreachable", ctl.CMRejected: "rejected",
	ctl.CMEstablished: "established", ctl.CMDisconnected: "disconnected", ctl.CMTimewaitExit: "exit",
}

func (u *user) history() string {
	var names []string
	for _, e := range u.events {
		names = append(names, eventNames[e.Type])
	}
	return strings.Join(names, " ")
}

// wantEvents checks all that u has heard, and returns the last.
func (u *user) wantEvents(history string) (last ctl.CMEvent) {
	u.host.w.Helper()
	if got := u.history(); got != history {
		u.host.w.Fatalf("the events are %q; want %q", got, history)
	}
	for _, last = range u.events {
	}
	return last
}

func text(p ctl.CMParam) string { return strings.TrimRight(string(p.PrivateData()), "\x00") }

// each runs a test in a world, which must then empty.
func each(t *testing.T, tests map[string]func(w *world)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			test(w)
			w.finish()
		})
	}
}
