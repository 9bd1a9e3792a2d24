// Package fault reads the rules for faults, and makes the decisions that a seed determines.
// It does nothing to a packet or a queue pair: the daemon does.
package fault

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/words"
)

// Kind is what a rule does.
type Kind uint8

// The kinds. Those up to Corrupt strike single packets.
const (
	Drop Kind = iota
	Duplicate
	Reorder
	Delay
	Corrupt
	Down
	Flap
	Partition
	Error
	Fail
)

var (
	kindNames  = []string{"drop", "duplicate", "reorder", "delay", "corrupt", "down", "flap", "partition", "error", "fail"}
	packetKeys = []string{"rate", "nth", "skip", "count", "link", "host", "to", "qp", "opcode", "after", "for"}
	keysOf     = [...][]string{
		Drop: packetKeys, Duplicate: packetKeys, Corrupt: packetKeys,
		Reorder: append([]string{"by"}, packetKeys...), Delay: append([]string{"by"}, packetKeys...),
		Down:      {"link", "after", "for"},
		Flap:      {"link", "down", "up", "count", "after", "for"},
		Partition: {"hosts", "after", "for"},
		Error:     {"qp", "cq-of", "device", "after", "for"},
		Fail:      {"verb", "errno", "rate", "nth", "skip", "count", "host", "pid", "after", "for"},
	}
	// needed is the key without which a kind means nothing, with an example.
	needed = map[Kind]words.Setting{
		Delay: {Key: "by", Value: "1ms"}, Down: {Key: "link", Value: "host0"}, Flap: {Key: "link", Value: "host0"},
		Partition: {Key: "hosts", Value: "host0,host1"}, Fail: {Key: "verb", Value: "create_cq"},
	}
)

// StrikesPackets reports whether rules of this kind pick single packets.
func (k Kind) StrikesPackets() bool { return k <= Corrupt }

const (
	defaultReorder = 100 * time.Microsecond
	defaultPhase   = 500 * time.Millisecond
)

// Rule is a fault as its text describes it. Its names have yet to be found in a fabric.
type Rule struct {
	// Text is the rule in its plainest spelling.
	Text string
	Kind Kind

	// It is in force from After on, and for For unless that is 0.
	After, For time.Duration
	// It passes over the first Skip of what it selects, and then strikes at Rate, up to Count times unless that is 0.
	Skip, Count uint64
	Rate        float64

	// An empty list selects everything.
	Links, Hosts, To []string
	QPs              []ib.QPN
	Opcodes          Opcodes
	PID              int

	By       time.Duration // of Delay and Reorder
	Down, Up time.Duration // of Flap
	CQsOf    []ib.QPN      // of Error
	Devices  []string      // of Error
	Verb     string        // of Fail
	Errno    syscall.Errno // of Fail
}

// Parse reads a rule such as "drop:rate=1%,opcode=send". Its errors match EINVAL.
func Parse(text string) (*Rule, error) {
	r, err := parse(text)
	if err != nil {
		return nil, Blame(text, err)
	}
	return r, nil
}

// Blame says which rule an error is about.
func Blame(text string, err error) error {
	return fmt.Errorf("fault %.100q: %w", strings.TrimSpace(text), err)
}

func parse(text string) (*Rule, error) {
	name, rest := words.Kind(text)
	kind, err := words.Find("kind of fault", name, kindNames)
	if err != nil {
		return nil, err
	}
	settings, err := words.Settings(rest, keysOf[kind])
	if err != nil {
		return nil, err
	}
	r := &Rule{Kind: Kind(kind), Rate: 1, By: defaultReorder, Down: defaultPhase, Up: defaultPhase, Errno: syscall.ENOMEM}
	var spelled []string
	for _, s := range settings {
		if err := r.set(s); err != nil {
			return nil, err
		}
		spelled = append(spelled, s.Key+"="+strings.Join(items(s.Value), ","))
	}
	if r.Text = kindNames[kind]; len(spelled) > 0 {
		r.Text += ":" + strings.Join(spelled, ",")
	}
	return r, r.check(func(key string) bool {
		return slices.ContainsFunc(settings, func(s words.Setting) bool { return s.Key == key })
	})
}

// check looks at the keys together.
func (r *Rule) check(has func(key string) bool) error {
	switch need, found := needed[r.Kind]; {
	case found && !has(need.Key):
		return errs.Invalid("it needs %s, such as %[1]s=%s", need.Key, need.Value)
	case has("nth") && (has("skip") || has("count") || has("rate")):
		return errs.Invalid("nth picks a single one, so it cannot go with skip, count or rate")
	case r.Kind == Error && !has("qp") && !has("cq-of") && !has("device"):
		return errs.Invalid("it needs qp, cq-of or device, such as qp=0x10")
	case r.Kind == Error && has("for") && !has("device"):
		return errs.Invalid("only a device recovers; leave out for")
	case has("qp") && r.Opcodes == CM:
		return errs.Invalid("the connection manager's messages come from no queue pair of a program's; select them by host")
	}
	return nil
}
