package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
)

func reportFabric(s sink, status *fabric.Status) {
	s.gauge("softhca_fabric_slowdown", "How many real seconds one of the fabric's lasts.", uint64(status.Slowdown))
	s.put(prometheus.CounterValue, "softhca_fabric_modelled_seconds_total", "Time that messages should have taken.", status.Pace.Modelled.Seconds())
	s.put(prometheus.CounterValue, "softhca_fabric_late_seconds_total", "Time that messages took beyond the model.", status.Pace.Late.Seconds())
	f := status.Fabric
	for i, l := range f.Links {
		for side, traffic := range status.Links[i].From {
			way := s.with("link", strconv.Itoa(i)).with("from", f.NodeName(l.Ends[side])).with("to", f.NodeName(l.Ends[1-side]))
			way.counter("softhca_link_bytes_total", "Payload that a link carried one way.", traffic.Bytes)
			way.counter("softhca_link_lost_packets_total", "Packets that a link lost one way.", traffic.Lost)
			if side == 0 {
				reportLink(way, status.Links[i].Up, l.Speed)
			}
		}
	}
}

func reportLink(s sink, up bool, speed fabric.Speed) {
	var works uint64
	if up {
		works = 1
	}
	s.gauge("softhca_link_up", "1 while a link works.", works)
	if speed.Rate > 0 {
		s.put(prometheus.GaugeValue, "softhca_link_capacity_bytes_per_second", "A link's data rate each way, on the fabric's clock.", speed.Rate*1e9/8)
	}
}

// reportTotals gives the details of a large fabric as if it had one device with one port.
func reportTotals(s sink, counts *ctl.Counts) {
	var device ctl.DeviceCounts
	for _, d := range counts.Devices {
		device.RegisteredBytes += d.RegisteredBytes
		addTo(&device.Objects, d.Objects)
	}
	port := ctl.PortCounts{MTU: counts.Ports[0].MTU}
	for _, p := range counts.Ports {
		port.DirectRequests += p.DirectRequests
		port.DaemonRequests += p.DaemonRequests
		addTo(&port.Retries, p.Retries)
		addTo(&port.NAKsSent, p.NAKsSent)
		addTo(&port.NAKsReceived, p.NAKsReceived)
		addTo(&port.Drops, p.Drops)
		addTo(&port.CompletionErrors, p.CompletionErrors)
	}
	reportObjects(s, &device)
	reportDetails(s, &port)
}

func addTo(totals *map[string]uint64, counts map[string]uint64) {
	if *totals == nil {
		*totals = map[string]uint64{}
	}
	for key, n := range counts {
		(*totals)[key] += n
	}
}
