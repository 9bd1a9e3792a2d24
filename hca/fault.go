package hca

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/fault"
	"github.com/softhca/softhca/internal/qp"
)

// maxFaults bounds what each packet is checked against.
const maxFaults = 256

// faults are a daemon's rules. While there is none, each list is empty, and that is all that anything looks at.
type faults struct {
	rules      []*rule
	lastRule   uint32
	seedLogged bool
	created    map[*host]uint64 // queue pairs ever

	// Those that are active, by where they act.
	onPackets, onLinks, partitions, onCalls []*rule

	damage *rule     // of the packet that is being handed over
	again  qp.Packet // its duplicate
}

// rule is a fault, with its names found in the fabric.
//
//	waiting --after--> active --for, count or removal--> over
type rule struct {
	fault.Judge
	id    uint32
	state string
	why   error // of a packet that it loses

	links        []int   // in order
	ports, to    portSet // by its hosts or devices, and by its receivers
	timer, phase timer   // on the fabric's clock: for its state, and for flapping
	holding      bool    // its links down
	slowed       bool    // it has said that it cannot flap so fast
}

func (r *rule) String() string { return fmt.Sprintf("fault %d (%s)", r.id, r.Text) }

// needPackets reports whether a rule has to see packets one by one.
func (f *faults) needPackets() bool { return len(f.onPackets)+len(f.onLinks)+len(f.partitions) > 0 }

// loadFaults adds those of Config.Faults to the fabric file's.
func (s *settings) loadFaults() error {
	for _, name := range s.Faults {
		file, err := fault.Load(name)
		if err != nil {
			return err
		}
		s.Seed, s.rules = cmp.Or(s.Seed, file.Seed), append(s.rules, file.Faults...)
	}
	return nil
}

// startFaults starts the configured rules once all have passed their checks.
func (a *adapter) startFaults() error {
	a.faults.created = map[*host]uint64{}
	for _, given := range a.config.rules {
		if _, err := a.newRule(given.Text); err != nil {
			return fault.Locate(given, err)
		}
	}
	if a.config.Strict {
		a.logSeed()
	}
	for _, r := range a.faults.rules {
		a.startRule(r, func() {})
	}
	return nil
}

// logSeed warns, so that every log of a run that may need repeating has the seed.
func (a *adapter) logSeed() {
	if !a.faults.seedLogged {
		a.faults.seedLogged = true
		a.config.Logger.Warn("give this seed to repeat the run", "seed", a.config.Seed)
	}
}

func (a *adapter) newRule(text string) (*rule, error) {
	f := &a.faults
	if len(f.rules) >= maxFaults {
		return nil, errs.New(syscall.ENOMEM, "the limit of %d faults is reached; remove some, since those that are over count too", maxFaults)
	}
	parsed, err := fault.Parse(text)
	if err != nil {
		return nil, err
	}
	r := &rule{id: f.lastRule + 1, state: ctl.FaultWaiting}
	r.Rule, r.Salt = parsed, fault.Occasion(a.config.Seed).And(uint64(r.id))
	if err := a.findNames(r); err != nil {
		return nil, fault.Blame(text, err)
	}
	r.why = lossBy(r)
	f.lastRule, f.rules = r.id, append(f.rules, r)
	return r, nil
}

// startRule calls then once the rule holds, or has been scheduled.
func (a *adapter) startRule(r *rule, then func()) {
	a.logSeed()
	a.config.Logger.Info("fault added", "id", r.id, "rule", r.Text)
	r.timer.fire = func() {
		if r.state == ctl.FaultWaiting {
			a.activate(r, func() {})
		} else {
			a.endRules([]*rule{r}, func() {})
		}
		a.settle()
	}
	if r.After == 0 {
		a.activate(r, then)
		return
	}
	a.retries.set(&r.timer, a.clock+r.After)
	then()
}

func (a *adapter) activate(r *rule, then func()) {
	if r.state = ctl.FaultActive; r.For > 0 {
		a.retries.set(&r.timer, a.clock+r.For)
	}
	a.sortRules()
	switch r.Kind {
	case fault.Fail:
		then()
	case fault.Error:
		a.forceErrors(r, then)
	case fault.Down, fault.Flap:
		a.startOutage(r)
		a.setModelled(true, then)
	default:
		a.setModelled(true, then)
	}
}

// strikes decides about a packet or a call that r selects.
func (a *adapter) strikes(r *rule, o fault.Occasion) bool {
	struck := r.Strikes(o)
	if struck && r.Spent() {
		a.retries.set(&r.timer, a.clock) // not at once: its list is being read
	}
	return struck
}

// endRules calls then once their links are up again.
func (a *adapter) endRules(rules []*rule, then func()) {
	var released []int
	for _, r := range rules {
		r.state = ctl.FaultOver
		a.retries.set(&r.timer, 0)
		a.retries.set(&r.phase, 0)
		if r.holding {
			a.hold(r, false)
			released = append(released, r.links...)
		}
	}
	a.sortRules()
	slices.Sort(released)
	a.reviewLinks(slices.Compact(released), then)
}

// sortRules puts the active rules where they act.
func (a *adapter) sortRules() {
	f := &a.faults
	for _, r := range f.onPackets {
		a.watch(r, false)
	}
	f.onPackets, f.onLinks, f.partitions, f.onCalls = nil, nil, nil, nil
	for _, r := range f.rules {
		switch {
		case r.state != ctl.FaultActive:
		case r.Kind.StrikesPackets():
			f.onPackets = append(f.onPackets, r)
			a.watch(r, true)
		case r.Kind == fault.Down, r.Kind == fault.Flap:
			f.onLinks = append(f.onLinks, r)
		case r.Kind == fault.Partition:
			f.partitions = append(f.partitions, r)
		default:
			f.onCalls = append(f.onCalls, r)
		}
	}
}

func (a *adapter) watch(r *rule, on bool) {
	for _, link := range r.links {
		a.subnet.Watch(link, on)
	}
}

var errNotYourFaults = errs.New(syscall.EPERM, "only root and the daemon's own user may see or change its faults, which all users share")

func (s *session) addFault(c *call, text ctl.Text) error {
	if !s.user.isAdmin() {
		return errNotYourFaults
	}
	r, err := s.adapter.newRule(string(text))
	if err != nil {
		return err
	}
	s.adapter.startRule(r, func() { _ = c.reply(ctl.Handle{Handle: r.id}) })
	return nil
}

func (s *session) removeFault(c *call, request ctl.Handle) error {
	if !s.user.isAdmin() {
		return errNotYourFaults
	}
	a := s.adapter
	var kept, removed []*rule
	for _, r := range a.faults.rules {
		if request.Handle != r.id && request.Handle != ctl.AllFaults {
			kept = append(kept, r)
			continue
		}
		removed = append(removed, r)
		a.config.Logger.Info("fault removed", "id", r.id, "rule", r.Text, "struck", r.Struck)
	}
	if len(removed) == 0 && request.Handle != ctl.AllFaults {
		return errs.New(syscall.ENOENT, "there is no fault %d; \"hcactl fault list\" shows their numbers", request.Handle)
	}
	a.faults.rules = kept
	a.endRules(removed, func() { _ = c.reply() })
	return nil
}

func (s *session) listFaults(c *call, _ nothing) error {
	if !s.user.isAdmin() {
		return errNotYourFaults
	}
	list := ctl.Faults{Seed: s.adapter.config.Seed}
	for _, r := range s.adapter.faults.rules {
		list.Rules = append(list.Rules, ctl.FaultReport{ID: r.id, Rule: r.Text, State: r.state, Struck: r.Struck, Seed: list.Seed})
	}
	return c.replyJSON(list)
}
