//go:build linux

package jobs

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/softhca/softhca/internal/stall"
	"github.com/softhca/softhca/mpi"
)

// slowness is long enough for the deadlock monitor to look more than once.
const slowness = 3 * stall.HintEvery

func ready(world *mpi.Comm) { fmt.Printf("rank %d is ready\n", world.Rank()) }

// awaitCue has rank 0 wait for a byte of standard input.
func awaitCue(world *mpi.Comm) {
	if ready(world); world.Rank() == 0 {
		must(os.Stdin.Read(make([]byte, 1)))
	}
}

func receive(world *mpi.Comm, source int) { must(mpi.Recv(world, make([]int, 1), source, 7)) }

func sum(world *mpi.Comm) {
	for _, n := range []int{1, 1 << 17} {
		values := slices.Repeat([]int{world.Rank()}, n)
		check(mpi.Allreduce(world, values, values, mpi.Sum[int]()))
		if want := world.Size() * (world.Size() - 1) / 2; slices.Min(values) != want || slices.Max(values) != want {
			log.Fatalf("the sums are %d to %d, want %d", slices.Min(values), slices.Max(values), want)
		}
	}
	fmt.Printf("rank %d has the sum\n", world.Rank())
}

// waiting is a role in which even ranks wait for odd ones, who never call MPI again.
func waiting(connected bool, wait func(world *mpi.Comm)) func(*mpi.Comm) {
	return func(world *mpi.Comm) {
		if connected {
			check(mpi.Barrier(world))
		}
		if ready(world); world.Rank()%2 == 1 {
			time.Sleep(time.Hour)
		}
		wait(world)
	}
}

// polling is a wait that never blocks in a call.
func polling(prepare func(world *mpi.Comm) (poll func() error)) func(*mpi.Comm) {
	return func(world *mpi.Comm) {
		poll := prepare(world)
		for range time.Tick(10 * time.Millisecond) {
			check(poll())
		}
	}
}

func fromNext(world *mpi.Comm) { receive(world, world.Rank()+1) }
func fromAny(world *mpi.Comm)  { receive(world, mpi.AnySource) }

var roles = map[string]func(world *mpi.Comm){
	"sum":       sum,
	crowdedRole: func(world *mpi.Comm) { fmt.Println(roundedSums(world)) },
	"parent":    func(*mpi.Comm) { fmt.Printf("%s", must(exec.Command(os.Args[3]).Output())) },
	"cued-sum":  func(world *mpi.Comm) { awaitCue(world); sum(world) },
	"two-sums":  func(world *mpi.Comm) { sum(world); awaitCue(world); sum(world) },

	"recv":                 waiting(true, fromNext),
	"recv-any":             waiting(true, fromAny),
	"finalize":             waiting(true, func(*mpi.Comm) {}),
	"recv-unconnected":     waiting(false, fromNext),
	"recv-any-unconnected": waiting(false, fromAny),
	"probe-unconnected":    waiting(false, func(world *mpi.Comm) { must(mpi.Probe[int](world, 1, 0)) }),
	"test": waiting(true, polling(func(world *mpi.Comm) func() error {
		request := mpi.Irecv(world, []int{0}, mpi.AnySource, 7)
		return func() error { _, _, err := request.Test(); return err }
	})),
	"iprobe-unconnected": waiting(false, polling(func(world *mpi.Comm) func() error {
		return func() error { _, _, err := mpi.Iprobe[int](world, 1, 7); return err }
	})),
	"finalize-last": awaitCue,

	"circle": func(world *mpi.Comm) { receive(world, (world.Rank()+1)%world.Size()) },
	"unsent": func(world *mpi.Comm) {
		if world.Rank() == 0 {
			fromNext(world)
		}
	},
	"skipped-barrier": func(world *mpi.Comm) {
		if world.Rank() == 0 {
			receive(world, mpi.AnySource)
		}
		check(mpi.Barrier(world))
	},
	"slow-rank": func(world *mpi.Comm) {
		if world.Rank() == 1 {
			time.Sleep(slowness)
		}
		sum(world)
	},
	"cancelled":         stalling(waitUntilCancelled),
	"idle-sender":       stalling(startIdleSender),
	"relabelled-sender": stalling(startRelabelledSender),
	"timer":             stalling(startTimerThatSends),
	"unreceived": func(world *mpi.Comm) {
		if world.Rank() == 0 {
			check(mpi.Send(world, []int{0}, 1, 7))
		}
		_ = world.Finalize()
		os.Exit(0)
	},
	"abort": func(world *mpi.Comm) {
		if sum(world); world.Rank() == 2 {
			check(world.Abort(42))
		}
		fromAny(world)
	},
	"careless": func(world *mpi.Comm) {
		_ = mpi.Bcast(world, make([]int, 1+world.Rank()), 0)
		_ = world.Finalize()
		os.Exit(0)
	},
	"panic": func(world *mpi.Comm) {
		defer func() { check(world.Finalize()) }()
		if world.Rank() == 1 {
			panic("the program's own mistake")
		}
		fromAny(world)
	},
	"victim": func(world *mpi.Comm) {
		if sum(world); world.Rank() == 2 {
			fmt.Println("victim", os.Getpid(), "waits")
			time.Sleep(time.Hour)
		}
		sum(world)
	},
}
