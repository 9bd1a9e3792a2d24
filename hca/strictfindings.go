package hca

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/words"
)

// keptFindings is how many are kept in words until they are taken. All are counted.
const keptFindings = 64

// find records a finding. num is 0 if it concerns no one queue pair.
func (s *strictClient) find(kind string, num ib.QPN, format string, args ...any) {
	if slices.Contains(s.adapter.config.Waive, kind) {
		return
	}
	e, u := ctl.ErrorReport{Kind: ctl.Finding, PID: s.pid, QPN: uint32(num), Why: kind + ": " + fmt.Sprintf(format, args...)}, &s.user.strict
	u.findings++
	if u.untaken.Total++; len(u.untaken.First) < keptFindings {
		u.untaken.First = append(u.untaken.First, e)
	}
	s.user.explain(e)
}

// noticeEnds is for an asker who may have seen a process end, which the loop has yet to.
func (a *adapter) noticeEnds(wanted func(*session) bool) {
	for _, s := range a.sessions {
		if s.client != nil && s.client.strict != nil && wanted(s) && s.fd.HungUp() {
			s.end()
		}
	}
}

func (s *session) takeFindings(c *call, _ nothing) error {
	s.adapter.noticeEnds(func(other *session) bool { return other.user == s.user && other != s })
	found := s.user.strict.untaken
	s.user.strict.untaken = ctl.Findings{}
	return c.replyJSON(found)
}

func (r *request) String() string {
	what := "receive"
	if r.opcode != 0 {
		what = r.opcode.String()
	}
	return fmt.Sprintf("request %d (%s of %d B at %#x)", r.id, what, rules.Length(r.list), r.list[0].Addr)
}

func (s *strictClient) reportChange(r *request) {
	s.find(ctl.BufferChanged, r.qp.num, "the buffer of %v changed after it was posted; leave it alone until the request completes, or send it inline", r)
}

// withdrawing comes before a region goes, and with it the way to its poison.
func (s *strictClient) withdrawing(key ib.LKey) {
	var first *request
	count := 0
	for r := range s.using[key] {
		if r.qp != nil {
			r.qp.retireFinished()
		}
	}
	for r := range s.using[key] {
		if s.unclaim(r); r.needsBuffer() {
			if count++; first == nil || r.id < first.id {
				first = r
			}
		}
	}
	if delete(s.using, key); first == nil {
		return
	}
	var num ib.QPN
	if first.qp != nil {
		num = first.qp.num
	}
	s.find(ctl.RegionInUse, num, "the region with lkey %#x was deregistered under %v, of %d posted there; "+
		"first wait for their completions, or move the queue pair to ERR or close it", uint32(key), first, count)
}

// needsBuffer reports whether the adapter may yet touch r's memory, for all that its program can know.
func (r *request) needsBuffer() bool {
	if r.qp == nil {
		return r.srq.qps > 0
	}
	return r.qp.machine.State() != ib.StateErr && !r.mayHaveArrived()
}

// reportLeftOpen comes as the client goes.
func (s *strictClient) reportLeftOpen() {
	var left []string
	for kind, count := range map[string]int{
		"queue pair": len(s.qps), "completion queue": len(s.cqs), "shared receive queue": len(s.srqs), "region": len(s.regions),
		"window": len(s.windows), "address handle": len(s.ahs), "completion channel": len(s.channels), "protection domain": len(s.pds),
	} {
		if count > 0 {
			left = append(left, words.Counted(count, kind))
		}
	}
	// librdmacm keeps a domain for the life of its process, which no program can close.
	if slices.Sort(left); len(left) == 0 || s.terse && s.dead && len(left) == 1 && len(s.pds) == 1 {
		return
	}
	var num ib.QPN
	if len(s.qps) > 0 {
		num = slices.Min(slices.Collect(maps.Keys(s.qps)))
	}
	when := "was closed"
	if s.dead {
		when = "was abandoned by its process"
	}
	s.find(ctl.LeftOpen, num, "device %s %s with %s; close those first", s.device.name, when, strings.Join(left, ", "))
}

// cqLoad is how many completions a queue must be ready for. A receive queue counts in full once it is in use,
// and a shared one only once. So does a send queue that signals all; any other counts by its signaled requests.
type cqLoad struct {
	need     int
	srqs     map[*sharedQueue]int // how many queue pairs bring each
	reported bool
}

func (q *strictQP) loadOf(cq *completionQueue) *cqLoad {
	loads := q.client.strict.loads
	if loads[cq] == nil {
		loads[cq] = &cqLoad{srqs: map[*sharedQueue]int{}}
	}
	return loads[cq]
}

func (q *strictQP) feedSend(r *request) {
	switch {
	case !q.signalAll:
		r.signaled = true
		q.feed(q.sendCQ, 1, r.id)
	case !q.feedsSend:
		q.feedsSend = true
		q.feed(q.sendCQ, q.layout.SendDepth, r.id)
	}
}

func (q *strictQP) feedRecv(id uint64) {
	if q.feedsRecv {
		return
	}
	if q.feedsRecv = true; q.srq == nil {
		q.feed(q.recvCQ, q.layout.RecvDepth, id)
		return
	}
	load := q.loadOf(q.recvCQ)
	if load.srqs[q.srq]++; load.srqs[q.srq] == 1 {
		q.feed(q.recvCQ, q.srq.layout.Depth, id)
	}
}

func (q *strictQP) feed(cq *completionQueue, more uint32, id uint64) {
	load := q.loadOf(cq)
	if load.need += int(more); load.need > int(cq.layout.Depth) && !load.reported {
		load.reported = true
		q.client.strict.find(ctl.SmallCQ, q.num, "with request %d, the queues that feed a completion queue of %s can put %d in it; "+
			"make it as deep as they are together", id, words.Counted(cq.layout.Depth, "entry"), load.need)
	}
}

func (q *strictQP) stopFeeding() {
	if q.feedsSend {
		q.loadOf(q.sendCQ).need -= int(q.layout.SendDepth)
	}
	if q.feedsRecv {
		if load := q.loadOf(q.recvCQ); q.srq == nil {
			load.need -= int(q.layout.RecvDepth)
		} else if load.srqs[q.srq]--; load.srqs[q.srq] == 0 {
			load.need -= int(q.srq.layout.Depth)
			delete(load.srqs, q.srq)
		}
	}
	q.feedsSend, q.feedsRecv = false, false
}
