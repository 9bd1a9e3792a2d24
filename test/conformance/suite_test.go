//go:build linux

package conformance

import (
	"cmp"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

// lane is a way for requests to travel.
type lane struct {
	name    string
	direct  bool // posters execute their own requests where they can
	roce    bool // the ends are on two hosts, with UDP between them
	lossy   bool
	packets bool // go through the subnet one by one
	strict  bool
	// start returns the hosts of a and b.
	start func(t testing.TB, cfg hca.Config) [2]host
}

var lanes = []lane{
	{name: "direct", direct: true, start: oneHost},
	{name: "daemon", start: oneHost},
	udpLane,
	{name: "strict", packets: true, strict: true, start: strictHost},
}

var udpLane = lane{name: "udp", roce: true, start: twoHosts}

// memories returns the kinds that cases run with. A packet comes between the two on RoCE, so mixing them shows nothing new.
func (l lane) memories() []memory {
	switch {
	case l.lossy:
		return memories[:1]
	case (l.roce || l.packets) && testing.Short():
		return memories[1:2]
	case l.roce || l.packets || testing.Short():
		return memories[:2]
	}
	return memories
}

// runs reports whether a case has a meaning on the lane.
func (l lane) runs(s setup) bool {
	if l.lossy && (s.notUnderLoss != "" || cmp.Or(s.kind, verbs.RC) != verbs.RC) {
		return false
	}
	return (!l.roce || s.notOnRoCE == "") && (!l.roce && !l.packets || s.notInPackets == "")
}

// memory says which ends register the Go heap, in place of using AllocMR.
type memory struct {
	name         string
	heapA, heapB bool
}

// The mixed ones come last, and -short leaves them out.
var memories = []memory{
	{"alloc", false, false},
	{"heap", true, true},
	{"alloc to heap", false, true},
	{"heap to alloc", true, false},
}

// setup is how a case's two ends differ from verbstest's defaults.
type setup struct {
	kind        verbs.QPType // RC by default
	size, cqe   int
	cap         verbs.QPCap
	tune        func(*verbs.ConnectConfig)
	unconnected bool
	// srq is the depth of a shared receive queue for b, if it is to have one.
	srq int
	// host gives the case a fabric of its own, where b opens deviceB.
	host    *hca.Config
	deviceB string
	// finds is the kind of finding that strict mode must report, unless the case can escape it by luck.
	finds     string
	mayEscape bool
	// These say why the case has no meaning on some lanes.
	notOnRoCE, notInPackets, notUnderLoss string
}

// private is the host of a case that closes a device, or changes a port.
var private = &hca.Config{}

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
	{"on demand", onDemandCases},
	{"short writes", batchCases},
	{"unreliable", unreliableCases()},
	{"datagram", datagramCases},
	{"shared receives", srqCases},
	{"window", windowCases()},
	{"reregistration", reregistrationCases},
	{"resize", resizeCases},
	{"event", eventCases},
	{"port", portCases},
	{"random", randomCases()},
	{"concurrent", concurrentCases},
}

func TestConformance(t *testing.T) {
	for _, group := range suite {
		t.Run(group.topic, func(t *testing.T) {
			t.Parallel()
			runEverywhere(t, group.cases...)
		})
	}
}

// TestAllocation is apart from the suite, since it counts what the whole process allocates.
func TestAllocation(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates")
	}
	for _, l := range lanes {
		if !l.strict { // where each post is a call
			l.run(t, allocationCases...)
		}
	}
}

func runEverywhere(t *testing.T, cases ...testCase) {
	for _, l := range lanes {
		l.run(t, cases...)
	}
}

func (l lane) run(t *testing.T, cases ...testCase) {
	sites := &sites{t: t, lane: l}
	for _, c := range cases {
		for _, m := range l.memories() {
			if l.runs(c.setup) {
				t.Run(c.name+"/"+l.name+"/"+m.name, func(t *testing.T) { sites.run(t, m, c) })
			}
		}
	}
}
