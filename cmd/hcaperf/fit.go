package main

// fitted is a line of output: T = latency + size / bandwidth, for the rows of a sweep.
type fitted struct {
	Test      string  `json:"test"`
	Latency   float64 `json:"fit_latency_us"`
	Bandwidth float64 `json:"fit_gbytes_per_s"`
	doubt
}

// fit minimises the relative errors, since plain ones would leave the latency to the noise of the
// largest sizes. It reports false unless time grows with size.
func fit(rows []result) (f fitted, found bool) {
	var n, x, y, xx, xy float64
	for _, r := range rows {
		weight, size := 1/(r.Latency*r.Latency), float64(r.Bytes)
		n, x, y, xx, xy = n+weight, x+weight*size, y+weight*r.Latency, xx+weight*size*size, xy+weight*size*r.Latency
		f.Test, f.doubt = r.Test, doubtOf(max(f.Needed, r.Needed))
	}
	slope := (n*xy - x*y) / (n*xx - x*x) // µs for a byte
	f.Latency, f.Bandwidth = (y-slope*x)/n, 1/slope/1e3
	return f, len(rows) > 1 && slope > 0 && f.Latency > 0
}
