package mpi

import (
	"fmt"
	"sync"
	"time"
)

// tally is what a rank's trace sums up.
type tally struct {
	began                       time.Time
	waited                      time.Duration
	sends, receives, unexpected int
}

// traceMu lets the ranks of a Run share one writer.
var traceMu sync.Mutex

func (e *engine) trace(format string, args ...any) {
	traceMu.Lock()
	defer traceMu.Unlock()
	_, _ = fmt.Fprintf(e.Trace, "mpi: rank %d: %s\n", e.rank, fmt.Sprintf(format, args...))
}

func subject(h *header) string {
	if h.check != 0 {
		return "for " + agreement(h.check).String()
	}
	return fmt.Sprint("with tag ", h.tag)
}

func protocol(h *header) string {
	switch {
	case h.kind == eagerPacket && h.flags&readyFlag != 0:
		return "ready"
	case h.kind == eagerPacket:
		return "eager"
	case h.flags&copyFlag != 0:
		return "rendezvous, copied"
	}
	return "rendezvous, zero-copy"
}

func (e *engine) traceSend(p *peer, h *header, size int) {
	e.tally.sends++
	how, packet := protocol(h), headerSize+size
	if h.kind == eagerPacket {
		way := " by send"
		if p.out.open {
			way, packet = " by ring", max(size, slotSize)
		}
		if how += way; packet <= e.InlineLimit {
			how += ", inline"
		}
	}
	e.trace("sends %d B to rank %d %s: %s", size, p.rank, subject(h), how)
}

func (e *engine) traceReceive(p *peer, h *header, size int, unexpected bool) {
	when := "expected"
	if e.tally.receives++; unexpected {
		when = "unexpected"
		e.tally.unexpected++
	}
	e.trace("receives %d B from rank %d %s: %s, %s", size, p.rank, subject(h), protocol(h), when)
}

func (e *engine) traceSummary() {
	t := &e.tally
	e.trace("sent %d messages and received %d, of which %d unexpected; waited %v of %v; %d cache hits and %d misses; %d connections and %d rings",
		t.sends, t.receives, t.unexpected, t.waited.Round(time.Microsecond), time.Since(t.began).Round(time.Microsecond),
		e.cache.hits, e.cache.misses, len(e.byQPN), e.ringsGiven)
}
