package metrics

import (
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
)

// mostDetailed is how many ports a fabric may have for each to get all of its hundred series.
const mostDetailed = 64

// collector asks the daemon at each scrape.
type collector struct{ socket string }

// Describe names nothing, because which metrics there are depends on the ports.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), patience, errSilent)
	defer cancel()
	counts, err := ctl.Count(ctx, c.socket)
	var status fabric.Status
	hasFabric := err == nil && counts.Ports[0].Host != ""
	if hasFabric {
		err = ctl.Ask(ctx, c.socket, ctl.OpFabric, nil, &status)
	}
	if err != nil {
		metrics <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err) // fails the scrape
		return
	}
	all, detailed := sink{metrics: metrics}, !hasFabric || len(counts.Ports) <= mostDetailed
	for _, d := range counts.Devices {
		device := all.onDevice(d.Host, d.Device)
		if reportDevice(device); detailed {
			reportObjects(device, &d)
		}
	}
	for _, p := range counts.Ports {
		port := all.onDevice(p.Host, p.Device).with("port", strconv.Itoa(p.Port))
		if reportTraffic(port, &p); detailed {
			reportDetails(port, &p)
		}
	}
	if !detailed {
		reportTotals(all, counts)
	}
	if hasFabric {
		reportFabric(all, &status)
	}
}

// sink takes samples that have some labels in common.
type sink struct {
	metrics       chan<- prometheus.Metric
	labels, texts []string
}

func (s sink) with(label, text string) sink {
	n := len(s.labels)
	return sink{s.metrics, append(s.labels[:n:n], label), append(s.texts[:n:n], text)}
}

// onDevice names the host too if there is one, since all of a fabric's hosts have an hca0.
func (s sink) onDevice(host, device string) sink {
	if host != "" {
		s = s.with("host", host)
	}
	return s.with("device", device)
}

func (s sink) put(kind prometheus.ValueType, name, help string, value float64) {
	s.metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, s.labels, nil), kind, value, s.texts...)
}

func (s sink) gauge(name, help string, value uint64) {
	s.put(prometheus.GaugeValue, name, help, float64(value))
}

func (s sink) counter(name, help string, value uint64) {
	s.put(prometheus.CounterValue, name, help, float64(value))
}

func (s sink) counters(name, help, label string, values map[string]uint64) {
	for text, value := range values {
		s.with(label, text).counter(name, help, value)
	}
}
