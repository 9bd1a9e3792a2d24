package stall

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func receiving(from ...int) Status {
	return Status{Blocked: true, Calls: []Call{{Name: "Recv", Line: "main.go:7", Detail: "tag 0", WaitsFor: from}}}
}

func collective(name string, sequence uint32) Status {
	return Status{Blocked: true, Calls: []Call{{Name: "Bcast", Line: "main.go:9", Collective: name, Sequence: sequence}}}
}

// watch returns the reports of a virtual minute, in which rank 0 waits for rank 1. That
// one answers its nth question with second(n), and hints only if told to.
func watch(t *testing.T, hints bool, second func(n uint64) Status) (reports []Finding) {
	synctest.Test(t, func(*testing.T) {
		began := time.Now()
		var asked atomic.Uint64
		var conns []io.ReadWriter
		var ranks []*Informant
		for _, status := range []func() Status{
			func() Status { s := receiving(1); s.BlockedFor = time.Since(began); return s },
			func() Status { return second(asked.Add(1)) },
		} {
			near, far := net.Pipe()
			defer near.Close()
			conns, ranks = append(conns, near), append(ranks, Inform(far, status, func() {}))
		}
		found := make(chan Finding, 100)
		Watch(conns, func(f Finding) { found <- f }, nil)
		for range time.Minute / HintEvery {
			if ranks[0].Hint(); hints {
				ranks[1].Hint()
			}
			time.Sleep(HintEvery)
		}
		for len(found) > 0 {
			reports = append(reports, <-found)
		}
	})
	return reports
}

func TestOnlyADeadlockIsReported(t *testing.T) {
	stuck := receiving(0)
	for _, tt := range []struct {
		name    string
		hints   bool
		second  func(n uint64) Status
		reports int
	}{
		{"deadlock", true, func(uint64) Status { return stuck }, 1},
		{"a rank never hints", false, func(uint64) Status { return stuck }, 0},
		{"a rank computes", true, func(uint64) Status { return Status{} }, 0},
		{"a rank moves between questions", true, func(n uint64) Status { return Status{Blocked: true, Stamp: n} }, 0},
		{"a packet is on its way", true, func(uint64) Status { return Status{Blocked: true, Sent: 1} }, 0},
		{"deadlock after slow progress", true, func(n uint64) Status { return Status{Blocked: true, Stamp: min(n, 9)} }, 1},
		{"late answers do not count for later questions", true, func(n uint64) Status {
			if n == 1 {
				time.Sleep(patience + HintEvery/2)
			}
			return Status{Blocked: n <= 2}
		}, 0},
	} {
		t.Run(tt.name, func(t *testing.T) {
			if got := watch(t, tt.hints, tt.second); len(got) != tt.reports || len(got) > 0 && !got[0].Fatal {
				t.Errorf("the reports are %v, want %d", got, tt.reports)
			}
		})
	}
}

func TestAStallThatMayEndIsReportedOnceAndLate(t *testing.T) {
	for name, tt := range map[string]struct {
		second  func(n uint64) Status
		reports int
	}{
		"brief": {func(uint64) Status { return Status{BlockedFor: WarnAfter - 1} }, 0},
		"long":  {func(uint64) Status { return Status{BlockedFor: WarnAfter} }, 1},
		"twice": {func(n uint64) Status { return Status{BlockedFor: WarnAfter, Stamp: min(n/30, 1)} }, 2},
		// The request that rank 0 waits for may yet be cancelled.
		"in Finalize": {func(uint64) Status { return Status{BlockedFor: WarnAfter, Finalizing: true} }, 1},
	} {
		got := watch(t, true, func(n uint64) Status {
			s := tt.second(n)
			s.Blocked, s.MayResume = true, "it can"
			return s
		})
		if len(got) != tt.reports || slices.ContainsFunc(got, func(f Finding) bool { return f.Fatal || !strings.Contains(f.Report, "goes on, because it can") }) {
			t.Errorf("%s: the reports are %v, want %d that end nothing", name, got, tt.reports)
		}
	}
}

func TestReport(t *testing.T) {
	large := make([]Status, 100)
	for rank := range large {
		large[rank] = collective("Barrier", 1)
	}
	large[99] = receiving(0)
	for _, tt := range []struct {
		all        []Status
		has, lacks string
	}{
		{[]Status{receiving(1), receiving(0)}, "rank 0 waits for rank 1 in Recv at main.go:7: tag 0", "disagree"},
		{[]Status{receiving(1), receiving(2), receiving(1)}, "each other: 1 -> 2 -> 1", "0 ->"},
		{[]Status{receiving(0)}, "each other: 0 -> 0", "disagree"},
		{[]Status{receiving(1), receiving()}, "rank 1 waits in Recv", "each other"},
		{[]Status{receiving(7), receiving(-1)}, "waits for rank 7", "each other"},
		{[]Status{receiving(1, 2, 3, 4, 5, 6, 7, 8, 9, 10)}, "ranks 1, 2, 3, 4, 5, 6, 7, 8 and 2 more", "9"},
		{[]Status{collective("Bcast(root 0)", 1), collective("Bcast(root 1)", 1)}, "rank 0 called Bcast(root 0), and rank 1 called Bcast(root 1)", "each other"},
		{[]Status{collective("Bcast(root 0)", 1), collective("Bcast(root 1)", 2)}, "rank 1 waits in Bcast", "disagree"},
		{large, "rank 99 waits for rank 0", "rank 98"},
		{large, fmt.Sprintf("and %d more", len(large)-mostListed), "disagree"},
	} {
		if got := Report(tt.all); !strings.Contains(got, tt.has) || strings.Contains(got, tt.lacks) {
			t.Errorf("want %q and no %q in:\n%s", tt.has, tt.lacks, got)
		}
	}
}

func FuzzMessages(f *testing.F) {
	var seed bytes.Buffer
	for _, s := range []Status{receiving(1), receiving(0), collective("Barrier", 1)} {
		_ = json.NewEncoder(&seed).Encode(message{Question: 1, Status: s})
	}
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, lines []byte) {
		var all []Status
		readMessages(bytes.NewReader(lines), func(m message) { all = append(all, m.Status) })
		if report := Report(all); !strings.HasPrefix(report, "deadlock") {
			t.Errorf("the report is %q", report)
		}
	})
}
