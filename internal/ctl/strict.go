package ctl

import (
	"context"
	"fmt"
	"strings"
)

// The kinds of finding. The words of a Finding begin with one, and a colon.
const (
	BufferChanged = "buffer-changed"
	SmallCQ       = "small-cq"
	RegionInUse   = "region-in-use"
	LeftOpen      = "left-open"
	StaleMR       = "stale-registration"
)

// Poison is the one liberty that can be waived, for programs that post more of a buffer than they own.
const Poison = "poison"

// Waivable lists what strict mode can be told to leave out.
var Waivable = []string{BufferChanged, SmallCQ, RegionInUse, LeftOpen, StaleMR, Poison}

// Posted tells a strict daemon of new requests in a queue pair, or else in a shared receive queue.
type Posted struct{ QP, SRQ uint32 }

// Noted answers Posted.
type Noted struct {
	More bool // the daemon has not seen them all, so call again
}

// Findings are what strict mode has found in the asker's programs since they were last taken.
type Findings struct {
	Total uint64        `json:"total"`
	First []ErrorReport `json:"first"`
}

// TakeFindings has the daemon at path hand over its findings. Those of processes that have ended are among them.
func TakeFindings(ctx context.Context, path string) (*Findings, error) {
	found := new(Findings)
	return found, Ask(ctx, path, OpTakeFindings, nil, found)
}

// CheckFindings takes the daemon's findings, and returns an error if there are any.
func CheckFindings(ctx context.Context, path string) error {
	found, err := TakeFindings(ctx, path)
	if err != nil {
		return err
	}
	return found.Err()
}

// Err lists the findings, or is nil if there are none.
func (f *Findings) Err() error {
	if f.Total == 0 {
		return nil
	}
	var list strings.Builder
	for _, e := range f.First {
		fmt.Fprintf(&list, "\n\tpid %d", e.PID)
		if e.QPN != 0 {
			fmt.Fprintf(&list, ", qp %#x", e.QPN)
		}
		fmt.Fprintf(&list, ": %s", e.Why)
	}
	if more := f.Total - uint64(len(f.First)); more > 0 {
		fmt.Fprintf(&list, "\n\tand %d more", more)
	}
	return fmt.Errorf("strict mode's findings:%s", &list)
}
