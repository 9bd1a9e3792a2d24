//go:build linux

package qp_test

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

const (
	mtu       = 256
	memSize   = 128 * mtu
	base      = 0x1000 // what requests call a region's first byte; nothing is mapped there
	guard     = 64     // bytes on each side of an end's region, which no key covers
	allRights = ib.AccessLocalWrite | ib.AccessRemoteWrite | ib.AccessRemoteRead | ib.AccessRemoteAtomic
)

// registry serves all tests, because a key table is large.
var registry = sync.OnceValues(func() (*memreg.Registry, error) {
	file, err := sys.OpenOwnMemory()
	if err != nil {
		return nil, err
	}
	self, err := memreg.ProcessByFile(file)
	return memreg.NewRegistry(memreg.Owner{KeyTable: make([]byte, ring.KeyTableSize), File: sys.NoFD, Process: self}), err
})

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func wantBytes(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("%s: the bytes differ", what)
	}
}

// end is a machine with its queues and one region. Each request's WRID is its position.
type end struct {
	*qp.Machine
	t        testing.TB
	kind     ib.QPType
	registry *memreg.Registry
	pd       uint32

	mem, before []byte // the region now, and at the start
	guarded     []byte
	lkey        ib.LKey
	rkey        ib.RKey

	sends              []ring.Request
	recvs              []ring.Receive
	nextSend, nextRecv int
	sent, received     []ring.Completion
	events             []ib.EventType
	changes            []ib.RemoteAddr // where each write or atomic has begun
}

// witness is memory that tells its end of remote changes.
type witness struct {
	qp.Memory
	*end
}

func (w witness) Remote(spans []memreg.Span, addr ib.RemoteAddr, length, offset, n uint64, need ib.Access) ([]memreg.Span, error) {
	if offset == 0 && need != ib.AccessRemoteRead {
		w.changes = append(w.changes, addr)
	}
	return w.Memory.Remote(spans, addr, length, offset, n, need)
}

func newEnd(t testing.TB, num ib.QPN, o options) *end {
	r, err := registry()
	must(t, err)
	size := cmp.Or(o.size, memSize)
	e := &end{t: t, kind: cmp.Or(o.kind, ib.RC), registry: r, pd: uint32(num), guarded: make([]byte, guard+size+guard)}
	e.mem = e.guarded[guard : guard+size]
	const period = 251 // a prime shows a misplaced packet
	for i := range period {
		e.mem[i] = byte(i) + byte(num)<<7
	}
	for filled := period; filled < size; filled *= 2 {
		copy(e.mem[filled:], e.mem[:filled])
	}
	e.before = slices.Clone(e.mem)
	e.lkey, e.rkey = e.register(e.mem, allRights)
	if o.memory == nil {
		o.memory = witness{r.Space().Domain(e.pd), e}
	}
	e.Machine = qp.New(qp.Config{
		Type: e.kind, Num: num, PortMTU: ib.MTU256, Cap: ib.QPCap{MaxSendWR: 32}, Queues: e, Adapter: e, Memory: o.memory, RecvMemory: o.memory, Burst: o.burst,
	})
	return e
}

// register gives keys to b. With nil they pass every check, and lead to no memory.
func (e *end) register(b []byte, access ib.Access) (ib.LKey, ib.RKey) {
	lkey, rkey, err := e.registry.Register(memreg.Region{Addr: base, Backing: base, Length: uint64(len(e.mem)), PD: e.pd, Access: access})
	must(e.t, err)
	e.registry.Space().Adopt(lkey, b, false)
	e.t.Cleanup(func() {
		e.registry.Withdraw(lkey)
		e.registry.Release(lkey, rkey)
	})
	return lkey, rkey
}

func (e *end) NextSend(r *ring.Request) bool {
	if e.nextSend == len(e.sends) {
		return false
	}
	*r = e.sends[e.nextSend]
	e.nextSend++
	return true
}

func (e *end) NextRecv(r *ring.Receive) bool {
	if e.nextRecv == len(e.recvs) {
		return false
	}
	*r = e.recvs[e.nextRecv]
	e.nextRecv++
	return true
}

func (e *end) CompleteSend(c ring.Completion) { e.sent = append(e.sent, c) }
func (e *end) CompleteRecv(c ring.Completion) { e.received = append(e.received, c) }

func (e *end) Raise(event ib.EventType) { e.events = append(e.events, event) }

func (e *end) Address(uint32) (*ib.AHAttr, error) { return &ib.AHAttr{}, nil }
func (e *end) Bind(b ring.Bind) error             { return e.registry.Bind(e.registry.Space().Domain(e.pd), b) }
func (e *end) Invalidate(key ib.RKey) error {
	return e.registry.Invalidate(e.registry.Space().Domain(e.pd), key)
}

func (e *end) list(offset, n int) []ib.SGE {
	return []ib.SGE{{Addr: base + uint64(offset), Length: uint32(n), LKey: e.lkey}}
}

// post queues a signaled request between the same offset of two regions. It may be
// changed until the next post. An atomic adds 1, or swaps 1 in for 0.
func (e *end) post(peer *end, op ib.Opcode, offset, n int) *ring.Request {
	id := uint64(len(e.sends))
	e.sends = append(e.sends, ring.Request{
		WRID: id, Position: id, Opcode: op, Flags: ib.SendSignaled, Imm: 0xabc00 + uint32(id), Operand: 1,
		SGList: e.list(offset, n), Remote: ib.RemoteAddr{Addr: base + uint64(offset), RKey: peer.rkey},
	})
	return &e.sends[id]
}

func (e *end) postRecv(offset, n int) *ring.Receive {
	id := uint64(len(e.recvs))
	e.recvs = append(e.recvs, ring.Receive{WRID: id, Position: id, SGList: e.list(offset, n)})
	return &e.recvs[id]
}

func anyPort(*ib.QPAttr, ib.AttrMask) error { return nil }

// steps are the masks that take a machine from RESET to each state in turn.
var steps = [...]ib.AttrMask{
	ib.StateInit: ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccessFlags,
	ib.StateRTR:  ib.AttrAV | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRQPSN | ib.AttrMaxDestRdAtomic | ib.AttrMinRNRTimer,
	ib.StateRTS:  ib.AttrSQPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxRdAtomic,
	ib.StateSQD:  0,
}

// unreliableSteps are the same for the other types.
var unreliableSteps = map[ib.QPType][len(steps)]ib.AttrMask{
	ib.UC: {ib.StateInit: steps[ib.StateInit], ib.StateRTR: ib.AttrAV | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRQPSN, ib.StateRTS: ib.AttrSQPSN},
	ib.UD: {ib.StateInit: ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey, ib.StateRTS: ib.AttrSQPSN},
}

// bringUp goes from RESET to attr.State.
func (e *end) bringUp(attr ib.QPAttr) {
	goal, steps := attr.State, steps
	if e.kind != ib.RC {
		steps = unreliableSteps[e.kind]
	}
	for attr.State = ib.StateInit; attr.State <= min(goal, ib.StateSQD); attr.State++ {
		must(e.t, e.Modify(attr, ib.AttrState|steps[attr.State], anyPort))
	}
	if goal == ib.StateErr {
		e.moveTo(goal)
	}
}

func (e *end) moveTo(state ib.QPState) {
	e.t.Helper()
	must(e.t, e.Modify(ib.QPAttr{State: state}, ib.AttrState, anyPort))
}

const (
	ok      = ib.StatusSuccess
	flushed = ib.StatusWRFlushErr
)

func (e *end) wantSent(statuses ...ib.Status) {
	e.t.Helper()
	e.wantCompletions("send", e.sent, statuses)
}

func (e *end) wantReceived(statuses ...ib.Status) {
	e.t.Helper()
	e.wantCompletions("receive", e.received, statuses)
}

func (e *end) wantCompletions(queue string, got []ring.Completion, statuses []ib.Status) {
	e.t.Helper()
	if len(got) != len(statuses) {
		e.t.Fatalf("%s completions are %+v, want %v (failure: %v)", queue, got, statuses, e.Failure())
	}
	for i, c := range got {
		if c.WRID != uint64(i) || c.Position != uint64(i) || c.Status != statuses[i] {
			e.t.Fatalf("%s completion %d is %+v, want %v (failure: %v)", queue, i, c, statuses[i], e.Failure())
		}
	}
}

func (e *end) wantFailure(status ib.Status, words string) {
	e.t.Helper()
	if err := e.Failure(); e.State() != ib.StateErr || !errors.Is(err, status) || !strings.Contains(err.Error(), words) {
		e.t.Errorf("in %v with failure %q, want ERR with %v and %q", e.State(), err, status, words)
	}
}

func (e *end) wantEvents(events ...ib.EventType) {
	e.t.Helper()
	if !slices.Equal(e.events, events) {
		e.t.Errorf("the events are %v, want %v", e.events, events)
	}
}

func (e *end) wantUntouched() {
	e.t.Helper()
	wantBytes(e.t, "memory that must not change", e.mem, e.before)
}

// wantCopied checks that the first n bytes, and no others, have come from the peer.
func (e *end) wantCopied(peer *end, n int) {
	e.t.Helper()
	wantBytes(e.t, "the message", e.mem[:n], peer.before[:n])
	wantBytes(e.t, "memory after the message", e.mem[n:], e.before[n:])
}
