//go:build linux

package process

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func init() { roles["leader"] = lead }

func (e *end) newQPFor(id *rdmacm.ID) *verbs.QP {
	qp, err := id.CreateQP(e.pd, verbs.QPInitAttr{
		Type: verbs.RC, SendCQ: e.cq, RecvCQ: e.cq, SignalAll: true,
		Cap: verbs.QPCap{MaxSendWR: sendDepth, MaxRecvWR: 1, MaxSendSGE: 1, MaxRecvSGE: 1},
	})
	check(e.t, err)
	return qp
}

// lead connects to an address for each card on stdin, and writes to the card's region until that fails.
func lead(t failer) {
	e, ctx := newEnd(t, ""), context.Background()
	copy(e.mr.Bytes(), bytes.Repeat([]byte{0xff}, floodSize))
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		id, err := rdmacm.Resolve(ctx, os.Args[1], &rdmacm.Config{Device: e.dev, AckTimeout: 8})
		check(t, err)
		qp, theirs := e.newQPFor(id), parseCard(t, lines.Text())
		check(t, id.Connect(ctx, nil))
		lines.Scan()
		wr := verbs.SendWR{Opcode: verbs.OpRDMAWrite, SGList: []verbs.SGE{e.mr.SGE(0, floodSize)}, Remote: theirs.Region.At(0)}
		for count := 0; ; count++ {
			e.post(qp, wr)
			if wc := e.wait(); wc.Err() != nil {
				break
			}
			if count == 2 {
				go fmt.Println("flooding")
			}
		}
		check(t, id.Close())
		fmt.Println("failed")
	}
}

func TestEndingAConnectionFencesItsLeader(t *testing.T) {
	t.Parallel()
	calls := map[string]func(*rdmacm.ID) error{
		"Close": (*rdmacm.ID).Close,
		// It goes on to wait for the leader to disconnect in turn, for as long as its context lets it.
		"Disconnect": func(id *rdmacm.ID) error {
			ctx, cancel := context.WithCancel(context.Background())
			cancel()
			if err := id.Disconnect(ctx); !errors.Is(err, context.Canceled) {
				return errors.Join(errors.New("it did not wait for the leader"), err)
			}
			return nil
		},
	}
	for name, call := range calls {
		for how, halt := range map[string]halt{"stopped": bySIGSTOP, "suspended": bySIGTSTP} {
			t.Run(name+"/"+how, func(t *testing.T) {
				t.Parallel()
				testLeaderFence(t, halt, call)
			})
		}
	}
}

func testLeaderFence(t *testing.T, halt halt, call func(*rdmacm.ID) error) {
	f, fenced := fencingFabric(t)
	e, ctx := openEnd(t, f.Config().Socket), t.Context()
	l, err := rdmacm.Listen(ctx, netip.AddrPortFrom(f.Addr(), 0).String(), &rdmacm.Config{Device: e.dev})
	check(t, err)
	defer func() { check(t, l.Close()) }()
	cmd := withEnv(asRole("leader"), "HCAD_SOCKET="+f.Config().Socket)
	cmd.Args, cmd.SysProcAttr = append(cmd.Args, l.Addr().String()), &syscall.SysProcAttr{Setpgid: true}
	leader, memory := start(t, cmd), e.mr.Bytes()[:floodSize]
	for round, count := 0, 2**fenceRounds; fenced() < count; round++ {
		if round > 100*count {
			t.Fatal("the leader is never caught inside a post")
		}
		leader.say(card{Region: e.mr.Remote()})
		var id *rdmacm.ID
		check(t, await(t, "the request", begin(func() (err error) { id, err = l.GetRequest(ctx); return err })))
		e.newQPFor(id)
		check(t, id.Accept(ctx, nil))
		leader.say("go")
		leader.expect("flooding")

		resume := halt(leader)
		check(t, await(t, "the call", begin(func() error { return call(id) })))
		want := bytes.Repeat([]byte{afterFence}, floodSize)
		copy(memory, want)
		resume()
		leader.expect("failed")
		if !bytes.Equal(memory, want) {
			t.Fatal("the memory was written after the call had returned")
		}
		check(t, id.Close())
	}
}
