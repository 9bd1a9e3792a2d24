package main

import (
	"fmt"
	"slices"

	"github.com/softhca/softhca/verbs"
)

// figure is what a test's time for one iteration means.
type figure int

const (
	oneWay figure = iota
	roundTrip
	bandwidth
)

// A role runs n iterations at one end.
type role func(l *link, n int) error

type test struct {
	name              string
	figure            figure
	initiator, target role // the target of a one-sided test has nothing to do
	// filled says whose inbox must hold the other's data at the end.
	filled  side
	weakest verbs.QPType // of RC, UC and UD, the last that it runs on
	atomic  bool
	slots   bool // each message in flight has buffers of its own
}

var tests = []test{
	{name: "write_lat", weakest: verbs.UC, figure: oneWay, initiator: writePing, target: writePong, filled: initiator | target},
	{name: "write_bw", weakest: verbs.UC, figure: bandwidth, initiator: writeStream, filled: target},
	{name: "read_lat", weakest: verbs.RC, figure: roundTrip, initiator: readEach, filled: initiator},
	{name: "read_bw", weakest: verbs.RC, figure: bandwidth, initiator: readStream, filled: initiator},
	{name: "send_lat", weakest: verbs.UD, figure: oneWay, initiator: sendPing, target: sendPong, filled: initiator | target},
	{name: "send_bw", weakest: verbs.UC, figure: bandwidth, initiator: sendStream, target: receiveStream, filled: target, slots: true},
	{name: "atomic_lat", weakest: verbs.RC, figure: roundTrip, initiator: fetchAddEach, atomic: true},
}

func testNames() (names []string) {
	for _, t := range tests {
		names = append(names, t.name)
	}
	return names
}

func findTest(name string) *test {
	if i := slices.Index(testNames(), name); i >= 0 {
		return &tests[i]
	}
	return nil
}

func (j job) String() string { return fmt.Sprintf("%s at %d B", j.Test, j.Size) }
