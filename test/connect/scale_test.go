//go:build linux

package connect

import (
	"bytes"
	"errors"
	"os"
	"runtime/pprof"
	"sync"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

// sibling gives id a queue pair on e's domain and completion queue.
func (e *end) sibling(id *rdmacm.ID) error {
	_, err := id.CreateQP(e.pd, verbs.QPInitAttr{SendCQ: e.cq, RecvCQ: e.cq, Cap: verbs.QPCap{MaxSendWR: 1}})
	return err
}

// connectMany makes connections like those of client and server, all at once, and then ends them.
func (w *world) connectMany(count int, client, server *end) {
	w.Helper()
	l := w.listen()
	var made, ended sync.WaitGroup
	var mu sync.Mutex
	peers := map[uint16]bool{}
	run := func(model *end, open func() (*rdmacm.ID, error), establish, finish func(*rdmacm.ID) error) {
		id, err := open()
		if err == nil {
			defer id.Close()
			err = errors.Join(model.sibling(id), establish(id))
		}
		made.Done()
		if made.Wait(); err == nil {
			err = finish(id)
		}
		if err != nil {
			w.Error(err)
		}
	}
	made.Add(2 * count)
	for range count {
		ended.Go(func() {
			run(client, func() (*rdmacm.ID, error) { return rdmacm.Resolve(w.ctx, l.Addr().String(), &w.client) },
				func(id *rdmacm.ID) error { return id.Connect(w.ctx, nil) }, func(id *rdmacm.ID) error { return id.Disconnect(w.ctx) })
		})
		ended.Go(func() {
			run(server, func() (*rdmacm.ID, error) { return l.GetRequest(w.ctx) },
				func(id *rdmacm.ID) error { return id.Accept(w.ctx, nil) }, func(id *rdmacm.ID) error {
					<-id.Done()
					mu.Lock()
					defer mu.Unlock()
					peers[id.RemoteAddr().Port()] = true
					return nil
				})
		})
	}
	ended.Wait()
	want(w, "the number of different peers", len(peers), count)
	check(w, l.Close())
}

func TestAThousandConnections(t *testing.T) {
	everywhere(t, func(w *world) {
		client, server := w.connect()
		count := 1000
		if testing.Short() {
			count = 100
		}
		w.connectMany(count, client, server)
		client.transfer(server)
	})
}

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	return len(entries)
}

func rdmacmRuns(t *testing.T) bool {
	var stacks bytes.Buffer
	check(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
	return bytes.Contains(stacks.Bytes(), []byte("softhca/rdmacm."))
}

// The daemons are in this process, so their descriptors count too. It must not run in parallel.
func TestNothingLeaks(t *testing.T) {
	for _, w := range []*world{oneHost(t, nil), twoHosts(t, nil, nil)} {
		round := func(t *testing.T) {
			w := &world{t, w.ctx, w.client, w.server, w.address}
			client, server := w.connect()
			w.connectMany(20, client, server)
			w.attempt(nil)
			w.wantRejected(w.resolve(w.at(7471)).Connect(w.ctx, nil), rdmacm.RejectInvalidServiceID)
			if !rdmacmRuns(t) {
				t.Error("the package's goroutine is not recognised")
			}
		}
		for _, at := range []rdmacm.Config{w.client, w.server} {
			id, err := rdmacm.Resolve(w.ctx, w.at(7471), &at) // opens the device that stays
			check(t, err)
			check(t, id.Close())
		}
		for _, at := range []rdmacm.Config{w.client, w.server} {
			w.counts(at) // the daemon has then seen the identifier's connection end
		}
		before := descriptors(t)
		for range 3 {
			t.Run("round", round)
		}
		rig.Eventually(t, "descriptors and goroutines to go", func() bool { return descriptors(t) <= before && !rdmacmRuns(t) })
		for _, at := range []rdmacm.Config{w.client, w.server} {
			report, err := ctl.Inspect(w.ctx, at.Socket)
			check(t, err)
			want(t, "the number of queue pairs and of open devices", [2]int{len(report.QPs), len(report.Clients)}, [2]int{0, 1})
		}
	}
}
