//go:build linux

package launch

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/pmi"
	"github.com/softhca/softhca/internal/stall"
	"github.com/softhca/softhca/verbs"
)

// The test binary is a rank if its first argument is asRank. The next names its role.
const asRank = "as-rank"

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(variable string) int { return must(strconv.Atoi(os.Getenv(variable))) }

func inherited(variable string) *os.File { return os.NewFile(uintptr(number(variable)), variable) }

func linger() { time.Sleep(time.Hour) }

func useDaemon() { check(must(verbs.Open(context.Background(), "", nil)).Close()) }

var roles = map[string]func(rank int, args []string){
	"mpi": mpiRank,
	// Each rank says which daemon it has, and which its neighbour has.
	"meet": func(rank int, _ []string) {
		useDaemon()
		c := must(pmi.NewClient(inherited(pmi.FDVariable)))
		check(c.Put(fmt.Sprint("socket", rank), os.Getenv(ctl.SocketVariable)))
		check(c.Barrier())
		fmt.Println("meet", rank, os.Getenv(ctl.SocketVariable), must(c.Get(fmt.Sprint("socket", (rank+1)%number(pmi.SizeVariable)))))
		check(c.Finalize())
	},
	// Rank 1 ends in some way, while the others wait for it.
	"fail": func(rank int, args []string) {
		if rank == 1 {
			fmt.Printf("rank 1 (pid %d)\n", os.Getpid())
		}
		if rank == 1 && args[0] == "no init" {
			return
		}
		c := must(pmi.NewClient(inherited(pmi.FDVariable)))
		if rank != 1 {
			check(c.Barrier())
			log.Fatal("the barrier let a rank through")
		}
		fail(c, args[0])
	},
	// The others fail as soon as they notice that the last rank has.
	"bystanders": func(rank int, args []string) {
		c, last := must(pmi.NewClient(inherited(pmi.FDVariable))), number(pmi.SizeVariable)-1
		if rank == last {
			listener := must(net.Listen("unix", args[1]))
			defer listener.Close()
			check(c.Barrier())
			for range last {
				defer must(listener.Accept()).Close()
			}
			fail(c, args[0])
		}
		check(c.Barrier())
		_, _ = io.Copy(io.Discard, must(net.Dial("unix", args[1])))
		if rank == 0 {
			c.Abort(1)
		}
		os.Exit(1)
	},
	"deadlock": func(rank int, _ []string) {
		informant := stall.Inform(inherited(stall.Variable), func() stall.Status {
			return stall.Status{Blocked: true, Calls: []stall.Call{{Name: "Send", Line: "main.go:7", Detail: "\x1b[2J", WaitsFor: []int{1 - rank}}}}
		}, nil)
		for ; ; time.Sleep(stall.HintEvery) {
			informant.Hint()
		}
	},
	// It names each signal, and exits at SIGTERM.
	"signals": func(int, []string) {
		signals := make(chan os.Signal, 8)
		signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGUSR1, syscall.SIGTERM)
		fmt.Println("ready")
		for s := range signals {
			if fmt.Println("got", s); s == syscall.SIGTERM {
				return
			}
		}
	},
	// It uses its daemon now, and again when its input ends.
	"hold": func(int, []string) {
		useDaemon()
		fmt.Println(os.Getenv(ctl.SocketVariable), "ready")
		must(io.Copy(io.Discard, os.Stdin))
		useDaemon()
	},
}

func fail(c *pmi.Client, how string) {
	switch how {
	case "exit":
		os.Exit(3)
	case "kill":
		check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	case "abort":
		c.Abort(7)
	case "abort and exit":
		c.Abort(7)
		os.Exit(0)
	case "no finalize":
		os.Exit(0)
	}
	linger()
}
