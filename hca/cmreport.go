package hca

import (
	"cmp"
	"slices"

	"github.com/softhca/softhca/internal/ctl"
)

func (s *session) listListeners(c *call, _ nothing) error {
	return c.replyJSON(s.adapter.listeners(s.user))
}

// listeners returns the rdma_cm listeners that a user may see, by host and port.
func (a *adapter) listeners(asker *user) (all []ctl.ListenerReport) {
	for _, s := range a.sessions {
		if s.events == nil || s.user != asker && !asker.isAdmin() {
			continue
		}
		for _, id := range s.events.ids {
			backlog, listens := id.Listening()
			if !listens {
				continue
			}
			r := ctl.ListenerReport{
				PID: s.peer.PID, Host: a.hosts[id.Host].name, Space: "tcp", Address: id.Local.Addr().String(), Port: int(id.Local.Port()), Waiting: backlog,
			}
			if id.Space == ctl.SpaceUDP {
				r.Space = "udp"
			}
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b ctl.ListenerReport) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Space, b.Space), cmp.Compare(a.Address, b.Address))
	})
	return all
}
