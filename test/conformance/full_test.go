//go:build linux

package conformance

import (
	"errors"
	"testing"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestAFullQueueDoesNotLeaveTheDirectLane(t *testing.T) {
	const total = 5000
	fabric := verbstest.New(t, nil)
	a, _ := fabric.Pair(&verbstest.PairConfig{Cap: verbs.QPCap{MaxSendWR: 64}})
	polled := make(chan error, 1)
	go func() {
		var err error
		for got, wc := 0, make([]verbs.WC, 1); got < total && err == nil; got++ {
			_, err = a.CQ.Wait(t.Context(), wc)
		}
		polled <- err
	}()
	for posted := 0; posted < total; {
		n, err := a.QP.PostSend(emptyWrite)
		if posted += n; err != nil && !errors.Is(err, verbs.ErrQueueFull) {
			t.Fatal(err)
		}
	}
	if err := <-polled; err != nil {
		t.Fatal(err)
	}
	if got := fabric.Counters(); got.DirectRequests != total || got.DaemonRequests != 0 {
		t.Errorf("%d requests ran directly and %d in the daemon", got.DirectRequests, got.DaemonRequests)
	}
}
