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
	Lane      string  `json:"lane"`

	// On a fabric, these are of the slower of the two ends' links.
	Signal   float64 `json:"link_signal_gbits_per_s,omitempty"`
	Data     float64 `json:"link_data_gbits_per_s,omitempty"`
	Slowdown int     `json:"slowdown,omitempty"`
	doubt
}

// doubt marks figures that were taken while the daemon or an end was behind the fabric.
type doubt struct {
	Wrong  bool `json:"wrong,omitempty"`
	Needed int  `json:"slowdown_needed,omitempty"`
}

func doubtOf(needed int) doubt { return doubt{needed != 0, needed} }

func (d doubt) remark() string {
	if !d.Wrong {
		return ""
	}
	return fmt.Sprint("  WRONG: this machine fell behind the fabric; use --slowdown ", d.Needed)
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
	sweep      []result // the latencies of the present test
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
	return p.row(figures(j.Test, findTest(j.Test).figure, j.Size, o.Elapsed.Seconds()/float64(o.Iters)), lane, o.Needed)
}

func (p *printer) row(r result, lane string, needed int) error {
	span := p.options.span
	if span != nil {
		r.Signal, r.Data, r.Slowdown, r.doubt = span.slower().Signal, span.slower().Rate, span.slowdown, doubtOf(needed)
	}
	if r.Lane = lane; r.Latency > 0 {
		p.sweep = append(p.sweep, r)
	}
	if p.options.json {
		return json.NewEncoder(p.out).Encode(r)
	}
	const row = "%-13s %10v %14s %10s %10s  %s\n"
	if !p.begun {
		if p.begun = true; span != nil {
			_, _ = fmt.Fprintln(p.out, span) // the next line fails too
		}
		if _, err := fmt.Fprintf(p.out, row, "test", "bytes", "latency (µs)", "GB/s", "Mmsg/s", "lane"); err != nil {
			return err
		}
	}
	_, err := fmt.Fprintf(p.out, row, r.Test, r.Bytes, cell(r.Latency), cell(r.Bandwidth), cell(r.Rate), lane+r.remark())
	return err
}

// endTest follows the last size of a test.
func (p *printer) endTest() error {
	f, found := fitRows(p.sweep)
	if p.sweep = nil; !found || !p.options.allSizes {
		return nil
	} else if p.options.json {
		return json.NewEncoder(p.out).Encode(f)
	}
	_, err := fmt.Fprintf(p.out, "%-13s fit: T = %s µs + size / %s GB/s (%s Gb/s)%s\n", f.Test, cell(f.Latency), cell(f.Bandwidth), cell(8*f.Bandwidth), f.remark())
	return err
}

// cell shows at least three significant digits.
func cell(figure float64) string {
	if figure == 0 {
		return "-"
	}
	return strconv.FormatFloat(figure, 'f', max(0, 2-int(math.Floor(math.Log10(figure)))), 64)
}
