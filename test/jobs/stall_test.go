//go:build linux

package jobs

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
)

// cueVariable names a file, whose creation lets a stalled job go on.
const cueVariable = "JOB_CUE"

// onCue runs do from a timer, so that no goroutine waits meanwhile.
func onCue(do func()) {
	if _, err := os.Stat(os.Getenv(cueVariable)); err == nil {
		do()
	} else {
		time.AfterFunc(100*time.Millisecond, func() { onCue(do) })
	}
}

func sendToAll(world *mpi.Comm) {
	for rank := range world.Size() {
		check(mpi.Send(world, []int{0}, rank, 7))
	}
}

// stalling is a role in which all ranks wait for a message from rank 0. That calls stall first.
func stalling(stall func(world *mpi.Comm)) func(*mpi.Comm) {
	return func(world *mpi.Comm) {
		if world.Rank() == 0 {
			stall(world)
		}
		receive(world, 0)
		sum(world)
	}
}

func waitUntilCancelled(world *mpi.Comm) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	onCue(cancel)
	request := mpi.Irecv(world, []int{0}, mpi.AnySource, 8)
	if _, err := request.Wait(ctx); !errors.Is(err, context.Canceled) {
		log.Panic("the wait gave ", err)
	}
	check(errors.Join(request.Cancel(), mpi.WaitAll(request)))
	sendToAll(world)
}

func startIdleSender(world *mpi.Comm) {
	cued := make(chan bool)
	onCue(func() { close(cued) })
	go func() {
		<-cued
		sendToAll(world)
	}()
}

func startRelabelledSender(world *mpi.Comm) {
	pprof.Do(context.Background(), pprof.Labels("phase", "one"), func(context.Context) {})
	startIdleSender(world)
}

func startTimerThatSends(world *mpi.Comm) { onCue(func() { sendToAll(world) }) }

// startUnder starts a role's two ranks, or one if it is alone.
func startUnder(t *testing.T, launcher string, command []string, env ...string) *rig.Process {
	switch launcher {
	case "hcarun":
		return rig.Start(t, hcarun(t, 2, command, env...))
	case "Hydra":
		return rig.Start(t, newCluster(t, 2, command, env...).cmd)
	case "Run":
		env = append(env, inRunVariable+"=1")
	}
	return rig.Start(t, isolated(t, exec.Command(command[0], command[1:]...), env...))
}

func TestAStallThatMayEndIsReportedAndGoesOn(t *testing.T) {
	slow(t)
	together(t, map[string][]string{
		"hcarun": nil, "Hydra": nil, "alone": nil, "Run": {"relabelled-sender"},
	}, func(t *testing.T, launcher string, more []string) {
		cue := filepath.Join(t.TempDir(), "cue")
		env := cueVariable + "=" + cue
		unchecked := startUnder(t, launcher, role("timer"), env, "HCAMPI_DEADLOCK_CHECK=false")
		jobs := map[*rig.Process]string{startUnder(t, launcher, role("cancelled"), env): "a context can cancel the Wait of rank 0"}
		for _, name := range append(more, "idle-sender") {
			jobs[startUnder(t, launcher, role(name), env)] = "a goroutine at stall_test.go:"
		}
		for job := range jobs {
			job.AwaitOutput("NoDeadlockCheck")
		}
		rig.Check(t, os.WriteFile(cue, nil, 0o600))
		for job, reason := range jobs {
			wantEnd(t, job, 0, "blocked for 10 s", "rank 0 waits", "the job goes on, because "+reason, "rank 0 has the sum")
			if n := strings.Count(job.Written(), "possible deadlock"); n != 1 {
				t.Errorf("there are %d reports", n)
			}
		}
		if wantEnd(t, unchecked, 0, "rank 0 has the sum"); strings.Contains(unchecked.Written(), "deadlock") {
			t.Error("there is a report with the check off")
		}
	})
}

func TestADeadlockEndsAJobUnderHydra(t *testing.T) {
	t.Parallel()
	wantEnd(t, rig.Start(t, newCluster(t, 4, role("circle")).cmd), 1, "rank 3 waits for rank 0 in Recv at roles_test.go:", "0 -> 1 -> 2 -> 3 -> 0", "NoDeadlockCheck")
}

var errOwn = errors.New("the input file is missing")

// failing is a role whose odd or even ranks return an error past a deferred Finalize, while the others do more.
func failing(parity int, more func(world *mpi.Comm) error) func(*mpi.Comm) {
	work := func(world *mpi.Comm) error {
		defer world.Finalize() //nolint:errcheck // as a careless program does
		if world.Rank()%2 == parity {
			return errOwn
		}
		return more(world)
	}
	return func(world *mpi.Comm) {
		if err := work(world); err != nil {
			log.Print(err)
			os.Exit(3)
		}
		os.Exit(0)
	}
}

func receiveFromOther(world *mpi.Comm) error {
	_, err := mpi.Recv(world, []int{0}, 1-world.Rank(), 7)
	return err
}

// failingPast is a role whose rank 1 returns an error past a deferred collective too, which open returns.
func failingPast(open func(world *mpi.Comm) (closing, more func() error)) func(*mpi.Comm) {
	return failing(-1, func(world *mpi.Comm) error {
		closing, more := open(world)
		defer closing() //nolint:errcheck // as a careless program does
		if world.Rank() == 1 {
			return errOwn
		}
		return more()
	})
}

var failingRoles = map[string]func(*mpi.Comm){
	"fails-past-free": failingPast(func(world *mpi.Comm) (closing, more func() error) {
		win, err := mpi.WinAllocate[int](world, 1)
		check(err)
		return win.Free, func() error { return receiveFromOther(world) }
	}),
	"fails-before-fence": failingPast(func(world *mpi.Comm) (closing, more func() error) {
		win, err := mpi.WinAllocate[int](world, 1)
		check(err)
		return win.Free, func() error { return win.Fence(0) }
	}),
	"fails-past-close": failingPast(func(world *mpi.Comm) (closing, more func() error) {
		file, err := mpi.OpenFile(world, os.DevNull, os.O_WRONLY, 0)
		check(err)
		return file.Close, func() error { return mpi.Barrier(world) }
	}),
	"fails-before-send":    failing(1, receiveFromOther),
	"first-fails":          failing(0, receiveFromOther),
	"fails-before-barrier": failing(1, mpi.Barrier),
	"fails-before-bcast":   failing(1, func(world *mpi.Comm) error { return mpi.Bcast(world, []int{0}, 1) }),
	"fails-before-gather":  failing(1, func(world *mpi.Comm) error { return mpi.Gather(world, []int{0}, []int{0, 0}, 0) }),
	"fails-before-receive": failing(1, func(world *mpi.Comm) error { return mpi.Send(world, make([]byte, 1<<20), 1, 7) }),
	"fails-with-request": failing(1, func(world *mpi.Comm) error {
		mpi.Irecv(world, []int{0}, 1, 7)
		return nil
	}),
	"fails-beside-goroutine": failing(1, func(world *mpi.Comm) error {
		go func() { <-make(chan bool) }()
		return receiveFromOther(world)
	}),
}

func TestADeferredFinalizeDoesNotHideTheRanksError(t *testing.T) {
	slow(t)
	together(t, map[string]bool{"hcarun": true, "Hydra": true}, func(t *testing.T, launcher string, _ bool) {
		together(t, failingRoles, func(t *testing.T, name string, _ func(*mpi.Comm)) {
			job := startUnder(t, launcher, role(name))
			if job.AwaitExit() == 0 || !strings.Contains(job.Written(), errOwn.Error()) {
				t.Error("the job must fail, and print the rank's own error")
			}
			if launcher == "hcarun" && name == "fails-before-send" {
				wantEnd(t, job, 3, "hcarun: deadlock")
			}
		})
	})
}

func TestHcarunPrintsAnErrorOfFinalizeThatIsIgnored(t *testing.T) {
	t.Parallel()
	wantEnd(t, rig.Start(t, hcarun(t, 2, role("unreceived"))), 1, "hcarun: rank 1 ", "a message that was never received: 8 B from rank 0 with tag 7")
}
