//go:build linux

package roce

import (
	"cmp"
	"net/netip"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

// The receiving machine's firewall lets a packet in only if it has the TTL that is due.
func TestHopLimitBecomesTheTTL(t *testing.T) {
	t.Parallel()
	left, right := rig.Network(t, 1500)
	for field, addresses := range map[string][2]netip.Addr{"ip ttl": {left.IPv4, right.IPv4}, "ip6 hoplimit": {left.IPv6, right.IPv6}} {
		a, b := startHostOn(t, left, addresses[0]), startHostOn(t, right, addresses[1])
		from, to := a.alloc(8<<10), b.alloc(8<<10)
		for hops, ttl := range map[uint8]string{0: "64", 1: "1", 200: "200"} {
			right.Firewall(t, "input", "udp dport 4791 "+field+" != "+ttl+" drop")
			own, others := a.newQP(verbs.RC), b.newQP(verbs.RC)
			rig.Check(t, others.Connect(own.Endpoint(), nil))
			av := others.Endpoint().AHAttr(1)
			av.GRH.HopLimit = hops
			connectBy(t, own, av, others.Endpoint())
			a.write(own, from.SGE(0, 8<<10), to.Remote().At(0))
			a.wait()

			sender, receiver := a.newQP(verbs.UD), b.newQP(verbs.UD)
			rig.Check(t, cmp.Or(sender.Activate(qkey), receiver.Activate(qkey)))
			must(receiver.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{to.SGE(0, 64)}}))(t)
			dest := verbs.UDDest{AH: must(a.pd.CreateAH(av))(t), QPN: receiver.Num(), QKey: qkey}
			must(sender.PostSend(verbs.SendWR{Opcode: verbs.OpSend, UD: dest}))(t)
			b.wait()
		}
	}
}

// connectBy is QP.Connect with an address vector of the test's own.
func connectBy(t *testing.T, q *verbs.QP, av verbs.AHAttr, peer verbs.Endpoint) {
	t.Helper()
	attr := verbs.QPAttr{Port: 1, AV: av, PathMTU: peer.MTU, DestQPN: peer.QPN, RQPSN: peer.PSN, SQPSN: q.Endpoint().PSN, Timeout: 18, RetryCount: 7}
	for i, mask := range []verbs.AttrMask{
		verbs.AttrPKeyIndex | verbs.AttrPort | verbs.AttrAccessFlags,
		verbs.AttrAV | verbs.AttrPathMTU | verbs.AttrDestQPN | verbs.AttrRQPSN | verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer,
		verbs.AttrSQPSN | verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxRdAtomic,
	} {
		attr.State = verbs.StateInit + verbs.QPState(i)
		rig.Check(t, q.Modify(attr, verbs.AttrState|mask))
	}
}
