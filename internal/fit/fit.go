// Package fit finds T = latency + size / bandwidth in the times of a sweep.
package fit

// Line gathers points for least squares.
type Line struct{ n, x, y, xx, xy float64 }

// Add takes a point in. It is weighted for its relative error, since the plain one would leave
// the latency to the noise of the largest sizes.
func (l *Line) Add(size int, time float64) {
	weight, x := 1/(time*time), float64(size)
	l.n, l.x, l.y, l.xx, l.xy = l.n+weight, l.x+weight*x, l.y+weight*time, l.xx+weight*x*x, l.xy+weight*x*time
}

// Solve returns the time for no bytes, and that for each byte.
func (l *Line) Solve() (latency, perByte float64) {
	perByte = (l.n*l.xy - l.x*l.y) / (l.n*l.xx - l.x*l.x)
	return (l.y - perByte*l.x) / l.n, perByte
}
