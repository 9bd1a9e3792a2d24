package hca

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/sys"
)

// inspect answers with a report, in a file because it may be of any size.
func (s *session) inspect(c *call, _ nothing) error {
	text, err := json.Marshal(s.adapter.report())
	if err != nil {
		return err
	}
	file, err := sys.NewMemoryFile("softhca-report", 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.CopyAt(text, 0, true); err != nil {
		return err
	}
	return c.replyWith([]sys.FD{file}, ctl.Blob{Length: uint64(len(text))})
}

func (a *adapter) report() *ctl.Report {
	r := &ctl.Report{Totals: a.retired}
	for _, cl := range a.clients {
		r.Clients = append(r.Clients, ctl.ClientReport{
			PID: cl.pid, Device: cl.device.name, Direct: cl.direct, ByPID: cl.byPID, PDs: len(cl.pds), Channels: len(cl.channels),
		})
		for _, mr := range cl.regions {
			r.MRs = append(r.MRs, ctl.MRReport{PID: cl.pid, Addr: mr.Addr, Length: mr.Length, Access: mr.Access.String(), Shared: mr.Shared})
		}
		for _, handle := range slices.Sorted(maps.Keys(cl.cqs)) {
			cq := cl.cqs[handle]
			r.CQs = append(r.CQs, ctl.CQReport{PID: cl.pid, Handle: handle, Depth: int(cq.layout.Depth), Overrun: cq.overrun})
		}
		for _, num := range slices.Sorted(maps.Keys(cl.qps)) {
			report := cl.qps[num].report()
			r.QPs = append(r.QPs, report)
			r.Totals.Add(report.Counters)
		}
	}
	return r
}

func (q *queuePair) report() ctl.QPReport {
	q.catchUp()
	r := ctl.QPReport{
		PID: q.client.pid, Num: uint32(q.num), State: q.machine.State().String(), Peer: uint32(q.dest), Counters: q.counters(),
	}
	if why := q.machine.Failure(); why != nil {
		r.Failure = why.Error()
	}
	return r
}

func (q *queuePair) counters() ctl.Counters {
	stats := q.machine.Stats()
	return ctl.Counters{Direct: q.direct, Daemon: stats.Requests - q.direct, RNRNAKs: stats.RNRNAKsReceived, Timeouts: stats.Timeouts}
}
