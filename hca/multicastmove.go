package hca

import (
	"fmt"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/wire"
)

// moveGroups follows a change of q's port. On RoCE each port joins groups on its own interface.
func (q *queuePair) moveGroups() {
	p := q.home
	for i := range q.groups {
		m := &q.groups[i]
		address := wire.Address(m.GID)
		if m.link != nil {
			m.link.Leave(address)
			m.link = nil
		}
		if p.link == nil || address.Is4() != p.address.Is4() {
			continue
		}
		if err := p.link.Join(address); err != nil {
			q.explain(ctl.FailedQP, fmt.Errorf("it has moved to %v, where it gets no datagrams of a group from the network: %w; detach it, and attach it again", p, err))
			continue
		}
		m.link = p.link
	}
}
