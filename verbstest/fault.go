package verbstest

import (
	"context"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/show"
)

// Fault is a rule that a test has given to its fabric.
type Fault struct {
	fabric  *Fabric
	id      uint32
	removed bool
	struck  uint64 // when it was removed
}

// Inject adds a rule, such as "drop:rate=1%" or "fail:verb=create_cq,nth=3", and logs the seed.
// Unless the rule says "after", it holds when Inject returns. It lasts at most until the test ends.
func (f *Fabric) Inject(rule string) *Fault {
	f.t.Helper()
	id, err := ctl.AddFault(context.Background(), f.running.Socket(), rule)
	f.check(err)
	f.logSeed(true)
	return &Fault{fabric: f, id: id}
}

// Struck returns how many packets, calls or objects the rule has struck, or how often it has taken its links down.
func (f *Fault) Struck() uint64 {
	f.fabric.t.Helper()
	for _, r := range f.fabric.faults().Rules {
		if r.ID == f.id {
			f.struck = r.Struck
		}
	}
	return f.struck
}

// Remove ends the rule. What it has forced into error stays so. A second call does nothing.
func (f *Fault) Remove() {
	f.fabric.t.Helper()
	if !f.removed {
		f.struck, f.removed = f.Struck(), true
		f.fabric.check(ctl.RemoveFault(context.Background(), f.fabric.running.Socket(), f.id))
	}
}

func (f *Fabric) faults() *ctl.Faults {
	f.t.Helper()
	faults, err := ctl.ListFaults(context.Background(), f.running.Socket())
	f.check(err)
	return faults
}

// logSeed logs the seed once, if it is in use or there is a fault.
func (f *Fabric) logSeed(inUse bool) {
	f.t.Helper()
	if faults := f.faults(); (inUse || len(faults.Rules) > 0) && !f.seedLogged.Swap(true) {
		f.t.Logf("verbstest: the seed is %d; set hca.Config.Seed to repeat this run", faults.Seed)
	}
}

// endFaults keeps the rules from failing the clean-up.
func (f *Fabric) endFaults() {
	if rules := f.faults().Rules; len(rules) > 0 {
		if f.logSeed(true); f.t.Failed() {
			f.t.Logf("verbstest: faults:\n%s", show.Faults(rules))
		}
		f.check(ctl.RemoveFault(context.Background(), f.running.Socket(), ctl.AllFaults))
	}
}
