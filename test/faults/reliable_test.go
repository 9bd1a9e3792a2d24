//go:build linux

package faults

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// mix runs sends, writes, reads and atomics of up to longest bytes, a window at a time, and wants each to
// complete once, in order, and with the right data. It calls meanwhile while each window is in flight.
func mix(t *testing.T, a, b *verbstest.End, operations, longest int, meanwhile func()) {
	t.Helper()
	window := min(250, len(a.MR.Bytes())/longest-1)
	dice, noise := rand.New(rand.NewPCG(1, 2)), rand.NewChaCha8([32]byte{})
	here, there, counter := a.MR.Bytes(), b.MR.Bytes(), window*longest
	added := b.MR.Load64(counter)
	for done := 0; done < operations; done += window {
		_, _ = noise.Read(here[:counter])
		_, _ = noise.Read(there[:counter])
		wrs, wanted := make([]verbs.SendWR, window), make([][]byte, window)
		for i := range wrs {
			at, size := i*longest, 1+dice.IntN(longest>>dice.IntN(8))
			wr := verbs.SendWR{WRID: uint64(done + i), Flags: verbs.SendSignaled, Remote: b.MR.Remote().At(uint64(at))}
			wr.Opcode, wanted[i] = []verbs.Opcode{verbs.OpSend, verbs.OpRDMAWrite, verbs.OpRDMARead, verbs.OpFetchAdd}[dice.IntN(4)], slices.Clone(here[at:at+size])
			switch wr.Opcode {
			case verbs.OpSend:
				must[int](t)(b.QP.PostRecv(verbs.RecvWR{WRID: wr.WRID, SGList: []verbs.SGE{b.MR.SGE(at, longest)}}))
			case verbs.OpRDMARead:
				copy(wanted[i], there[at:])
			case verbs.OpFetchAdd:
				wr.Remote, wr.Add, size = b.MR.Remote().At(uint64(counter)), 1, 8
			}
			wr.SGList = []verbs.SGE{a.MR.SGE(at, size)}
			wrs[i] = wr
		}
		must[int](t)(a.QP.PostSend(wrs...))
		meanwhile()
		for i, wr := range wrs {
			if wc := a.Wait(); wc.Err() != nil || wc.WRID != wr.WRID {
				t.Fatalf("request %d completed with %v in place of %d: %v", wc.WRID, wc.Status, wr.WRID, a.QP.Explain())
			}
			if wr.Opcode == verbs.OpSend {
				if wc := b.Wait(); wc.Err() != nil || wc.WRID != wr.WRID || wc.ByteLen != len(wanted[i]) {
					t.Fatalf("receive %d completed as %+v", wr.WRID, wc)
				}
			}
			if at := i * longest; wr.Opcode == verbs.OpFetchAdd {
				if got := a.MR.Load64(at); got != added {
					t.Fatalf("request %d fetched %d; want %d", wr.WRID, got, added)
				}
				added++
			} else if !bytes.HasPrefix(here[at:], wanted[i]) || !bytes.HasPrefix(there[at:], wanted[i]) {
				t.Fatalf("request %d, a %v, left the wrong data", wr.WRID, wr.Opcode)
			}
		}
	}
	for _, e := range []*verbstest.End{a, b} {
		if n, err := e.CQ.Poll(make([]verbs.WC, 1)); n > 0 || err != nil {
			t.Errorf("%d completions are left over (%v)", n, err)
		}
	}
}

func TestSeededLossDuplicationAndReordering(t *testing.T) {
	cfg := patient()
	cfg.Connect.PathMTU, cfg.Connect.Timeout = verbs.MTU1024, 12
	operations := 10_000
	if testing.Short() {
		operations = 1000
	}
	everywhere(t, cfg, func(t *testing.T, s setting) {
		var all []*verbstest.Fault
		for _, f := range slices.Compact([]*verbstest.Fabric{s.near, s.far}) {
			for _, rule := range []string{"drop:rate=0.5%", "duplicate:rate=1%", "reorder:rate=0.5%", "corrupt:rate=0.2%"} {
				all = append(all, f.Inject(rule))
			}
		}
		mix(t, s.a, s.b, operations, 4096, func() {})
		for i, rule := range all {
			if rule.Struck() == 0 && !testing.Short() {
				t.Errorf("rule %d never struck", i)
			}
		}
	})
}

func TestFaultsInStrictMode(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Strict: true, Seed: 1, Faults: []string{"drop:rate=1%", "duplicate:rate=1%", "reorder:rate=1%"}})
	a, b := f.Pair(patient())
	exchange(t, a, b, 500)
	if drops(t, f, "injected") == 0 {
		t.Error("nothing was lost")
	}
}

// Each change moves the connection between whole messages and single packets.
func TestRulesComeAndGoUnderTraffic(t *testing.T) {
	cfg := patient()
	cfg.Size = 8 << 20
	everywhere(t, cfg, func(t *testing.T, s setting) {
		var on []*verbstest.Fault
		mix(t, s.a, s.b, 600, 256<<10, func() {
			for _, rule := range on {
				rule.Remove()
			}
			if on != nil {
				on = nil
			} else {
				on = append(on, s.near.Inject("drop:rate=0.2%"), s.far.Inject("duplicate:rate=1%"))
			}
		})
	})
}

func TestSameSeedMakesTheSameDecisions(t *testing.T) {
	const count = 400
	// Neither the pace, nor other traffic, nor the kind of port may matter.
	run := func(f *verbstest.Fabric, atATime int, disturbed bool) []int {
		a, b := f.Pair(datagrams())
		other, _ := f.Pair(datagrams())
		only := fmt.Sprint(",qp=", a.QP.Num())
		loss, twins := f.Inject("drop:rate=10%"), f.Inject("duplicate:rate=10%"+only)
		receive(t, b, 2*count)
		for n := 0; n < count; n += atATime {
			if send(t, a, n, atATime); disturbed {
				send(t, other, 0, 1)
			}
			succeed(t, a, atATime)
		}
		loss.Remove()
		twins.Remove()
		send(t, a, count, 1)
		var numbers []int
		for !slices.Contains(numbers, count) {
			numbers = append(numbers, received(t, b, 1)...)
		}
		if loss.Struck() == 0 || twins.Struck() == 0 {
			t.Error("a rule never struck")
		}
		return numbers
	}
	first := run(verbstest.New(t, &hca.Config{Seed: 7}), count, false)
	for name, f := range map[string]*verbstest.Fabric{
		"plain": verbstest.New(t, &hca.Config{Seed: 7}), "fabric": verbstest.New(t, &hca.Config{Seed: 7, Fabric: tree}),
		"RoCE": verbstest.NewRoCE(t, &hca.Config{Seed: 7}),
	} {
		if again := run(f, 4, true); !slices.Equal(first, again) {
			t.Errorf("%s: one seed let %v arrive, and then %v", name, first, again)
		}
	}
	if slices.Equal(first, run(verbstest.New(t, &hca.Config{Seed: 8}), count, false)) {
		t.Error("another seed made the same decisions")
	}
}

func TestMPIUnderLoss(t *testing.T) {
	const ranks, length = 4, 50_000
	f := verbstest.New(t, &hca.Config{Fabric: tree, Faults: []string{"../../examples/fabrics/lossy.toml"}})
	var cfg mpi.Config
	for _, host := range f.Hosts() {
		cfg.Devices = append(cfg.Devices, f.On(host).Open(""))
	}
	rig.Check(t, mpi.Run(deadline(t), ranks, &cfg, func(c *mpi.Comm) error {
		own, sums := make([]int64, length), make([]int64, length)
		for round := range 2 {
			for i := range own {
				own[i] = int64(i*round + c.Rank())
			}
			if err := mpi.Allreduce(c, own, sums, mpi.Sum[int64]()); err != nil {
				return err
			}
			for i, sum := range sums {
				if sum != int64(ranks*i*round+ranks*(ranks-1)/2) {
					return fmt.Errorf("in round %d, sum %d is %d", round, i, sum)
				}
			}
		}
		return nil
	}))
	if list := rules(t, f); list.Seed != 7 || list.Rules[0].Struck == 0 {
		t.Errorf("the faults are %+v; want the file's seed, and losses", list)
	}
}
