//go:build linux

package faults

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func wantErrno(t *testing.T, err error, errno syscall.Errno) {
	t.Helper()
	if !errors.Is(err, errno) {
		t.Fatalf("the error is %v; want %v", err, errno)
	}
	wantWords(t, err.Error(), "fault ")
}

func TestOneOfFourQPsForcedIntoError(t *testing.T) {
	f := verbstest.New(t, nil)
	var pairs [4][2]*verbstest.End
	for i := range pairs {
		pairs[i][0], pairs[i][1] = f.Pair(nil)
		exchange(t, pairs[i][0], pairs[i][1], 2)
	}
	victim := pairs[2][0]
	receive(t, victim, 2)
	send(t, victim, 0, 1) // which finds no receive, and waits
	wantStruck(t, f.Inject(fmt.Sprint("error:qp=", victim.QP.Num())), 1)
	for range 3 {
		wantStatus(t, victim, verbs.StatusWRFlushErr)
	}
	if event := wantEvent(t, victim.Device, verbs.EventQPFatal); event.QP != victim.QP {
		t.Errorf("the event is for %v", event.QP)
	}
	wantWords(t, victim.QP.Explain().Error(), "fault 1 (error:qp=")
	for _, pair := range pairs {
		if pair[0] != victim {
			exchange(t, pair[0], pair[1], 2)
		}
	}
}

func TestCQForcedIntoError(t *testing.T) {
	f := verbstest.New(t, nil)
	a, b := f.Pair(quick())
	exchange(t, a, b, 2)
	f.Inject(fmt.Sprint("error:after=1ms,cq-of=", b.QP.Num()))
	_, err := b.CQ.Wait(deadline(t), make([]verbs.WC, 1))
	wantErrno(t, err, syscall.EIO)
	wantEvent(t, b.Device, verbs.EventCQErr)
	wantEvent(t, b.Device, verbs.EventQPFatal)
	wantGivingUp(t, a, "ERR")
}

func TestDeviceForcedIntoError(t *testing.T) {
	everywhere(t, patient(), func(t *testing.T, s setting) {
		exchange(t, s.a, s.b, 2)
		receive(t, s.a, 1)
		failure := s.near.Inject("error:device=" + s.side)
		wantErrno(t, errorOf(s.a.Device.AllocPD()), syscall.EIO)
		wantWords(t, wantEvent(t, s.a.Device, verbs.EventDeviceFatal).Why.Error(), "error:device=")
		send(t, s.a, 0, 1)
		wantStatus(t, s.a, verbs.StatusWRFlushErr)
		wantStatus(t, s.a, verbs.StatusWRFlushErr)
		wantErrno(t, errorOf(verbs.Open(t.Context(), "", s.near.Config())), syscall.EIO)
		must[verbs.PortAttr](t)(s.b.Device.QueryPort(1))

		failure.Remove()
		rig.Check(t, s.a.QP.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState))
		wantErrno(t, s.a.QP.Connect(s.b.QP.Endpoint(), nil), syscall.EIO)
		c, d := s.near.Pair(nil)
		exchange(t, c, d, 1)
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestFailTheThirdCreateCQ(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Faults: []string{"fail:verb=create_cq,nth=3"}})
	d := must[*verbs.Device](t)(verbs.Open(t.Context(), "", f.Config()))
	var made []io.Closer
	for call := 1; call <= 5; call++ {
		if cq, err := d.CreateCQ(verbs.CQInitAttr{CQE: 1}); call == 3 {
			wantErrno(t, err, syscall.ENOMEM)
		} else {
			rig.Check(t, err)
			made = append(made, cq)
		}
	}
	if n := counts(t, f).Devices[0].Objects["cq"]; n != 4 {
		t.Errorf("there are %d completion queues; want 4", n)
	}
	for _, object := range append(made, d) {
		rig.Check(t, object.Close())
	}
	for kind, n := range counts(t, f).Devices[0].Objects {
		if n != 0 {
			t.Errorf("%d of kind %s are left", n, kind)
		}
	}
}

func TestOnlyTheSelectedCallsCount(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Devices: 2})
	e := f.End(&verbstest.PairConfig{Heap: true})
	spared := []*verbstest.Fault{
		f.Inject("fail:verb=dereg_mr,errno=EBUSY"), f.Inject("fail:verb=reg_mr"),
		f.Inject("fail:verb=rereg_mr,host=hca1"), f.Inject(fmt.Sprint("fail:verb=rereg_mr,pid=", os.Getpid()+1)),
	}
	f.Inject(fmt.Sprint("fail:verb=rereg_mr,nth=2,errno=EAGAIN,host=hca0,pid=", os.Getpid()))
	f.Inject("fail:verb=rereg_mr,nth=3,errno=EPERM")
	rig.Check(t, e.MR.Rereg(nil, nil, verbs.MRAttr{}))
	wantErrno(t, e.MR.Rereg(nil, nil, verbs.MRAttr{}), syscall.EAGAIN)
	wantErrno(t, e.MR.Rereg(nil, nil, verbs.MRAttr{}), syscall.EPERM)
	for _, rule := range spared {
		wantStruck(t, rule, 0)
	}
	wantErrno(t, e.MR.Close(), syscall.EBUSY)
}

// Whichever call of a whole connection fails, the program hears of it and nothing is left behind.
func TestFailingConnectLeavesNothing(t *testing.T) {
	for _, verb := range []string{"create_id", "resolve_addr", "open_device", "create_cq", "create_qp", "modify_qp", "reg_mr", "connect"} {
		t.Run(verb, func(t *testing.T) {
			f := verbstest.New(t, &hca.Config{Faults: []string{"fail:errno=ENOSPC,verb=" + verb}})
			_, err := rdmacm.Dial(deadline(t), f.Addr().String()+":7471", &rdmacm.Config{Socket: f.Config().Socket})
			wantErrno(t, err, syscall.ENOSPC)
		})
	}
}
