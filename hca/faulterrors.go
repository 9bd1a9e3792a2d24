package hca

import (
	"cmp"
	"maps"
	"slices"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
)

// findVictims returns those of the queue pairs that can be forced into error, and why any other cannot.
func (a *adapter) findVictims(nums []ib.QPN) (found []*queuePair, err error) {
	for _, num := range nums {
		switch q := a.qps[num]; {
		case q == nil:
			err = errs.Invalid("there is no qp %v; \"hcactl qps\" lists them, and after=TIME waits for one that is yet to be made", num)
		case q.machine.State() == ib.StateReset:
			err = errs.Invalid("qp %v is in RESET, where nothing can go wrong with it; connect it first", num)
		default:
			found = append(found, q)
		}
	}
	return found, err
}

// forceErrors breaks what a rule names, and calls then once its work has been flushed.
func (a *adapter) forceErrors(r *rule, then func()) {
	qps, err := a.findVictims(r.QPs)
	feeders, feederErr := a.findVictims(r.CQsOf)
	if err = cmp.Or(err, feederErr); err != nil {
		a.config.Logger.Warn("a fault missed", "rule", r.Text, "why", err)
	}
	affected := slices.Clone(qps)
	for _, q := range feeders {
		affected = slices.AppendSeq(slices.AppendSeq(affected, maps.Keys(q.sendCQ.users)), maps.Keys(q.recvCQ.users))
	}
	var clients []*client
	for _, cl := range a.clients {
		if r.ports != nil && r.ports.hasAny(cl.device.ports) && cl.broken == nil {
			cl.broken = errs.New(syscall.EIO, "%v has failed, by %v; close it, and open it anew once the fault is over", cl.device, r)
			clients, affected = append(clients, cl), slices.AppendSeq(affected, maps.Values(cl.qps))
		}
	}
	if r.Struck += uint64(len(qps) + len(feeders) + len(clients)); r.ports == nil {
		a.endRules([]*rule{r}, func() {})
	}
	a.quiesce(nil, "forcing an error", affected, func() {
		for _, cl := range clients {
			cl.failDevice()
		}
		for _, q := range feeders {
			q.failCQs(errs.New(ib.StatusFatalErr, "%v forced the completion queue into error", r))
		}
		for _, q := range qps {
			q.fail(errs.New(ib.StatusFatalErr, "%v forced the queue pair into error", r))
		}
		for _, q := range affected {
			a.reconsider(q)
		}
		then()
	})
}

func (q *queuePair) failCQs(why error) {
	for _, cq := range []*completionQueue{q.sendCQ, q.recvCQ} {
		if !q.unplugged && !cq.overrun {
			cq.broken = errs.New(syscall.EIO, "%v", why)
			cq.failFor(why)
		}
	}
}

// failDevice flushes all work. The one event stands for every queue pair's.
func (cl *client) failDevice() {
	cl.raise(event{kind: ib.EventDeviceFatal, why: cl.broken})
	for _, q := range cl.qps {
		if !q.unplugged {
			q.machine.Fail(errs.New(ib.StatusFatalErr, "%v", cl.broken))
			cl.adapter.reconsider(q)
		}
	}
}
