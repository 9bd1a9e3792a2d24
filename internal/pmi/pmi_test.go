package pmi

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
)

type script struct {
	io.Reader
	io.Writer
}

// converse returns what the only rank of a job is told.
func converse(requests string) (string, Outcome) {
	var answers bytes.Buffer
	outcome := NewServer(1, func() {}).Serve(0, script{strings.NewReader(requests), &answers})
	return answers.String(), outcome
}

func connect(t *testing.T, s *Server, rank int) (*Client, <-chan Outcome) {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	outcome := make(chan Outcome, 1)
	go func() { outcome <- s.Serve(rank, far) }()
	c, err := NewClient(near)
	if err != nil {
		t.Fatal(err)
	}
	return c, outcome
}

func TestRanksSeeEachOthersValuesAfterEachBarrier(t *testing.T) {
	const size = 9
	s := NewServer(size, func() {})
	var ranks sync.WaitGroup
	for rank := range size {
		c, _ := connect(t, s, rank)
		ranks.Go(func() {
			for round := range 5 {
				if err := c.Put(fmt.Sprint(round, "-", rank), fmt.Sprint(round*rank, "%d")); err != nil {
					t.Error(err)
				}
				if err := c.Barrier(); err != nil {
					t.Error(err)
				}
				for peer := range size {
					if got, err := c.Get(fmt.Sprint(round, "-", peer)); err != nil || got != fmt.Sprint(round*peer, "%d") {
						t.Errorf("in round %d rank %d has %q from rank %d: %v", round, rank, got, peer, err)
					}
				}
			}
			if err := c.Finalize(); err != nil {
				t.Error(err)
			}
		})
	}
	if ranks.Wait(); s.InBarrier() {
		t.Error("a rank is still in the barrier")
	}
}

func TestAbortOvertakesABarrier(t *testing.T) {
	entered := make(chan struct{})
	s := NewServer(2, func() { close(entered) })
	c, outcome := connect(t, s, 0)
	go func() { _ = c.Barrier() }()
	if <-entered; !s.InBarrier() {
		t.Error("no rank is in the barrier")
	}
	c.Abort(7)
	if got := <-outcome; !got.Aborted || got.Code != 7 {
		t.Errorf("the outcome is %+v", got)
	}
}

func TestABarrierCountsARankOnce(t *testing.T) {
	var answers strings.Builder
	NewServer(2, func() {}).Serve(0, script{strings.NewReader("cmd=barrier_in\ncmd=barrier_in\n"), &answers})
	if got := answers.String(); strings.Contains(got, "barrier_out") || !strings.Contains(got, "rc=-1") {
		t.Errorf("the answers are %q", got)
	}
}

var conversations = [][2]string{
	{"cmd=init pmi_version=1 pmi_subversion=1", "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0"},
	{"cmd=init pmi_version=2 pmi_subversion=0", "rc=-1 msg=only_PMI-1"},
	{"cmd=get_maxes", "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024"},
	{"cmd=get_appnum", "cmd=appnum appnum=0"},
	{"cmd=get_universe_size", "cmd=universe_size size=1"},
	{"cmd=get kvsname=job key=PMI_process_mapping", "value=(vector,(0,1,1))"},
	{"cmd=get kvsname=job key=absent", "cmd=get_result rc=-1"},
	{"cmd=get kvsname=other key=PMI_process_mapping", "rc=-1 msg=unknown_kvsname"},
	{"cmd=put kvsname=other key=k value=v", "rc=-1 msg=unknown_kvsname"},
	{"cmd=put kvsname=job value=v", "rc=-1 msg=a_key"},
	{"cmd=put kvsname=job value=v key=" + strings.Repeat("k", maxKey), "rc=-1 msg=a_key"},
	{"cmd=put kvsname=job key=k value=" + strings.Repeat("v", maxValue), "rc=-1 msg=a_value"},
	{"cmd=put kvsname=job key=k value=" + strings.Repeat("v", maxValue-1), "rc=0"},
	{"cmd=barrier_in", "cmd=barrier_out"},
	{"cmd=lookup_name service=s", "cmd=lookup_result rc=-1"},
	{"mcmd=spawn\nnprocs=1\nexecname=x\nendcmd", "cmd=spawn_result rc=-1"},
	{"cmd=dance", "rc=-1 msg=unknown_command"},
	{"", "rc=-1 msg=unknown_command"},
}

func TestEachRequestHasOneAnswer(t *testing.T) {
	for _, c := range conversations {
		if got, _ := converse(c[0] + "\n"); !strings.Contains(got, c[1]) || strings.Count(got, "\n") != 1 {
			t.Errorf("%.60q is answered with %q, want %q", c[0], got, c[1])
		}
	}
}

func TestOutcome(t *testing.T) {
	const greeting = "cmd=init pmi_version=1\n"
	for requests, want := range map[string]Outcome{
		"":                                     {},
		greeting:                               {Unfinished: true},
		greeting + "cmd=finalize\n":            {},
		greeting + "cmd=finalize\n" + greeting: {Unfinished: true},
		"cmd=abort exitcode=-3\n" + greeting:   {Aborted: true, Code: -3},
		"cmd=abort\n":                          {Aborted: true, Code: 1},
	} {
		if _, got := converse(requests); got != want {
			t.Errorf("%q gives %+v, want %+v", requests, got, want)
		}
	}
	if _, got := converse(strings.Repeat("x", 2*maxLine)); got.Err == nil {
		t.Error("an endless line is no error")
	}
}

func TestTheStoreIsBounded(t *testing.T) {
	c, _ := connect(t, NewServer(1, func() {}), 0)
	for i := range maxPuts {
		if err := c.Put(fmt.Sprint(i), "v"); err != nil {
			t.Fatal(err)
		}
	}
	if err := c.Put("more", "v"); err == nil || !strings.Contains(err.Error(), "at_most") {
		t.Errorf("one more key gives %v", err)
	}
	if err := c.Put("0", "new"); err != nil {
		t.Errorf("replacing a value gives %v", err)
	}
}

func FuzzServer(f *testing.F) {
	for _, c := range conversations {
		f.Add(c[0] + "\n")
	}
	f.Fuzz(func(t *testing.T, requests string) {
		answers, _ := converse(requests)
		for line := range strings.Lines(answers) {
			if parse(line)["cmd"] == "" || len(line) > maxLine {
				t.Errorf("it answers %q", line)
			}
		}
		if strings.Count(answers, "\n") > strings.Count(requests, "\n")+1 {
			t.Errorf("there are more answers than requests: %q", answers)
		}
	})
}

func FuzzClient(f *testing.F) {
	f.Add("cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=k\ncmd=get_result rc=0 value=v\n")
	f.Fuzz(func(t *testing.T, answers string) {
		if c, err := NewClient(script{strings.NewReader(answers), io.Discard}); err == nil {
			if value, err := c.Get("key"); err == nil && !strings.Contains(answers, value) {
				t.Errorf("it made up %q", value)
			}
		}
	})
}
