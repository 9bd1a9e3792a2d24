//go:build linux

package process

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// sendAndSpawn starts children while it sends and while descriptors arrive from the
// daemon. It leaves one running, which lasts until the test closes stdin.
func (c *child) sendAndSpawn(count int) {
	const children = 8
	for range children {
		var traffic sync.WaitGroup
		traffic.Go(func() { c.send(count / children) })
		traffic.Go(func() { churn(c.t) })
		inherited, err := asRole("descriptors").Output()
		check(c.t, err)
		if string(inherited) != "[]" {
			c.t.Fatalf("a child inherited the descriptors %s", inherited)
		}
		traffic.Wait()
	}
	survivor := asRole("linger")
	survivor.Stdin = os.Stdin
	check(c.t, survivor.Start())
}

// churn makes every kind of object on a new device, uses them, and closes them.
func churn(t failer) {
	e := newEnd(t, "")
	mr := e.register(make([]byte, 8))
	qp := e.pair(e)
	e.do(qp, writeOf("x", mr.Remote().At(0)))
	for _, close := range []func() error{qp.Close, mr.Close, e.dev.Close} {
		check(t, close())
	}
}

func TestChildrenInheritNothing(t *testing.T) {
	t.Parallel()
	onBothLanes(t, func(t *testing.T, f *verbstest.Fabric, _ bool) {
		r := newReceiver(openEnd(t, f.Config().Socket), false)
		parent := startPeer(t, r.end, f.Config().Socket, heap)
		r.do(parent.qp, writeOf("\x01\x01\x01\x01\x01\x01\x01\x01", parent.region.At(0)))

		s := r.follow(parent.qp)
		r.expect(s, recvDepth)
		parent.say("send-and-spawn", recvDepth)
		r.wantAll(s)
		parent.expect("done ")

		// A fork must not have parted the parent from its registered pages.
		r.do(parent.qp, verbs.SendWR{Opcode: verbs.OpFetchAdd, SGList: []verbs.SGE{r.mr.SGE(0, 8)}, Remote: parent.region.At(0), Add: 1})
		if got, want := r.mr.Load64(0), uint64(0x0101010101010101); got != want {
			t.Errorf("the parent's region held %#x; want %#x", got, want)
		}

		// A surviving child that held the parent's socket would hide this death.
		parent.kill()
		awaitBurial(t, f.Config().Socket, parent.pid)
		r.post(parent.qp, writeOf("x", parent.region.At(0)))
		if wc := r.wait(); wc.Status != verbs.StatusRetryExcErr {
			t.Errorf("a write to a dead process gave %v", wc.Status)
		}
		attr, err := parent.qp.Query()
		check(t, err)
		wantError(t, parent.qp.Explain(), verbs.StatusRetryExcErr, attr.DestQPN.String())
		t.Log(parent.qp.Explain())
	})
}

// awaitBurial waits until the daemon has noticed that a process is gone.
func awaitBurial(t *testing.T, socket string, pid int) {
	t.Helper()
	eventually(t, "the daemon to drop pid "+strconv.Itoa(pid), func() bool {
		report, err := ctl.Inspect(t.Context(), socket)
		check(t, err)
		return !slices.ContainsFunc(report.Clients, func(c ctl.ClientReport) bool { return c.PID == pid })
	})
}

// After exec the pid is the same, and the new program has memory where the region was.
func TestExecEndsAccessToPrivateMemory(t *testing.T) {
	t.Parallel()
	for _, direct := range []bool{true, false} {
		t.Run(fmt.Sprint("direct=", direct), func(t *testing.T) {
			d := startDaemon(t, fmt.Sprint("--direct=", direct))
			e := openEnd(t, d.socket)
			t.Cleanup(func() { d.signal(syscall.SIGCONT) })
			target := startPeer(t, e, d.socket, fixed)
			write := writeOf("\x01\x01\x01\x01\x01\x01\x01\x01", target.region.At(0))
			e.do(target.qp, write)
			if got := target.ask("load", 0); got == "0" {
				t.Fatal("the write before the exec did not arrive")
			}

			// The daemon is held back, so that the write comes before it learns of the exec.
			d.stop()
			target.ask("exec")
			e.post(target.qp, write)
			d.signal(syscall.SIGCONT)

			if wc := e.wait(); wc.Err() == nil {
				t.Error("a write to a program that is gone succeeded")
			}
			if changed := target.ask("count"); changed != "0" {
				t.Errorf("%s bytes of the new program were overwritten", changed)
			}
		})
	}
}
