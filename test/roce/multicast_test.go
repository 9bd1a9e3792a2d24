//go:build linux

package roce

import (
	"net/netip"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

func TestGroupsFollowAQPToAnotherPort(t *testing.T) {
	left, right := rig.Network(t, 1500)
	sender := startHostOn(t, left, left.IPv4)
	// Only the second port is on the sender's network.
	member := startHostOn(t, right, right.IPv4, "--ports", "2", "--listen", "127.0.0.1")
	group := verbs.GID(netip.MustParseAddr("::ffff:239.1.2.3").As16())

	q := member.newQP(verbs.UD)
	rig.Check(t, q.AttachMcast(group, 0))
	rig.Check(t, q.Modify(verbs.QPAttr{State: verbs.StateInit, Port: 2, QKey: qkey}, verbs.AttrState|verbs.AttrPort|verbs.AttrPKeyIndex|verbs.AttrQKey))
	rig.Check(t, q.Modify(verbs.QPAttr{State: verbs.StateRTR}, verbs.AttrState))
	must(q.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{member.alloc(verbs.GRHSize).SGE(0, verbs.GRHSize)}}))(t)

	from := sender.newQP(verbs.UD)
	rig.Check(t, from.Activate(qkey))
	ah := must(sender.pd.CreateAH(verbs.AHAttr{Port: 1, IsGlobal: true, GRH: verbs.GlobalRoute{DGID: group, HopLimit: 1}}))(t)
	must(from.PostSend(verbs.SendWR{Opcode: verbs.OpSend, UD: verbs.UDDest{AH: ah, QPN: verbs.MulticastQPN, QKey: qkey}}))(t)
	member.wait()
	rig.Check(t, q.DetachMcast(group, 0))
}
