//go:build linux

package conformance

import (
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

// lane is a way for requests to travel.
type lane struct {
	name   string
	host   hca.Config
	direct bool // posters execute their own requests where they can
}

var lanes = []lane{
	{name: "direct", direct: true},
	{name: "daemon", host: hca.Config{NoDirect: true}},
}

// memory says which ends register the Go heap, in place of using AllocMR.
type memory struct {
	name         string
	heapA, heapB bool
}

var memories = []memory{
	{"alloc", false, false},
	{"heap", true, true},
	{"alloc to heap", false, true},
	{"heap to alloc", true, false},
}

// setup is how a case's two ends differ from verbstest's defaults.
type setup struct {
	size, cqe   int
	cap         verbs.QPCap
	tune        func(*verbs.ConnectConfig)
	unconnected bool
}

type testCase struct {
	name  string
	setup setup
	run   func(w *world, a, b *end)
}

var suite = []struct {
	topic string
	cases []testCase
}{
	{"transfer", transferCases},
	{"post", postCases},
	{"retry", retryCases},
	{"fault", faultCases()},
	{"lifecycle", lifecycleCases},
	{"completion", completionCases},
	{"region", regionCases},
	{"random", randomCases()},
	{"concurrent", concurrentCases},
	{"allocation", allocationCases},
}

func TestConformance(t *testing.T) {
	for _, group := range suite {
		t.Run(group.topic, func(t *testing.T) {
			for _, c := range group.cases {
				t.Run(c.name, c.runEverywhere)
			}
		})
	}
}

func (c testCase) runEverywhere(t *testing.T) {
	for _, l := range lanes {
		for _, m := range memories {
			t.Run(l.name+"/"+m.name, func(t *testing.T) {
				w := newWorld(t, l, m, c.setup)
				c.run(w, w.a, w.b)
				w.settle()
			})
		}
	}
}

// anyWorld is for tests of calls that move no data, where lanes make no difference.
func anyWorld(t *testing.T, s setup) (w *world, a, b *end) {
	w = newWorld(t, lanes[0], memories[0], s)
	return w, w.a, w.b
}
