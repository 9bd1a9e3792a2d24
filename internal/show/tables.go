// Package show turns a daemon's report into text, for hcactl and for the log of a
// failing test. Whatever a client wrote stays text: no control character passes.
package show

import (
	"fmt"
	"strings"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
)

// none fills a cell that has no value, so that a row can be split at its spaces.
const none = "-"

// Ports returns a table with a row for each port.
func Ports(ports []ctl.PortReport) string {
	t := newTable("HOST DEVICE PORT STATE LID MTU GUID GIDS PKEYS BAD_PKEYS QKEY_VIOLATIONS")
	for _, p := range ports {
		t.row(p.Host, p.Device, p.Port, p.State, p.LID, p.MTU, p.GUID, strings.Join(p.GIDs, ","), strings.Join(p.PKeys, ","),
			p.BadPKeys, p.QKeyViolations)
	}
	return t.String()
}

// QPs returns a table of queue pairs. Below each is whatever keeps it from working.
func QPs(qps []ctl.QPReport) string {
	t := newTable("PID HOST DEVICE PORT QPN TYPE STATE PEER SENDS RECVS DIRECT DAEMON RNR_NAKS TIMEOUTS DROPS")
	for _, q := range qps {
		peer, receives := none, fmt.Sprintf("%d/%d", q.Receives, q.RecvDepth)
		if q.PeerAddress != "" {
			peer = fmt.Sprintf("%v@%s", ib.QPN(q.Peer), q.PeerAddress)
		} else if q.Peer != 0 || q.PeerLID != 0 {
			peer = fmt.Sprintf("%v@%d", ib.QPN(q.Peer), q.PeerLID)
		}
		if q.SRQ {
			receives += "(srq)"
		}
		t.row(q.PID, q.Host, q.Device, unlessZero(q.Port), ib.QPN(q.Num), q.Type, q.State, peer, fmt.Sprintf("%d/%d", q.Sends, q.SendDepth),
			receives, q.Direct, q.Daemon, q.RNRNAKs, q.Timeouts, q.Drops)
		t.note("waiting", q.Waiting)
		t.note("last drop", q.LastDrop)
		t.note("failure", q.Failure)
	}
	return t.String()
}

// MRs returns a table of regions.
func MRs(mrs []ctl.MRReport) string {
	t := newTable("PID HOST DEVICE PD LKEY RKEY ADDRESS LENGTH MEMORY LOCKED WINDOWS ACCESS")
	for _, mr := range mrs {
		memory := "private"
		if mr.Shared {
			memory = "shared"
		}
		t.row(mr.PID, mr.Host, mr.Device, mr.PD, ib.LKey(mr.LKey), ib.RKey(mr.RKey), fmt.Sprintf("%#x", mr.Addr), mr.Length,
			memory, yesOrNo(mr.Locked), mr.Windows, strings.ReplaceAll(mr.Access, "Access", ""))
	}
	return t.String()
}

// CQs returns a table of completion queues.
func CQs(cqs []ctl.CQReport) string {
	t := newTable("PID HOST DEVICE CQ DEPTH UNPOLLED QPS OVERRUN")
	for _, cq := range cqs {
		t.row(cq.PID, cq.Host, cq.Device, cq.Handle, cq.Depth, cq.Unpolled, cq.QPs, yesOrNo(cq.Overrun))
	}
	return t.String()
}

// Listeners returns a table of rdma_cm listeners.
func Listeners(listeners []ctl.ListenerReport) string {
	t := newTable("PID HOST SPACE ADDRESS PORT WAITING")
	for _, l := range listeners {
		t.row(l.PID, l.Host, l.Space, l.Address, l.Port, l.Waiting)
	}
	return t.String()
}

// Errors returns a table of explanations, with their local times.
func Errors(errors []ctl.ErrorReport) string {
	t := newTable("TIME COUNT PID KIND QPN WHY")
	for _, e := range errors {
		t.row(e.Time.Local().Format(time.TimeOnly+".000"), e.Count, e.PID, e.Kind, unlessZero(ib.QPN(e.QPN)), e.Why)
	}
	return t.String()
}

func unlessZero[T comparable](value T) any {
	var zero T
	if value == zero {
		return none
	}
	return value
}

func yesOrNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
