package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
)

// result is one line of output. Figures that do not apply are 0.
type result struct {
	Test      string  `json:"test"`
	Bytes     int     `json:"bytes"`
	Latency   float64 `json:"latency_us,omitempty"`
	Bandwidth float64 `json:"gbytes_per_s,omitempty"`
	Rate      float64 `json:"mmsgs_per_s,omitempty"`
}

// figures returns what the seconds for one iteration mean.
func figures(test string, f figure, size int, seconds float64) result {
	r := result{Test: test, Bytes: size}
	switch f {
	case oneWay:
		r.Latency = seconds / 2 * 1e6
	case roundTrip:
		r.Latency = seconds * 1e6
	case bandwidth:
		r.Bandwidth, r.Rate = float64(size)/seconds/1e9, 1/seconds/1e6
	}
	return r
}

type printer struct {
	options    *options
	out, notes io.Writer
	begun      bool
}

func newPrinter(o *options, out, notes io.Writer) *printer {
	return &printer{options: o, out: out, notes: notes}
}

func (p *printer) print(j job, o outcome) error {
	lane := "direct"
	switch {
	case o.UDP:
		lane = "udp"
	case o.Direct == 0:
		lane = "daemon"
	case o.Daemon > o.Direct/100:
		lane = "mixed"
	}
	if p.options.json && lane != "direct" && !j.Crowded {
		_, _ = fmt.Fprintf(p.notes, "hcaperf: %v: the daemon executed %d of %d requests\n", j, o.Daemon, o.Daemon+o.Direct)
	}
	return p.row(figures(j.Test, findTest(j.Test).figure, j.Size, o.Elapsed.Seconds()/float64(o.Iters)), lane)
}

func (p *printer) row(r result, lane string) error {
	if p.options.json {
		return json.NewEncoder(p.out).Encode(r)
	}
	const row = "%-13s %10v %14s %10s %10s  %s\n"
	if !p.begun {
		p.begun = true
		if _, err := fmt.Fprintf(p.out, row, "test", "bytes", "latency (µs)", "GB/s", "Mmsg/s", "lane"); err != nil {
			return err
		}
	}
	_, err := fmt.Fprintf(p.out, row, r.Test, r.Bytes, cell(r.Latency), cell(r.Bandwidth), cell(r.Rate), lane)
	return err
}

// cell shows at least three significant digits.
func cell(figure float64) string {
	if figure == 0 {
		return "-"
	}
	return strconv.FormatFloat(figure, 'f', max(0, 2-int(math.Floor(math.Log10(figure)))), 64)
}
