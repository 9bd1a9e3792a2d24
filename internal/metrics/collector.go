package metrics

import (
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/softhca/softhca/internal/ctl"
)

// collector asks the daemon at each scrape.
type collector struct{ socket string }

// Describe names nothing, because which metrics there are depends on the ports.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), patience, errSilent)
	defer cancel()
	counts, err := ctl.Count(ctx, c.socket)
	if err != nil {
		metrics <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err) // fails the scrape
		return
	}
	all := sink{metrics: metrics}
	for _, d := range counts.Devices {
		reportDevice(all.with("device", d.Device), &d)
	}
	for _, p := range counts.Ports {
		port := all.with("device", p.Device).with("port", strconv.Itoa(p.Port))
		reportStandard(port, &p)
		reportOwn(port, &p)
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

func (s sink) put(kind prometheus.ValueType, name, help string, value uint64) {
	s.metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, s.labels, nil), kind, float64(value), s.texts...)
}

func (s sink) gauge(name, help string, value uint64) { s.put(prometheus.GaugeValue, name, help, value) }

func (s sink) counter(name, help string, value uint64) {
	s.put(prometheus.CounterValue, name, help, value)
}

func (s sink) counters(name, help, label string, values map[string]uint64) {
	for text, value := range values {
		s.with(label, text).counter(name, help, value)
	}
}
