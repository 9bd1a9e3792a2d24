package hca

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/udp"
)

// portCounts are what a port has counted besides what its living queue pairs have.
type portCounts struct {
	traffic
	drops                  udp.Drops
	completions            [ib.StatusFatalErr + 1]uint64 // that the daemon made, by status
	downed, qkeyViolations uint64
}

type traffic struct {
	qp.Stats
	direct uint64
}

func (t *traffic) add(q *queuePair, times int) {
	stats := q.machine.Stats()
	t.Add(&stats, times)
	t.direct += q.direct * uint64(times)
}

// moveCounts leaves what q has done so far with the port that it is leaving.
func (q *queuePair) moveCounts(to *port) {
	q.home.counts.add(q, 1)
	to.counts.add(q, -1)
	q.home = to
}

// trafficByPort is in the order of a.ports.
func (a *adapter) trafficByPort() []traffic {
	totals := make([]traffic, len(a.ports))
	for i, p := range a.ports {
		totals[i] = p.counts.traffic
	}
	for q := range a.counted {
		q.catchUp()
	}
	for q := range a.counted {
		totals[q.home.manager.Index].add(q, 1)
	}
	return totals
}

func (s *session) count(c *call, _ nothing) error {
	a := s.adapter
	if !s.user.isAdmin() {
		return errs.New(syscall.EPERM, "only root and the daemon's own user may see the totals of all users")
	}
	var counts ctl.Counts
	for _, d := range a.devices {
		counts.Devices = append(counts.Devices, a.countObjects(d))
	}
	for i, t := range a.trafficByPort() {
		counts.Ports = append(counts.Ports, a.ports[i].count(&t))
	}
	return c.replyJSON(counts)
}

func (a *adapter) countObjects(d *device) ctl.DeviceCounts {
	counts := ctl.DeviceCounts{Host: d.host.name, Device: d.name, GUID: d.guid.String(), Objects: map[string]uint64{}}
	add := func(cl *client, clients int) {
		for kind, n := range map[string]int{
			"client": clients, "pd": len(cl.pds), "mr": len(cl.regions), "mw": len(cl.windows), "cq": len(cl.cqs),
			"comp_channel": len(cl.channels), "qp": len(cl.qps), "srq": len(cl.srqs), "ah": len(cl.ahs),
		} {
			counts.Objects[kind] += uint64(n)
		}
		counts.RegisteredBytes += cl.registered
	}
	add(&client{}, 0)
	for _, cl := range a.clients {
		if cl.device == d {
			add(cl, 1)
		}
	}
	return counts
}

func (p *port) count(t *traffic) ctl.PortCounts {
	c := ctl.PortCounts{
		Host: p.device.host.name, Device: p.device.name, Port: p.num, Up: p.up, LinkLayer: p.linkLayer().String(), Address: p.address.String(), MTU: p.mtu.Bytes(),
		Downed: p.counts.downed, PacketsSent: t.PacketsSent, PacketsReceived: t.PacketsReceived, BytesSent: t.BytesSent, BytesReceived: t.BytesReceived,
		DirectRequests: t.direct, DaemonRequests: t.Requests - t.direct, PacketsResent: t.PacketsResent,
		Retries:  map[string]uint64{"timeout": t.Timeouts, "probe": t.Probes, "sequence_error": t.SequenceErrors},
		NAKsSent: named[qp.NAK](t.NAKsSent[:]), NAKsReceived: named[qp.NAK](t.NAKsReceived[:]),
		Drops: named[qp.Verdict](t.Drops[:]), CompletionErrors: map[string]uint64{},
	}
	delete(c.Drops, qp.Accepted.String())
	var onLink udp.Drops
	if p.link != nil {
		var kernel *udp.SteeringCounts
		if onLink, kernel = p.link.Counts(); kernel != nil {
			c.Steered, c.KernelDrops = kernel.Steered, map[string]uint64{
				udp.Runt.String(): kernel.Runts, udp.UnknownQP.String(): kernel.UnknownQPs, udp.NotAllowed.String(): kernel.NotAllowed,
			}
		}
	}
	for cause, n := range p.counts.drops {
		c.Drops[udp.Cause(cause).String()] = n + onLink[cause]
	}
	for status, n := range p.counts.completions {
		// A failure's words end with its name in C.
		if _, name, found := strings.Cut(ib.Status(status).Error(), " ("); found {
			c.CompletionErrors[strings.ToLower(strings.TrimSuffix(name, ")"))] = n
		}
	}
	return c
}

func named[Key interface {
	~uint8
	fmt.Stringer
}](counts []uint64) map[string]uint64 {
	byName := map[string]uint64{}
	for key, n := range counts {
		byName[Key(key).String()] = n
	}
	return byName
}
