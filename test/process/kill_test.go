//go:build linux

package process

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

var (
	kills    = flag.Int("kills", 25, "how many clients TestRandomKills kills on each lane")
	killSeed = flag.Uint64("kill-seed", seed, "the seed of the moments at which they die")
)

// onBothDaemons runs a test against an hcad that has the direct lane, and one that has not.
func onBothDaemons(t *testing.T, test func(t *testing.T, d *daemon, direct bool)) {
	for _, lane := range []string{"direct", "daemon"} {
		t.Run(lane, func(t *testing.T) {
			test(t, startDaemon(t, fmt.Sprint("--direct=", lane == "direct")), lane == "direct")
		})
	}
}

func (d *daemon) inspect() *ctl.Report {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	report, err := ctl.Inspect(ctx, d.socket)
	check(d.t, err)
	return report
}

// ledger is a receiver that accounts for every receive of a shared queue.
type ledger struct {
	*end
	srq     *verbs.SRQ
	posted  uint64
	waiting map[uint64]int // the place of each receive's buffer, by its ID
	spare   []int
	arrived map[verbs.QPN]uint64
	flushed map[verbs.QPN]int
}

func newLedger(e *end) *ledger {
	l := &ledger{end: e, waiting: map[uint64]int{}, arrived: map[verbs.QPN]uint64{}, flushed: map[verbs.QPN]int{}}
	var err error
	l.srq, err = e.pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: recvDepth})
	check(e.t, err)
	for i := range recvDepth {
		l.spare = append(l.spare, i*messageSize)
	}
	l.refill()
	return l
}

func (l *ledger) newQP() *verbs.QP {
	qp, err := l.pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: l.cq, RecvCQ: l.cq, SRQ: l.srq, SignalAll: true})
	check(l.t, err)
	return qp
}

// refill fills the queue to its depth, so a slot that was never freed shows.
func (l *ledger) refill() {
	for _, at := range l.spare {
		l.posted++ // ID 0 is for requests
		_, err := l.srq.PostRecv(verbs.RecvWR{WRID: l.posted, SGList: []verbs.SGE{l.mr.SGE(at, messageSize)}})
		check(l.t, err)
		l.waiting[l.posted] = at
	}
	l.spare = l.spare[:0]
}

// enter checks a receive's completion.
func (l *ledger) enter(wc verbs.WC) {
	at, found := l.waiting[wc.WRID]
	first, second, number := l.mr.Load64(at), l.mr.Load64(at+8), l.arrived[wc.QPN]
	switch {
	case !found:
		l.t.Fatalf("receive %d completed twice: %+v", wc.WRID, wc)
	case wc.Status == verbs.StatusWRFlushErr:
		l.flushed[wc.QPN]++
	case wc.Err() != nil || l.flushed[wc.QPN] > 0 || wc.ByteLen != messageSize || first != number || second != ^number:
		l.t.Fatalf("message %d holds %#x, %#x: %+v", number, first, second, wc)
	default:
		l.arrived[wc.QPN]++
	}
	delete(l.waiting, wc.WRID)
	l.spare = append(l.spare, at)
}

// await enters completions until from has delivered count messages in all.
func (l *ledger) await(from *peer, count uint64) {
	for l.arrived[from.qp.Num()] < count {
		l.enter(l.wait())
	}
}

// harry keeps requests going to a peer until one fails.
func (l *ledger) harry(p *peer) {
	for i := 0; ; i++ {
		opcode := [...]verbs.Opcode{verbs.OpRDMAWrite, verbs.OpRDMARead, verbs.OpFetchAdd}[i%3]
		l.post(p.qp, verbs.SendWR{Opcode: opcode, SGList: []verbs.SGE{l.mr.SGE(regionSize-8, 8)}, Remote: p.region.At(0)})
		wc := l.wait()
		for ; wc.WRID != 0; wc = l.wait() {
			l.enter(wc)
		}
		if wc.Err() != nil {
			return
		}
		l.refill()
	}
}

// retire closes a failed queue pair as the standard says to, after its last completion.
func (l *ledger) retire(qp *verbs.QP) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for last := false; !last; {
		event, err := l.dev.GetAsyncEvent(ctx)
		check(l.t, err)
		last = event.Type == verbs.EventQPLastWQEReached && event.QP == qp
	}
	for wcs := make([]verbs.WC, 1); ; l.enter(wcs[0]) {
		n, err := l.cq.Poll(wcs)
		if check(l.t, err); n == 0 {
			break
		}
	}
	check(l.t, qp.Close())
}

func TestRandomKills(t *testing.T) { onBothDaemons(t, testRandomKills) }

func testRandomKills(t *testing.T, d *daemon, direct bool) {
	const (
		bystanderShare = 300
		latestKill     = 2_000_000 // nanoseconds
	)
	empty := d.holdings()
	l := newLedger(openEnd(t, d.socket))
	bystander := connectPeer(t, l.end, peerCommand(d.socket, allocated), l.newQP(), nil)
	before, anonymous := d.holdings(), d.kib("status", "RssAnon")

	impatient := verbs.DefaultConnectConfig()
	impatient.Timeout, impatient.RetryCount = 8, 1
	random := rand.New(rand.NewPCG(*killSeed, 0))
	var sent, fromVictims uint64
	for round := range *kills {
		victim := connectPeer(t, l.end, peerCommand(d.socket, []memory{allocated, heap}[round%2]), l.newQP(), impatient)
		if random.IntN(4) > 0 { // or else it may die while it sets its lane up
			victim.ask("send", 1)
		}
		bystander.say("send", bystanderShare)
		sent += bystanderShare
		victim.say("send-with-alarm", 1<<40, int(syscall.SIGKILL), 1+random.IntN(latestKill>>random.IntN(6)))
		l.harry(victim)
		victim.AwaitExit()
		if status := victim.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGKILL {
			t.Fatalf("round %d: the victim ended with %v", round, victim.ProcessState)
		}
		if victim.qp.Explain() == nil {
			t.Fatalf("round %d: its peer has no explanation", round)
		}
		check(t, victim.stdin.Close())
		l.retire(victim.qp)
		l.refill()
		l.await(bystander, sent)
		bystander.expect("done ")
		fromVictims += l.arrived[victim.qp.Num()]

		qps := d.inspect().QPs
		own := qps[slices.IndexFunc(qps, func(q ctl.QPReport) bool { return q.Num == uint32(bystander.qp.Num()) })]
		if own.Receives != len(l.waiting) || l.flushed[victim.qp.Num()] > 1 || l.flushed[bystander.qp.Num()] > 0 {
			t.Fatalf("round %d: %d receives have not completed, and the queue holds %d; flushed: %v", round, len(l.waiting), own.Receives, l.flushed)
		}
		l.refill()
	}

	// Whatever has not completed must really be waiting.
	bystander.say("send", recvDepth)
	l.await(bystander, sent+recvDepth)
	bystander.expect("done ")
	totals := d.inspect().Totals
	if len(l.waiting) > 0 || fromVictims == 0 || direct != (totals.Direct > 0) {
		t.Errorf("%d receives are lost, victims sent %d messages, and the lanes ran %+v", len(l.waiting), fromVictims, totals)
	}

	d.awaitHoldings(before)
	bystander.kill()
	check(t, l.dev.Close())
	d.awaitHoldings(empty)
	const heapSlack = 12 << 10 // KiB that Go's collector may keep
	grown := d.kib("status", "RssAnon") - anonymous
	if shared := d.kib("status", "RssShmem"); shared > 0 || grown > heapSlack {
		t.Errorf("the daemon keeps %d KiB of shared memory, and its own has grown by %d KiB", shared, grown)
	}
	t.Logf("%d kills: %d receives, %d filled by victims, %d flushed; %+v; the daemon grew by %d KiB",
		*kills, l.posted, fromVictims, len(l.flushed), totals, grown)
}

// holdings are what a daemon must give back.
type holdings struct{ descriptors, mappings int }

func (d *daemon) holdings() holdings {
	d.t.Helper()
	fds, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.pid))
	check(d.t, err)
	return holdings{len(fds), strings.Count(d.proc("maps"), "/memfd:")}
}

func (d *daemon) awaitHoldings(want holdings) {
	d.t.Helper()
	var got holdings
	defer func() {
		if got != want {
			d.t.Logf("it has %+v; want %+v", got, want)
		}
	}()
	eventually(d.t, "the daemon to release what dead clients held", func() bool {
		got = d.holdings()
		return got == want
	})
}

func (p *process) proc(file string) string {
	p.t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.pid, file))
	check(p.t, err)
	return string(text)
}

// kib sums fields of one of p's files in /proc.
func (p *process) kib(file string, fields ...string) (sum int) {
	p.t.Helper()
	text := p.proc(file)
	for _, field := range fields {
		var n int
		_, rest, _ := strings.Cut(text, "\n"+field+":")
		if _, err := fmt.Sscan(rest, &n); err != nil {
			p.t.Fatalf("%s has no %s: %v", file, field, err)
		}
		sum += n
	}
	return sum
}
