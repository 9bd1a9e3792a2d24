package cm

import "time"

// Some servers close their listener once a client has connected, and listen anew for its next
// connection without telling it when they are ready; perftest is one. With an adapter, the client
// needs so long to make its queue pair that it is seldom early. Here it often is. So a host that is
// still connected to a port is not refused at once: its request goes unanswered, and comes again.

// graceFraction is the part of the whole time-out for which that lasts.
const graceFraction = 64

type regularKey struct {
	Path
	service uint64
}

// regular is a host that has connections to a port.
type regular struct {
	connections int
	refuseAt    time.Duration // 0 until it has been early
}

// countRegular keeps the counts as id goes to its next state.
func (id *ID) countRegular(next state) {
	if id.binds || (id.state == established) == (next == established) { // one that was accepted does not bind
		return
	}
	regulars, key := id.manager.regulars, regularKey{id.Path, id.request.Service}
	r := regulars[key]
	if next == established {
		regulars[key] = regular{connections: r.connections + 1}
	} else if r.connections--; r.connections > 0 {
		regulars[key] = r
	} else {
		delete(regulars, key)
	}
}

// mayBeEarly reports whether a request for which nothing listens should be left to come again.
func (m *Manager) mayBeEarly(now time.Duration, from Path, service uint64) bool {
	key := regularKey{from, service}
	r, known := m.regulars[key]
	if known && r.refuseAt == 0 {
		r.refuseAt = now + m.timeout/graceFraction
		m.regulars[key] = r
	}
	return now < r.refuseAt
}
