//go:build linux

package process

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// fill makes objects up to a limit, and wants the next refused until one is closed.
func fill[T interface{ Close() error }](t *testing.T, limit int, create func(i int) (T, error)) (all []T) {
	t.Helper()
	const callers = 32 // so that the daemon has several calls for each time that it runs
	all = make([]T, limit)
	var calls sync.WaitGroup
	for first := range callers {
		calls.Go(func() {
			for i := first; i < limit; i += callers {
				var err error
				if all[i], err = create(i); err != nil {
					t.Errorf("number %d of %d: %v", i+1, limit, err)
					return
				}
			}
		})
	}
	calls.Wait()
	if t.Failed() {
		t.FailNow()
	}
	wantError(t, errorOf(create(limit)), syscall.ENOMEM, "limit")
	check(t, all[0].Close())
	var err error
	all[0], err = create(0)
	check(t, err)
	return all
}

func countMappings(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	check(t, err)
	return bytes.Count(maps, []byte{'\n'})
}

func TestStatedLimitsCanBeReached(t *testing.T) {
	if testing.Short() || raceDetecting() {
		t.Skip("it makes half a million objects")
	}
	t.Parallel()
	e := openEnd(t, startDaemon(t).socket) // with one PD, CQ and MR
	info := e.dev.Info()
	regions := fill(t, info.MaxMR-1, func(i int) (*verbs.MR, error) {
		// Memory on demand is not locked, and locking cuts mappings in pieces.
		return e.pd.AllocMR(8+i%3*4096, allAccess|verbs.Access(i%2)*verbs.AccessOnDemand)
	})
	if count := countMappings(t); count > 20_000 {
		t.Errorf("the process has %d mappings", count)
	}
	from := openEnd(t, e.dev.Config().Socket)
	qp := from.pair(e)
	for i := 0; i < len(regions); i += 1000 {
		if from.do(qp, writeOf("reached!", regions[i].Remote().At(0))); string(regions[i].Bytes()[:8]) != "reached!" {
			t.Fatalf("region %d holds %q", i, regions[i].Bytes()[:8])
		}
	}

	fill(t, info.MaxPD-1, func(int) (*verbs.PD, error) { return e.dev.AllocPD() })
	fill(t, info.MaxCQ-1, func(int) (*verbs.CQ, error) { return e.dev.CreateCQ(verbs.CQInitAttr{CQE: 1}) })
	fill(t, info.MaxSRQ, func(int) (*verbs.SRQ, error) { return e.pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: 16}) })
	fill(t, info.MaxQP-1, func(int) (*verbs.QP, error) {
		return e.pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: e.cq, RecvCQ: e.cq})
	})
	fill(t, info.MaxAH, func(int) (*verbs.AH, error) { return e.pd.CreateAH(verbs.AHAttr{DLID: qp.Endpoint().LID, Port: 1}) })
}

// Each region is closed under two goroutines, whose stores must reach no later region.
func TestWordsRaceWithClose(t *testing.T) {
	e := openEnd(t, verbstest.New(t, nil).Config().Socket)
	for round := range 300 {
		mr, err := e.pd.AllocMR([]int{8, 1 << 20, 65 << 20}[round%3], allAccess|verbs.AccessOnDemand)
		check(t, err)
		if word := mr.Load64(0); word != 0 {
			t.Fatalf("a new region holds %#x", word)
		}
		var users sync.WaitGroup
		for _, use := range []func(){func() { mr.Load64(0) }, func() { mr.Store64(0, 1) }} {
			users.Go(func() {
				defer func() {
					if failure := fmt.Sprint(recover()); !strings.Contains(failure, "is closed") {
						t.Errorf("the panic is %q", failure)
					}
				}()
				for {
					for range 1000 {
						use()
					}
					runtime.Gosched()
				}
			})
		}
		check(t, mr.Close())
		users.Wait()
		if round%10 == 0 {
			runtime.GC()
		}
	}
}

func TestClosedRegionsGiveBackAddressSpace(t *testing.T) {
	e := openEnd(t, verbstest.New(t, nil).Config().Socket)
	for range 2000 {
		mr, err := e.pd.AllocMR(1<<30, allAccess|verbs.AccessOnDemand)
		check(t, err)
		check(t, mr.Close())
	}
	self := process{t: t, pid: os.Getpid()}
	if gib := self.kib("status", "VmSize") >> 20; gib > 500 && !raceDetecting() {
		t.Errorf("the process has %d GiB of address space", gib)
	}
}
