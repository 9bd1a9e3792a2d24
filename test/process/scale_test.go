//go:build linux

package process

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func init() {
	for name, role := range map[string]func(failer){"many qps": connectMany, "many regions": registerMany, "hub": serveMany, "spoke": obey} {
		roles[name] = func(t failer) {
			check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1024, Max: 1024}))
			role(t)
		}
	}
}

// scaled returns count, or a tenth of it under -short.
func scaled(count int) int {
	if testing.Short() {
		return count / 10
	}
	return count
}

func raceDetecting() bool {
	info, found := debug.ReadBuildInfo()
	return found && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// asClient is asRole for a client of d, with an argument.
func (d *daemon) asClient(role string, argument any) *exec.Cmd {
	cmd := withEnv(asRole(role), d.env())
	cmd.Args = append(cmd.Args, fmt.Sprint(argument))
	return cmd
}

func countArgument(t failer) int {
	count, err := strconv.Atoi(os.Args[1])
	check(t, err)
	return count
}

// defaultPair connects two queue pairs of the default sizes, whose depth is 128.
func defaultPair(a, b *end) (qps [2]*verbs.QP) {
	for i, e := range []*end{a, b} {
		var err error
		qps[i], err = e.pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: e.cq, RecvCQ: e.cq, SignalAll: true})
		check(a.t, err)
	}
	check(a.t, qps[0].Connect(qps[1].Endpoint(), nil))
	check(a.t, qps[1].Connect(qps[0].Endpoint(), nil))
	return qps
}

// connectMany sends one message on each of many queue pairs, and pauses before and after.
func connectMany(t failer) {
	lines := bufio.NewScanner(os.Stdin)
	pause := func() {
		debug.FreeOSMemory()
		fmt.Println("paused")
		lines.Scan()
	}
	ends := [2]*end{newEnd(t, ""), newEnd(t, "")}
	pause()
	pairs := make([][2]*verbs.QP, countArgument(t)/2)
	for i := range pairs {
		pairs[i] = defaultPair(ends[0], ends[1])
	}
	for i, pair := range pairs {
		for side, qp := range pair {
			to, peer := ends[1-side], pair[1-side]
			check(t, errorOf(peer.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{to.mr.SGE(0, 8)}})))
			ends[side].do(qp, verbs.SendWR{Opcode: verbs.OpSend, Inline: binary.NativeEndian.AppendUint64(nil, uint64(i))})
			if wc := to.wait(); wc.Err() != nil || wc.QPN != peer.Num() || to.mr.Load64(0) != uint64(i) {
				t.Fatalf("pair %d received %d: %+v", i, to.mr.Load64(0), wc)
			}
		}
	}
	pause()
}

func TestManyQueuePairs(t *testing.T) {
	t.Parallel()
	onBothDaemons(t, func(t *testing.T, d *daemon, direct bool) {
		count, empty := scaled(10_000), d.holdings()
		client := start(t, d.asClient("many qps", count))
		// Proportional sizes count a page once, however many map it.
		used := func() (kib int) {
			client.expect("paused")
			for _, p := range []*process{d.process, client} {
				kib += p.kib("smaps_rollup", "Pss_Shmem")
				if p != client || !raceDetecting() { // its shadow memory dwarfs the client's own
					kib += p.kib("smaps_rollup", "Pss_Anon") + p.kib("status", "VmPTE")
				}
			}
			return kib
		}
		before := used()
		client.say()
		each := float64(used()-before) / float64(count)
		t.Logf("%.1f KiB for each of %d idle queue pairs", each, count)
		if each >= 32 {
			t.Error("that is not under 32 KiB")
		}

		want := [2]uint64{0, uint64(count)}
		if direct {
			want = [2]uint64{uint64(count), 0}
		}
		if report := d.inspect(); len(report.QPs) != count || [2]uint64{report.Totals.Direct, report.Totals.Daemon} != want {
			t.Errorf("the daemon has %d queue pairs, which did %+v", len(report.QPs), report.Totals)
		}
		client.kill()
		d.awaitHoldings(empty)
	})
}

// registerMany writes to each of many regions through its own key.
func registerMany(t failer) {
	a, b := newEnd(t, ""), newEnd(t, "")
	qp := a.pair(b)
	regions := make([]*verbs.MR, countArgument(t))
	for i := range regions {
		regions[i] = b.register(make([]byte, 64))
		if i%1000 == 0 {
			fmt.Println("busy")
		}
	}
	for i, mr := range regions {
		a.do(qp, writeOf(fmt.Sprintf("%8d", i), mr.Remote().At(0)))
	}
	for i, mr := range regions {
		if got := string(mr.Bytes()[:8]); got != fmt.Sprintf("%8d", i) {
			t.Fatalf("region %d holds %q", i, got)
		}
	}
	check(t, b.dev.Close())
	fmt.Println("done")
}

func TestManyRegions(t *testing.T) {
	t.Parallel()
	count := scaled(100_000)
	client := start(t, startDaemon(t).asClient("many regions", count))
	for range count / 1000 {
		client.expect("busy")
	}
	client.expect("done")
	client.wantExit(0)
}

const messagesPerSpoke = 100

// serveMany connects to the cards on stdin, takes each peer's messages, and writes to it.
func serveMany(t failer) {
	r, lines := newReceiver(newEnd(t, ""), false), bufio.NewScanner(os.Stdin)
	check(t, r.cq.Resize(countArgument(t)*(messagesPerSpoke+1)))
	regions := map[*stream]verbs.RemoteRegion{}
	for range countArgument(t) {
		lines.Scan()
		theirs, s := parseCard(t, lines.Text()), r.follow(r.newQP())
		check(t, s.qp.Connect(theirs.Endpoint, nil))
		r.expect(s, messagesPerSpoke)
		regions[s] = theirs.Region
		fmt.Println("card", card{s.qp.Endpoint(), r.mr.Remote()})
	}
	for s := range regions {
		r.wantAll(s)
	}
	for s, region := range regions {
		r.do(s.qp, writeOf("\x01\x01\x01\x01\x01\x01\x01\x01", region.At(0)))
	}
}

func TestManyClientsOfOnePeer(t *testing.T) {
	t.Parallel()
	onBothDaemons(t, func(t *testing.T, d *daemon, direct bool) {
		spokes := make([]*peer, scaled(64))
		hub := start(t, d.asClient("hub", len(spokes)))
		for i := range spokes {
			spokes[i] = &peer{process: start(t, d.asClient("spoke", allocated))}
			hub.say(spokes[i].expect("card "))
			spokes[i].ask("connect", hub.expect("card "))
		}
		for _, p := range spokes {
			p.say("send", messagesPerSpoke)
		}
		hub.wantExit(0)
		for _, p := range spokes {
			p.expect("done ")
			if got := p.ask("load", 0); got != fmt.Sprint(0x0101010101010101) {
				t.Errorf("pid %d got the answer %s", p.pid, got)
			}
		}
		if totals := d.inspect().Totals; direct && totals.Daemon > 0 {
			t.Errorf("some requests missed the direct lane: %+v", totals)
		}
	})
}

// BenchmarkSetUp shows whether the time to make and connect queue pairs grows linearly.
func BenchmarkSetUp(b *testing.B) {
	for _, count := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("qps=", count), func(b *testing.B) {
			socket := verbstest.New(b, nil).Config().Socket
			for b.Loop() {
				x, y := newEnd(b, socket), newEnd(b, socket)
				for range count / 2 {
					defaultPair(x, y)
				}
				b.StopTimer()
				check(b, x.dev.Close())
				check(b, y.dev.Close())
				b.StartTimer()
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*count), "µs/qp")
		})
	}
}
