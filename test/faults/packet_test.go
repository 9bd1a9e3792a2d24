//go:build linux

package faults

import (
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestDropTheThirdPacket(t *testing.T) {
	fabric := verbstest.New(t, nil)
	a, b := fabric.Pair(patient())

	loss := fabric.Inject("drop:opcode=send,nth=3")
	exchange(t, a, b, 10)
	if loss.Struck() != 1 {
		t.Error("no packet was lost")
	}
	loss.Remove()

	wantStruck(t, loss, 1)
	for _, e := range []*verbstest.End{a, b} {
		wantWords(t, must[string](t)(e.QP.LastDrop()), "a send packet", "fault 1 (drop:opcode=send,nth=3)")
	}
	rig.Eventually(t, "the direct lane to open again", func() bool {
		exchange(t, a, b, 1)
		return fabric.Counters().DirectRequests > 0
	})
}

// Datagrams show what a reliable connection would mend.
func TestWhatEachKindDoes(t *testing.T) {
	for rule, want := range map[string]struct {
		numbers []int
		cause   string
	}{
		"drop:nth=2":               {[]int{0, 2, 3}, "injected"},
		"drop:link=SIDE,nth=2":     {[]int{0, 2, 3}, "injected"},
		"corrupt:nth=2":            {[]int{0, 2, 3}, "bad_icrc"},
		"duplicate:skip=1,count=2": {[]int{0, 1, 1, 2, 2, 3}, ""},
		"reorder:nth=2,by=400ms":   {[]int{0, 2, 3, 1}, ""},
	} {
		t.Run(rule, func(t *testing.T) {
			everywhere(t, datagrams(), func(t *testing.T, s setting) {
				s.near.Inject(strings.Replace(rule, "SIDE", s.side, 1))
				receive(t, s.b, 8)
				send(t, s.a, 0, 4)
				if got := received(t, s.b, len(want.numbers)); !slices.Equal(got, want.numbers) {
					t.Errorf("%v arrived; want %v", got, want.numbers)
				}
				if want.cause == "" {
					return
				}
				counter := map[string]*verbstest.Fabric{"injected": s.near, "bad_icrc": s.far}[want.cause]
				if n := drops(t, counter, want.cause); n != 1 {
					t.Errorf("%s is %d; want 1", want.cause, n)
				}
				wantWords(t, must[string](t)(s.a.QP.LastDrop()), "fault 1 (")
			})
		})
	}
}

func TestDelayKeepsOrderAndTakesItsTime(t *testing.T) {
	cfg := quick()
	cfg.Type = verbs.UC // which would drop a message that has been overtaken
	everywhere(t, cfg, func(t *testing.T, s setting) {
		delay, began := s.near.Inject("delay:by=20ms,nth=2"), s.b.Device.Now()
		exchange(t, s.a, s.b, 4)
		if took := s.b.Device.Now() - began; took < 20e6 {
			t.Errorf("all arrived after %d ns", took)
		}
		wantStruck(t, delay, 1)
	})
}

func TestGivingUpNamesTheRule(t *testing.T) {
	for _, rule := range []string{"drop:opcode=send", "corrupt:opcode=send", "down:link=SIDE", "partition:hosts=SIDE"} {
		t.Run(rule, func(t *testing.T) {
			everywhere(t, quick(), func(t *testing.T, s setting) {
				rule := strings.Replace(rule, "SIDE", s.side, 1)
				s.near.Inject(rule)
				receive(t, s.b, 1)
				wantGivingUp(t, s.a, rule)
				report := must[*ctl.Report](t)(ctl.Inspect(t.Context(), s.near.Config().Socket))
				if !slices.ContainsFunc(report.Errors, func(e ctl.ErrorReport) bool { return e.Kind == ctl.Dropped && strings.Contains(e.Why, rule) }) {
					t.Errorf("no drop is explained in %+v", report.Errors)
				}
			})
		})
	}
	t.Run("lost acknowledgements", func(t *testing.T) {
		f := verbstest.New(t, nil)
		a, b := f.Pair(quick())
		f.Inject("drop:opcode=ack")
		receive(t, b, 1)
		wantGivingUp(t, a, "drop:opcode=ack")
		succeed(t, b, 1)
	})
}

func TestSelectors(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Fabric: tree})
	cfg := quick()
	cfg.Connect.Timeout = 20 // so that nothing is sent twice
	a, b := f.On("host0").PairWith(f.On("host3"), cfg)
	c, d := f.On("host1").PairWith(f.On("host0"), cfg)
	want := map[*verbstest.Fault]uint64{}
	names := map[*verbstest.Fault]string{}
	for selector, packets := range map[string]uint64{
		"rate=100%": 10, "rate=0": 0, "after=1h": 0,
		"opcode=send": 2, "opcode=write": 1, "opcode=read": 1, "opcode=atomic": 1, "opcode=ack": 3,
		"opcode=read_response,atomic_response": 2, "opcode=cm": 0,
		fmt.Sprint("qp=", a.QP.Num()): 4, fmt.Sprintf("qp=%d,%d", c.QP.Num(), d.QP.Num()): 2,
		"host=host0": 5, "host=host2": 0, "to=host3/hca0/1": 4, "host=host0,to=host1": 1,
		"link=host3": 8, "link=host1:leaf0": 2, "link=leaf0": 20, "link=host0,opcode=send": 2,
	} {
		rule := f.Inject("delay:by=1us," + selector)
		want[rule], names[rule] = packets, selector
	}
	exchange(t, a, b, 1)
	exchange(t, c, d, 1)
	for _, op := range []verbs.Opcode{verbs.OpRDMAWrite, verbs.OpRDMARead, verbs.OpFetchAdd} {
		must[int](t)(a.QP.PostSend(verbs.SendWR{Opcode: op, Flags: verbs.SendSignaled, SGList: []verbs.SGE{a.MR.SGE(0, 8)}, Remote: b.MR.Remote().At(0)}))
		succeed(t, a, 1)
	}
	for rule, packets := range want {
		if got := rule.Struck(); got != packets {
			t.Errorf("%s selected %d packets; want %d", names[rule], got, packets)
		}
	}
}

func TestConnectionManagerRepeatsWhatIsLost(t *testing.T) {
	cfg := &hca.Config{CMTimeout: 2e9}
	plain := verbstest.New(t, cfg)
	for name, ends := range map[string][2]*verbstest.Fabric{"plain": {plain, plain}, "RoCE": {verbstest.NewRoCE(t, cfg), verbstest.NewRoCE(t, cfg)}} {
		t.Run(name, func(t *testing.T) {
			client, server, ctx := ends[0], ends[1], deadline(t)
			loss, damage := client.Inject("drop:opcode=cm,nth=1"), client.Inject("corrupt:opcode=cm,nth=1")
			server.Inject("duplicate:opcode=cm")
			address := netip.AddrPortFrom(server.Addr(), 7471).String()
			listener := must[*rdmacm.StreamListener](t)(rdmacm.ListenStream(ctx, address, &rdmacm.Config{Socket: server.Config().Socket}))
			defer listener.Close()
			served := make(chan error)
			go func() {
				conn, err := listener.Accept()
				if err == nil {
					_, _ = io.WriteString(conn, "hello")
					err = conn.Close()
				}
				served <- err
			}()
			conn := must[*rdmacm.Conn](t)(rdmacm.Dial(ctx, address, &rdmacm.Config{Socket: client.Config().Socket}))
			wantWords(t, string(must[[]byte](t)(io.ReadAll(conn))), "hello")
			rig.Check(t, conn.Close())
			rig.Check(t, <-served)
			wantStruck(t, loss, 1)
			wantStruck(t, damage, 1)
			if n := drops(t, server, "bad_icrc"); n != 1 {
				t.Errorf("bad_icrc is %d; want 1", n)
			}
		})
	}
}

func TestSteadyLossIsQuiet(t *testing.T) {
	var log rig.Output
	f := verbstest.New(t, &hca.Config{Logger: log.Logger(slog.LevelInfo)})
	a, _ := f.Pair(datagrams())
	loss := f.Inject("drop")
	send(t, a, 0, 1000)
	rig.Eventually(t, "every loss to be counted", func() bool { return drops(t, f, "injected") == 1000 })
	wantStruck(t, loss, 1000)
	if lines := strings.Count(log.String(), "packet dropped"); lines != 1 {
		t.Errorf("%d losses were logged; want 1", lines)
	}
	if told := must[*ctl.Report](t)(ctl.Inspect(t.Context(), f.Config().Socket)).Errors; len(told) != 1 || told[0].Count != 1000 {
		t.Errorf("the explanations are %+v; want one, 1000 times", told)
	}
}

// A stream that never pauses leaves no moment at which the subnet is empty by itself.
func TestPacketPathClosesUnderTraffic(t *testing.T) {
	f := verbstest.New(t, nil)
	cfg := patient()
	a, b := f.Pair(cfg)
	rule := f.Inject("duplicate:opcode=cm")
	packets := func() uint64 {
		var status fabric.Status
		rig.Check(t, ctl.Ask(t.Context(), f.Config().Socket, ctl.OpFabric, nil, &status))
		return status.Links[0].From[0].Packets
	}
	const window = 1000
	write := verbs.SendWR{Opcode: verbs.OpRDMAWrite, Flags: verbs.SendSignaled, SGList: []verbs.SGE{a.MR.SGE(0, cfg.Size)}, Remote: b.MR.Remote().At(0)}
	must[int](t)(a.QP.PostSend(slices.Repeat([]verbs.SendWR{write}, window)...))
	succeed(t, a, 1)
	rule.Remove()
	before := packets()
	succeed(t, a, window-1)
	if since, message := packets()-before, uint64(cfg.Size/4096); since > message {
		t.Errorf("%d packets went one by one after the rule had gone", since)
	}
}

func TestShortPacketsInFlightTakeLittleMemory(t *testing.T) {
	const count, size = 1000, 300
	f := verbstest.New(t, nil)
	a, b := f.Pair(datagrams())
	rule := f.Inject("delay:by=10s")
	held := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := held()
	datagram := verbs.SendWR{Opcode: verbs.OpSend, Flags: verbs.SendSignaled, SGList: []verbs.SGE{a.MR.SGE(0, size)}, UD: a.Peer}
	must[int](t)(a.QP.PostSend(slices.Repeat([]verbs.SendWR{datagram}, count)...))
	succeed(t, a, count)
	wantStruck(t, rule, count)
	if each := (held() - before) / count; each > 2048 {
		t.Errorf("a packet of %d B takes %d B", size, each)
	}

	// Nor do they hold up others once their rule has gone.
	rule.Remove()
	exchange(t, b, a, 1)
}
