package hca

// emptied returns s with no items, and lets go of what they pointed to.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// keepLatest appends item to s, and drops the oldest beyond limit.
func keepLatest[T any](s []T, item T, limit int) []T { return append(s[max(len(s)-limit+1, 0):], item) }
