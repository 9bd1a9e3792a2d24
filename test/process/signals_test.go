//go:build linux

package process

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/verbs"
)

// waitUnderSignals makes control calls and then waits for a message, count times,
// by turns in CQ.Wait and in GetCQEvent. Any error ends the process.
func (c *child) waitUnderSignals(count int) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGWINCH)
	for i := range count {
		<-signals // the flood is on
		churn(c.t)
		_, err := c.qp.PostRecv(verbs.RecvWR{})
		check(c.t, err)
		if i%2 == 1 {
			check(c.t, c.cq.ReqNotify(false))
		}
		fmt.Println("waiting")
		if i%2 == 1 {
			_, err := c.channel.GetCQEvent(context.Background())
			check(c.t, err)
		}
		wc := c.wait()
		check(c.t, wc.Err())
	}
}

// interrupt signals every thread of a process, so that whichever is in a system call is hit.
func interrupt(pid int) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		_ = unix.Tgkill(pid, tid, unix.SIGWINCH) // a thread may just have ended
	}
}

func TestSignalsInterruptNothing(t *testing.T) {
	const waits = 30
	for _, lane := range []string{"--direct=true", "--direct=false"} {
		t.Run(lane, func(t *testing.T) {
			d := startDaemon(t, lane)
			e := openEnd(t, d.socket)
			waiter := startPeer(t, e, d.socket, allocated)

			ctx, cancel := context.WithCancel(t.Context())
			var flood sync.WaitGroup
			defer flood.Wait()
			defer cancel()
			flood.Go(func() {
				for ctx.Err() == nil {
					interrupt(waiter.pid)
					interrupt(d.pid)
				}
			})

			waiter.say("wait-under-signals", waits)
			for range waits {
				waiter.expect("waiting")
				for range 10 { // so that some come during the wait, however the flood is scheduled
					interrupt(waiter.pid)
				}
				e.do(waiter.qp, verbs.SendWR{Opcode: verbs.OpSend})
			}
			waiter.expect("done ")
		})
	}
}
