//go:build linux

package process

import (
	"bytes"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/verbs"
)

// flood writes over the whole remote region until that fails, and returns the status.
// It spends nearly all of its time inside posts.
func (c *child) flood() verbs.Status {
	copy(c.mr.Bytes(), bytes.Repeat([]byte{0xff}, regionSize))
	wr := verbs.SendWR{Opcode: verbs.OpRDMAWrite, SGList: []verbs.SGE{c.mr.SGE(0, regionSize)}, Remote: c.remote.At(0)}
	for {
		c.post(c.qp, wr)
		if wc := c.wait(); wc.Err() != nil {
			return wc.Status
		}
	}
}

// revocation is a Close that waits for a stopped poster.
type revocation struct {
	owner  *end
	victim *peer
	closed <-chan error
}

// catchInPost stops a poster, and closes what it is using. If the poster was between
// two posts, the Close returns, and another poster is tried.
func catchInPost(t *testing.T, d *daemon, object string) revocation {
	for range 20 {
		r := revocation{owner: openEnd(t, d.socket)}
		// A second region over the same memory, which can thus be looked at after the Close.
		r.owner.mr = r.owner.register(r.owner.mr.Bytes())
		r.victim = startPeer(t, r.owner, d.socket, allocated)
		r.victim.say("flood")
		eventually(t, "the first write", func() bool { return r.owner.mr.Load64(regionSize-8) != 0 })
		r.victim.stop()

		if object == "region" {
			r.closed = begin(r.owner.mr.Close)
		} else {
			r.closed = begin(r.victim.qp.Close)
		}
		eventually(t, "Close to return, or the daemon to say whom it waits for", func() bool {
			return len(r.closed) > 0 || strings.Contains(d.stderr.String(), fmt.Sprintf("wait for pid %d,", r.victim.pid))
		})
		if len(r.closed) == 0 {
			return r
		}
		check(t, <-r.closed)
		r.victim.kill()
	}
	t.Fatal("Close never waited for a stopped poster")
	return revocation{}
}

func TestCloseWaitsForTheStoppedPosterAlone(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		object, release string
		status          verbs.Status // that a poster who goes on gets
	}{
		{"region", "continue", verbs.StatusRemAccessErr},
		{"region", "kill", 0},
		{"qp", "continue", verbs.StatusRetryExcErr},
		{"qp", "kill", 0},
	} {
		t.Run(tt.object+"/"+tt.release, func(t *testing.T) {
			t.Parallel()
			d := startDaemon(t)
			r := catchInPost(t, d, tt.object)

			// Others go on, even with the owner's own domain and completion queue.
			check(t, await(t, "the other clients", begin(func() error { return useBeside(r.owner, d.socket) })))
			if len(r.closed) > 0 {
				t.Fatalf("Close returned %v while the poster was still in its post", <-r.closed)
			}

			memory := r.owner.mr.Bytes()
			if tt.release == "kill" {
				r.victim.kill()
				check(t, await(t, "Close", r.closed))
				return
			}
			r.victim.signal(syscall.SIGCONT)
			check(t, await(t, "Close", r.closed))
			clear(memory)
			r.victim.expect("done " + tt.status.Error())
			if bytes.Count(memory, []byte{0}) != len(memory) {
				t.Error("the memory was written after Close had returned")
			}
		})
	}
}

// useBeside has a new client make, use and close a connection to owner.
func useBeside(owner *end, socket string) (err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	t, target := inChild{}, *owner // this is not the test's goroutine, so failures panic
	target.t = t
	other, mr := newEnd(t, socket), target.register(make([]byte, 8))
	other.do(other.pair(&target), writeOf("bystands", mr.Remote().At(0)))
	if got := string(mr.Bytes()); got != "bystands" {
		return fmt.Errorf("the write left %q", got)
	}
	check(t, other.mr.Close())
	return other.dev.Close()
}
