//go:build linux

package faults

import (
	"slices"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestTrafficGoesRoundAFailedLink(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Fabric: tree})
	a, b := f.On("host0").PairWith(f.On("host3"), patient())
	for _, spines := range [][2]string{{"spine0", "spine1"}, {"spine1", "spine0"}} {
		var cut, here, there *verbstest.Fault
		mix(t, a, b, 200, 16<<10, func() {
			if cut == nil {
				cut = f.Inject("down:link=leaf0:" + spines[0])
				here, there = f.Inject("delay:by=1ns,link=leaf0:"+spines[0]), f.Inject("delay:by=1ns,link=leaf0:"+spines[1])
			}
		})
		if here.Struck() > 0 || there.Struck() == 0 {
			t.Errorf("%d packets crossed the failed link, and %d the other", here.Struck(), there.Struck())
		}
		cut.Remove()
	}
}

func TestNoWayLeftNamesTheRules(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Fabric: tree})
	a, _ := f.On("host0").PairWith(f.On("host3"), quick())
	f.Inject("down:link=leaf1:spine0")
	f.Inject("down:link=leaf1:spine1")
	wantGivingUp(t, a, "(down:link=leaf1:spine0) holds links down; fault 2 (down:link=leaf1:spine1)")
}

func TestPortFollowsItsLink(t *testing.T) {
	everywhere(t, patient(), func(t *testing.T, s setting) {
		first, second := s.near.Inject("down:link="+s.side), s.near.Inject("down:link="+s.side)
		wantEvent(t, s.a.Device, verbs.EventPortErr)
		first.Remove()
		if port := must[verbs.PortAttr](t)(s.a.Device.QueryPort(1)); port.State != verbs.PortDown {
			t.Errorf("the port is %v while one rule is left", port.State)
		}
		second.Remove()
		wantEvent(t, s.a.Device, verbs.EventPortActive)
		exchange(t, s.a, s.b, 1)
	})
}

func TestScheduledOutage(t *testing.T) {
	f := verbstest.New(t, nil)
	d := f.Open("")
	f.Inject("down:link=hca0,after=5ms,for=5ms")
	f.Inject("down:link=hca0,after=1h")
	wantEvent(t, d, verbs.EventPortErr)
	wantEvent(t, d, verbs.EventPortActive)
	if list := rules(t, f).Rules; list[0].State != ctl.FaultOver || list[1].State != ctl.FaultWaiting {
		t.Errorf("the rules are %+v", list)
	}
}

func TestFlap(t *testing.T) {
	everywhere(t, patient(), func(t *testing.T, s setting) {
		flap := s.near.Inject("flap:down=10ms,up=40ms,count=3,link=" + s.side)
		for rules(t, s.near).Rules[0].State == ctl.FaultActive {
			mix(t, s.a, s.b, 250, 4096, func() {})
		}
		for range 3 {
			wantEvent(t, s.a.Device, verbs.EventPortErr)
			wantEvent(t, s.a.Device, verbs.EventPortActive)
		}
		wantStruck(t, flap, 3)
	})
}

func TestPartitionCutsBothWaysAndHeals(t *testing.T) {
	everywhere(t, datagrams(), func(t *testing.T, s setting) {
		receive(t, s.a, 1)
		receive(t, s.b, 1)
		partition := s.near.Inject("partition:hosts=" + s.side)
		for _, e := range []*verbstest.End{s.a, s.b} {
			send(t, e, 0, 1)
			succeed(t, e, 1)
		}
		rig.Eventually(t, "both to be lost", func() bool { return drops(t, s.near, "injected") == 2 })
		partition.Remove()
		wantStruck(t, partition, 2)
		send(t, s.a, 1, 1)
		if got := received(t, s.b, 1); got[0] != 1 {
			t.Errorf("datagram %d arrived", got[0])
		}
	})
}

func TestGroupsMeetFaults(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Fabric: tree})
	gid, lid := verbs.GID{0xff, 0x12, 15: 1}, verbs.LID(0xc001)
	sender, neighbour, stranger := f.On("host0").End(datagrams()), f.On("host1").End(datagrams()), f.On("host2").End(datagrams())
	rig.Check(t, sender.QP.Activate(verbstest.QKey))
	aim(t, sender, verbs.AHAttr{Port: 1, DLID: lid, IsGlobal: true, GRH: verbs.GlobalRoute{DGID: gid}}, verbs.MulticastQPN)
	for _, member := range []*verbstest.End{neighbour, stranger} {
		rig.Check(t, member.QP.Activate(verbstest.QKey))
		rig.Check(t, member.QP.AttachMcast(gid, lid))
		defer func() { rig.Check(t, member.QP.DetachMcast(gid, lid)) }()
		receive(t, member, 3)
	}
	partition := f.Inject("partition:hosts=host0,host1")
	send(t, sender, 0, 1)
	heard := received(t, neighbour, 1)
	partition.Remove()
	f.Inject("corrupt:nth=1")
	send(t, sender, 1, 2)
	if heard = slices.Concat(heard, received(t, neighbour, 1), received(t, stranger, 1)); !slices.Equal(heard, []int{0, 2, 2}) {
		t.Errorf("the members heard %v; want 0 and 2, and only 2", heard)
	}
	if n := drops(t, f, "bad_icrc"); n != 2 {
		t.Errorf("bad_icrc is %d; want 2", n)
	}
}
