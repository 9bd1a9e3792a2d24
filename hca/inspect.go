package hca

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sort"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// maxUnread is about two replies. The kernel may still count one that is just being read.
const maxUnread = 2048

func (s *session) inspect(c *call, _ nothing) error { return c.replyJSON(s.adapter.report(s.user)) }

// replyJSON answers with a file, because a report may be of any size.
func (c *call) replyJSON(report any) error {
	if c.session.fd.Unread() > maxUnread {
		return errs.New(syscall.EAGAIN, "earlier replies are unread, and each may hold a report in memory; read those first")
	}
	text, err := json.Marshal(report)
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

func (a *adapter) report(asker *user) *ctl.Report {
	r := new(ctl.Report)
	visible := func(u *user) bool { return u == asker || asker.isAdmin() }
	for _, p := range a.ports {
		r.Ports = append(r.Ports, ctl.PortReport{
			Host: p.device.host.name, Device: p.device.name, Port: p.num, State: p.state().String(), LID: uint16(p.lid), MTU: p.mtu.Bytes(),
			GUID: p.device.guid.String(), GIDs: texts(p.gids), PKeys: texts(p.pkeys),
			LinkLayer: p.linkLayer().String(), Address: p.address.String(), BadPKeys: p.counts.drops[udp.BadPKey], QKeyViolations: p.counts.qkeyViolations,
		})
	}
	for _, u := range a.users {
		if visible(u) {
			r.Totals.Add(u.retired)
			r.Findings += u.strict.findings
			r.Errors = append(r.Errors, u.journal...)
		}
	}
	slices.SortStableFunc(r.Errors, func(a, b ctl.ErrorReport) int { return a.Time.Compare(b.Time) })
	for _, cl := range a.clients {
		if visible(cl.user) {
			cl.report(r)
		}
	}
	return r
}

func texts[T fmt.Stringer](values []T) (all []string) {
	for _, v := range values {
		all = append(all, v.String())
	}
	return all
}

func (cl *client) report(r *ctl.Report) {
	host, device := cl.device.host.name, cl.device.name
	r.Clients = append(r.Clients, ctl.ClientReport{
		PID: cl.pid, Host: host, Device: device, Direct: cl.direct, ByPID: cl.registry.ByPID(),
		PDs: len(cl.pds), Channels: len(cl.channels), AHs: len(cl.ahs), SRQs: len(cl.srqs), MWs: len(cl.windows),
	})
	first := len(r.MRs)
	for keys, mr := range cl.regions {
		r.MRs = append(r.MRs, ctl.MRReport{
			PID: cl.pid, Host: host, Device: device, PD: mr.PD, LKey: uint32(keys.LKey), RKey: uint32(keys.RKey), Addr: mr.Addr, Length: mr.Length,
			Access: mr.Access.String(), Shared: mr.Shared, Locked: mr.locked, Windows: cl.registry.Windows(keys.LKey),
		})
	}
	slices.SortFunc(r.MRs[first:], func(a, b ctl.MRReport) int { return cmp.Or(cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.LKey, b.LKey)) })
	for _, handle := range slices.Sorted(maps.Keys(cl.cqs)) {
		cq := cl.cqs[handle]
		r.CQs = append(r.CQs, ctl.CQReport{
			PID: cl.pid, Host: host, Device: device, Handle: handle, Depth: int(cq.layout.Depth), Unpolled: cq.directory.Unpolled(),
			QPs: len(cq.users), Overrun: cq.overrun,
		})
	}
	for _, num := range slices.Sorted(maps.Keys(cl.qps)) {
		report := cl.qps[num].report()
		r.QPs = append(r.QPs, report)
		r.Totals.Add(report.Counters)
	}
}

func (q *queuePair) report() ctl.QPReport {
	q.catchUp()
	attr := q.machine.Attr()
	r := ctl.QPReport{
		PID: q.client.pid, Host: q.client.device.host.name, Device: q.client.device.name, Port: attr.Port, Num: uint32(q.num), Type: q.kind.String(),
		State: attr.State.String(), PD: q.pd.handle, PeerLID: uint16(attr.AV.DLID), Peer: uint32(q.dest),
		SendDepth: int(q.layout.SendDepth), RecvDepth: int(q.layout.RecvDepth), Waiting: q.machine.Waiting(), Counters: q.counters(),
	}
	if q.home.link != nil && q.connected() {
		r.PeerAddress = wire.Address(attr.AV.GRH.DGID).String()
	}
	r.Sends, r.Receives = q.machine.InHand()
	nextSend, nextRecv := q.nextSend, q.nextRecv
	if !q.out.withDaemon() {
		nextSend = q.out.folded.Sent
	}
	if !q.in.withDaemon() {
		nextRecv = q.in.folded.Received
	}
	r.Sends += published(r.SendDepth, nextSend, q.Send.Has)
	if q.srq != nil {
		r.SRQ, r.RecvDepth = true, int(q.srq.layout.Depth)
		r.Receives += q.srq.waiting()
	} else {
		r.Receives += published(r.RecvDepth, nextRecv, q.Recv.Has)
	}
	switch {
	case r.Waiting == "" && r.Sends > 0 && attr.State == ib.StateSQD:
		r.Waiting = "no request starts in SQD"
	case q.out != nil && (q.out.owner == revoked || q.out.owner == abandoned):
		r.Waiting = "its process is in the middle of a post"
	}
	if q.lastDrop != nil {
		r.LastDrop = q.lastDrop.Error()
	}
	if why := q.machine.Failure(); why != nil {
		r.Failure = why.Error()
	}
	return r
}

// published counts the entries of a ring from position next on.
func published(depth int, next uint64, has func(uint64) bool) int {
	if depth == 0 || !has(next) {
		return 0 // without touching the pages of an idle ring
	}
	return sort.Search(depth, func(i int) bool { return !has(next + uint64(i)) })
}

func (q *queuePair) counters() ctl.Counters {
	stats := q.machine.Stats()
	return ctl.Counters{
		Direct: q.direct, Daemon: stats.Requests - q.direct, RNRNAKs: stats.NAKsReceived[qp.NAKNotReady], Timeouts: stats.Timeouts, Drops: q.drops,
	}
}
