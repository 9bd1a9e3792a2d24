//go:build linux

package process

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

var fenceRounds = flag.Int("fence-rounds", 1, "how many times over to run the tests of halted posters")

func init() { roles["flooder"] = floodPeers }

const (
	floodSize = 64 << 10
	// What the flooded memory holds after the fence.
	afterFence = 0xee
)

var floodOpcodes = map[string]verbs.Opcode{"write": verbs.OpRDMAWrite, "send": verbs.OpSend, "read": verbs.OpRDMARead, "atomic": verbs.OpFetchAdd}

// floodPeers connects to each card on stdin, and repeats one request until that fails.
// It spends nearly all of its time inside posts.
func floodPeers(t failer) {
	_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) // only Yama knows this
	e, opcode, size := newEnd(t, ""), floodOpcodes[os.Args[1]], floodSize
	if opcode == verbs.OpFetchAdd {
		size = 8
	}
	copy(e.mr.Bytes(), bytes.Repeat([]byte{0xff}, size))
	if habit := habits[os.Getenv("HABIT_BEFORE")]; habit != nil {
		habit()
	}
	habit := habits[os.Getenv("HABIT_AFTER")]
	impatient := verbs.DefaultConnectConfig()
	impatient.Timeout, impatient.RetryCount, impatient.MinRNRTimer = 8, 1, 1
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		qp, theirs := e.newQP(), parseCard(t, lines.Text())
		check(t, qp.Connect(theirs.Endpoint, impatient))
		fmt.Println("card", card{Endpoint: qp.Endpoint()})
		lines.Scan()
		wr := verbs.SendWR{Opcode: opcode, SGList: []verbs.SGE{e.mr.SGE(0, size)}, Remote: theirs.Region.At(0), Add: 1}
		for count := 0; ; count++ {
			e.post(qp, wr)
			if wc := e.wait(); wc.Err() != nil {
				fmt.Println("failed", int(wc.Status))
				break
			}
			if b := e.mr.Bytes(); opcode == verbs.OpRDMARead && (b[0] != 1 || b[size/2] != 1 || b[size-1] != 1) {
				t.Fatalf("a read succeeded with %#x, %#x and %#x", b[0], b[size/2], b[size-1])
			}
			if count == 2 && habit != nil {
				habit()
				habit = nil
			}
			if count == 2 {
				go fmt.Println("flooding") // or the halt would often find this goroutine here
			}
		}
		check(t, qp.Close())
	}
}

// target is what a flooder aims at.
type target struct {
	*end
	fabric  *verbstest.Fabric
	qp      *verbs.QP
	region  *verbs.MR
	receive verbs.RecvWR
}

// fences are the calls that take a flooder's access away.
var fences = []struct {
	name string
	call func(*target) error
}{
	{"QP.Close", func(v *target) error { return v.qp.Close() }},
	{"MR.Close", func(v *target) error { return v.region.Close() }},
	{"ERR", func(v *target) error { return v.qp.Modify(verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState) }},
	{"Device.Close", func(v *target) error { return v.dev.Close() }},
	{"RESET", func(v *target) error { return v.qp.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState) }},
	{"Rereg", func(v *target) error { return v.region.Rereg(nil, nil, verbs.MRAttr{Access: allAccess}) }},
	{"port down", func(v *target) error { v.fabric.SetPortState("", 1, false); return nil }},
}

// fencingFabric also returns how many posters its daemon has fenced.
func fencingFabric(t *testing.T) (*verbstest.Fabric, func() int) {
	log := new(rig.Output)
	return verbstest.New(t, &hca.Config{Logger: log.Logger(slog.LevelDebug)}), func() int { return strings.Count(log.String(), "fenced a process") }
}

func TestHaltedPosterIsFenced(t *testing.T) {
	t.Parallel()
	halts := map[string]halt{
		"stopped": bySIGSTOP, "suspended": bySIGTSTP, "traced": byTracer("anywhere"), "traced at a call": byTracer("at a call"),
		"frozen by v1": freezer1.halt, "frozen by v2": freezer2.halt,
	}
	for name, halt := range halts {
		for op := range floodOpcodes {
			for _, kind := range []memory{allocated, heap} {
				// The daemon itself does atomics on private memory.
				if op == "atomic" && kind == heap || name == "traced at a call" && kind == allocated {
					continue
				}
				t.Run(fmt.Sprint(name, "/", op, "/", kind), func(t *testing.T) {
					t.Parallel()
					count := *fenceRounds
					if name == "stopped" {
						count *= len(fences)
					}
					testFence(t, halt, op, kind, count)
				})
			}
		}
	}
}

// habits are what a program may do with its signals, before it first posts or after.
var habits = map[string]func(){
	"Notify":         func() { signal.Notify(make(chan os.Signal, 1)) },
	"Notify, Reset":  func() { signal.Notify(make(chan os.Signal, 1)); signal.Reset() },
	"Ignore":         func() { signal.Ignore() },
	"Ignore, Notify": func() { signal.Ignore(); signal.Notify(make(chan os.Signal, 1)) },
	"profiling":      func() { check(inChild{}, pprof.StartCPUProfile(io.Discard)) },
	"profiled":       func() { check(inChild{}, pprof.StartCPUProfile(io.Discard)); pprof.StopCPUProfile() },
}

func TestFenceHoldsWhateverThePosterDoesWithSignals(t *testing.T) {
	t.Parallel()
	for name := range habits {
		for _, when := range []string{"BEFORE", "AFTER"} {
			t.Run(name+"/"+when, func(t *testing.T) {
				t.Parallel()
				testFence(t, bySIGSTOP, "write", allocated, 2**fenceRounds, "HABIT_"+when+"="+name)
			})
		}
	}
}

// testFence goes on until the halt has caught the flooder inside a post count times.
func testFence(t *testing.T, halt halt, op string, kind memory, count int, env ...string) {
	f, fenced := fencingFabric(t)
	socket := f.Config().Socket
	keeper := openEnd(t, socket) // its region shows the memory, whatever is closed
	cmd := withEnv(asRole("flooder"), append(env, "HCAD_SOCKET="+socket)...)
	cmd.Args, cmd.SysProcAttr = append(cmd.Args, op), &syscall.SysProcAttr{Setpgid: true}
	flooder, first := start(t, cmd), rand.IntN(len(fences))
	for round := 0; fenced() < count; round++ {
		v := &target{end: openEnd(t, socket), fabric: f}
		memory := v.mr.Bytes()[:floodSize]
		if kind == heap {
			memory = make([]byte, floodSize)
		}
		copy(memory, bytes.Repeat([]byte{1}, floodSize))
		kept := keeper.register(memory)
		v.region, v.qp = v.register(memory), v.newQP()
		flooder.say(card{v.qp.Endpoint(), v.region.Remote()})
		check(t, v.qp.Connect(parseCard(t, flooder.expect("card ")).Endpoint, nil))
		v.receive.SGList = []verbs.SGE{v.region.SGE(0, floodSize)}
		for range recvDepth {
			check(t, errorOf(v.qp.PostRecv(v.receive)))
		}
		flooder.say("go")
		flooder.expect("flooding")
		if kind == heap && f.Counters().DirectRequests == 0 {
			t.Skip("the system keeps the flooder from this process's private memory")
		}
		if round > 100*count {
			t.Fatal("the flooder is never caught inside a post")
		}

		var resume func()
		if op == "send" {
			resume = v.whileReceiving(t, func() func() { return halt(flooder) })
		} else {
			resume = halt(flooder)
		}
		fence := fences[(first+fenced())%len(fences)]
		check(t, await(t, fence.name, begin(func() error { return fence.call(v) })))
		want := bytes.Repeat([]byte{afterFence}, floodSize)
		copy(memory, want)
		v.successes()                   // those from before the fence
		_, _ = v.qp.PostRecv(v.receive) // if it still can, so that a send does not wait for one for ever

		resume()
		flooder.expect("failed ")
		if !bytes.Equal(memory, want) {
			t.Fatalf("the memory was written after %s had returned", fence.name)
		}
		if late := v.successes(); late > 0 {
			t.Fatalf("%d receives succeeded after %s had returned", late, fence.name)
		}
		f.SetPortState("", 1, true)
		check(t, v.dev.Close())
		check(t, kept.Close())
	}
}

// The memory of a region that was closed under a stopped poster is handed out again before that continues.
func TestReusedMemoryIsSafeFromALatePoster(t *testing.T) {
	t.Parallel()
	f, fenced := fencingFabric(t)
	e := openEnd(t, f.Config().Socket)
	alloc := func() *verbs.MR {
		mr, err := e.pd.AllocMR(floodSize, allAccess)
		check(t, err)
		return mr
	}
	cmd := withEnv(asRole("flooder"), "HCAD_SOCKET="+f.Config().Socket)
	cmd.Args = append(cmd.Args, "write")
	flooder, region := start(t, cmd), alloc()
	alloc() // keeps their slab in use
	for round := 0; fenced() < *fenceRounds; round++ {
		if round > 100**fenceRounds {
			t.Fatal("the flooder is never caught inside a post")
		}
		qp, addr := e.newQP(), region.Addr()
		flooder.say(card{qp.Endpoint(), region.Remote()})
		check(t, qp.Connect(parseCard(t, flooder.expect("card ")).Endpoint, nil))
		flooder.say("go")
		flooder.expect("flooding")
		resume := bySIGSTOP(flooder)
		check(t, await(t, "MR.Close", begin(region.Close)))
		eventually(t, "the reuse of the memory", func() bool {
			runtime.GC()
			region = alloc() // the others stay open, so that only this slot comes free
			return region.Addr() == addr
		})
		resume()
		if status := flooder.expect("failed "); status != fmt.Sprint(int(verbs.StatusRemAccessErr)) {
			t.Errorf("a write with the old key ended with status %s", status)
		}
		if !bytes.Equal(region.Bytes(), make([]byte, floodSize)) {
			t.Fatal("the new region is not all zeros")
		}
		check(t, qp.Close())
	}
}

// successes empties the completion queue, if that is open.
func (v *target) successes() (count int) {
	for wcs := make([]verbs.WC, 1); ; {
		if n, _ := v.cq.Poll(wcs); n == 0 {
			return count
		}
		if wcs[0].Err() == nil {
			count++
		}
	}
}

// whileReceiving keeps receives posted while a halt takes effect.
func (v *target) whileReceiving(t *testing.T, halt func() func()) func() {
	halted := make(chan struct{})
	done := begin(func() error {
		for {
			select {
			case <-halted:
				return nil
			default:
			}
			for range v.successes() {
				if _, err := v.qp.PostRecv(v.receive); err != nil {
					return err
				}
			}
			_, _, _ = syscall.Syscall(syscall.SYS_SCHED_YIELD, 0, 0, 0)
		}
	})
	defer func() {
		close(halted)
		check(t, <-done)
	}()
	return halt()
}

// burst posts count requests, of which number i writes i+1 to word i, or adds 1 to word 0.
func (c *child) burst(opcode verbs.Opcode, count int) {
	var word [8]byte
	var wcs [1]verbs.WC
	for i := range count {
		wr := verbs.SendWR{Opcode: opcode, SGList: []verbs.SGE{c.mr.SGE(0, 8)}, Remote: c.remote.At(0), Add: 1}
		if opcode == verbs.OpRDMAWrite {
			binary.NativeEndian.PutUint64(word[:], uint64(i+1))
			wr.SGList, wr.Inline, wr.Remote = nil, word[:], c.remote.At(8*uint64(i))
		}
		c.post(c.qp, wr)
		if errorOf(c.cq.Wait(context.Background(), wcs[:])) != nil || wcs[0].Err() != nil {
			c.t.Fatalf("request %d: %v", i, c.qp.Explain())
		}
	}
}

// A call that leaves the connection working fences the poster too. The request that it was at,
// at whichever instruction, must then take effect exactly once.
func TestFencedRequestRunsOnce(t *testing.T) {
	t.Parallel()
	for _, op := range []string{"write", "atomic", "send", "send to an SRQ"} {
		t.Run(op, func(t *testing.T) {
			t.Parallel()
			f, fenced := fencingFabric(t)
			socket := f.Config().Socket
			e := openEnd(t, socket)
			l, r, qp := newLedger(e), newReceiver(e, false), e.newQP()
			if op == "send to an SRQ" {
				qp = l.newQP()
			}
			victim, s := connectPeer(t, e, peerCommand(socket, allocated), qp, nil), r.follow(qp)
			for round := 1; fenced() < 8**fenceRounds; round++ {
				alarm := 1 + rand.IntN(latestAlarm)
				clear(e.mr.Bytes())
				if op == "send" {
					r.expect(s, burst)
				}
				if opcode, sends := floodOpcodes[op], strings.HasPrefix(op, "send"); sends {
					victim.say("send-with-alarm", burst, int(syscall.SIGSTOP), alarm)
				} else {
					victim.say("burst-with-alarm", burst, int(opcode), alarm)
				}
				victim.awaitStop()
				check(t, await(t, "the call", begin(func() error {
					if round%2 == 0 {
						return e.cq.Resize(2 * recvDepth)
					}
					return e.register(make([]byte, 8)).Close()
				})))
				// Taking the words away shows a write that comes again.
				var taken [burst]uint64
				for i := 0; op == "write" && i < burst; i++ {
					taken[i] = e.mr.Load64(8 * i)
					e.mr.Store64(8*i, 0)
				}
				victim.signal(syscall.SIGCONT)
				victim.expect("done ")

				switch op {
				case "write":
					for i, before := range taken {
						if after := e.mr.Load64(8 * i); before+after != uint64(i+1) {
							t.Fatalf("word %d got %d before the fence, and %d after it", i, before, after)
						}
					}
				case "atomic":
					if sum := e.mr.Load64(0); sum != burst {
						t.Fatalf("%d atomics added %d", burst, sum)
					}
				case "send":
					r.wantAll(s)
				default:
					l.await(victim, uint64(round*burst))
					l.refill()
				}
			}
			if n := f.Counters(); n.DaemonRequests > n.DirectRequests {
				t.Errorf("the poster did not get its lane back: %+v", n)
			}
		})
	}
}
