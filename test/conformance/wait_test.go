//go:build linux

package conformance

import (
	"context"
	"testing"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// endingContext has something happen just before a sleeper sees it end.
type endingContext struct {
	context.Context
	before func()
}

func (c endingContext) Done() <-chan struct{} {
	c.before()
	return c.Context.Done()
}

func TestACompletionComesBeforeALaterCancellation(t *testing.T) {
	a, b := verbstest.New(t, nil).Pair(nil)
	for range 30 {
		ctx, cancel := context.WithCancel(t.Context())
		if _, err := b.QP.PostRecv(verbs.RecvWR{}); err != nil {
			t.Fatal(err)
		}
		n, err := b.CQ.Wait(endingContext{ctx, func() {
			if _, err := a.QP.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Flags: verbs.SendSignaled}); err != nil {
				t.Fatal(err)
			}
			a.Wait()
			cancel()
		}}, make([]verbs.WC, 1))
		if cancel(); n != 1 || err != nil {
			t.Fatalf("got %d completions and %v, want the one that came first", n, err)
		}
	}
}
