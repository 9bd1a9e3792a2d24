package main

import "github.com/softhca/softhca/internal/fit"

// fitted is a line of output: T = latency + size / bandwidth, for the rows of a sweep.
type fitted struct {
	Test      string  `json:"test"`
	Latency   float64 `json:"fit_latency_us"`
	Bandwidth float64 `json:"fit_gbytes_per_s"`
	doubt
}

// fitRows reports false unless time grows with size.
func fitRows(rows []result) (f fitted, found bool) {
	var line fit.Line
	for _, r := range rows {
		line.Add(r.Bytes, r.Latency)
		f.Test, f.doubt = r.Test, doubtOf(max(f.Needed, r.Needed))
	}
	latency, perByte := line.Solve() // in µs
	f.Latency, f.Bandwidth = latency, 1/perByte/1e3
	return f, len(rows) > 1 && perByte > 0 && latency > 0
}
