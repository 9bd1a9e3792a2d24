//go:build linux

package conformance

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

func TestQueries(t *testing.T) {
	w, a, _ := anyWorld(t, setup{unconnected: true})
	devices, err := verbs.Devices(w.ctx, w.hosts[0].Config())
	w.ok(err)
	w.equal("the list of devices", devices, []verbs.DeviceInfo{a.Device.Info()})
	w.is(errOf(verbs.Open(w.ctx, "mlx5_0", w.hosts[0].Config())), syscall.ENODEV, "mlx5_0", "hca0")

	port, err := a.Device.QueryPort(1)
	w.ok(err)
	w.equal("the port's state", port.State, verbs.PortActive)
	w.equal("the longest message", port.MaxMsgSize, uint32(1<<31))
	gid, err := a.Device.QueryGID(1, 0)
	w.ok(err)
	w.equal("the GID's prefix", [2]byte(gid[:]), [2]byte{0xfe, 0x80})
	pkey, err := a.Device.QueryPKey(1, 0)
	w.ok(err)
	w.equal("the P_Key", pkey, verbs.PKey(0xffff))
	own := a.QP.Endpoint()
	w.equal("the endpoint", own, verbs.Endpoint{GID: gid, LID: port.LID, QPN: a.QP.Num(), PSN: own.PSN & 0xffffff, MTU: port.ActiveMTU})

	for _, bad := range []int{-1, 0, devices[0].Ports + 1, 1<<32 + 1} {
		w.is(errOf(a.Device.QueryPort(bad)), syscall.EINVAL, "port")
		w.is(errOf(a.Device.QueryGID(bad, 0)), syscall.EINVAL, "port")
		w.is(errOf(a.Device.QueryPKey(bad, 0)), syscall.EINVAL, "port")
	}
	w.is(errOf(a.Device.QueryGID(1, -1)), syscall.EINVAL, "index")
	w.is(errOf(a.Device.QueryGID(1, port.GIDTableLen)), syscall.EINVAL, "index")
	w.is(errOf(a.Device.QueryPKey(1, port.PKeyTableLen)), syscall.EINVAL, "index")
}

func TestAdvertisedLimits(t *testing.T) {
	w, a, _ := anyWorld(t, setup{unconnected: true})
	info := a.Device.Info()
	w.equal("the depth", a.newCQ(verbs.CQInitAttr{CQE: info.MaxCQE}).CQE(), info.MaxCQE)
	for _, bad := range []int{-1, 0, info.MaxCQE + 1} {
		w.is(errOf(a.Device.CreateCQ(verbs.CQInitAttr{CQE: bad})), syscall.EINVAL, "CQE")
	}

	most := verbs.QPCap{MaxSendWR: info.MaxQPWR, MaxRecvWR: info.MaxQPWR, MaxSendSGE: info.MaxSGE, MaxRecvSGE: info.MaxSGE, MaxInlineData: info.MaxInlineData}
	w.equal("the sizes", a.newQP(verbs.QPInitAttr{Cap: most}).Cap(), most)
	attr := verbs.QPInitAttr{Type: verbs.RC, SendCQ: a.CQ, RecvCQ: a.CQ, Cap: most}
	for name, size := range map[string]*int{
		"MaxSendWR": &attr.Cap.MaxSendWR, "MaxRecvWR": &attr.Cap.MaxRecvWR, "MaxSendSGE": &attr.Cap.MaxSendSGE,
		"MaxRecvSGE": &attr.Cap.MaxRecvSGE, "MaxInlineData": &attr.Cap.MaxInlineData,
	} {
		for _, *size = range []int{*size + 1, -1} {
			w.is(errOf(a.PD.CreateQP(attr)), syscall.EINVAL, name)
		}
		attr.Cap = most
	}
}

func TestBadArguments(t *testing.T) {
	w, a, b := anyWorld(t, setup{unconnected: true})
	w.is(errOf(a.PD.CreateQP(verbs.QPInitAttr{SendCQ: a.CQ, RecvCQ: a.CQ})), syscall.EINVAL, "Type")
	w.is(errOf(a.PD.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: a.CQ})), syscall.EINVAL, "RecvCQ")
	w.is(errOf(a.PD.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: a.CQ, RecvCQ: b.CQ})), syscall.EINVAL, "same Device")
	ch, err := b.Device.CreateCompChannel()
	w.keep(ch, err)
	w.is(errOf(a.Device.CreateCQ(verbs.CQInitAttr{CQE: 1, Channel: ch})), syscall.EINVAL, "another Device")
	w.is(errOf(a.CQ.Wait(w.ctx, nil)), syscall.EINVAL, "no room")
	ctx, cancel := context.WithCancel(w.ctx)
	cancel()
	w.is(errOf(verbs.Open(ctx, "", w.hosts[0].Config())), context.Canceled)
}

func TestObjectsInUseCannotBeClosed(t *testing.T) {
	w, a, _ := anyWorld(t, setup{unconnected: true})
	first := a.QP
	ch := a.notify()
	w.is(ch.Close(), syscall.EBUSY, "2 completion queues")
	w.is(a.CQ.Close(), syscall.EBUSY, "1 queue pair,")
	w.is(a.PD.Close(), syscall.EBUSY, "1 region,", "3 queue pairs")
	a.transfer(a.small(send))

	for _, object := range []io.Closer{first, ch.marker, a.QP, ch.markerCQ, a.CQ, ch} {
		w.ok(object.Close())
		w.ok(object.Close())
	}
	w.is(a.PD.Close(), syscall.EBUSY, "1 region,")
	for _, object := range []io.Closer{a.MR, a.PD, a.Device} {
		w.ok(object.Close())
		w.ok(object.Close())
	}
}

func TestUseAfterClose(t *testing.T) {
	for name, whole := range map[string]bool{"each object": false, "the device": true} {
		t.Run(name, func(t *testing.T) {
			w, a, b := anyWorld(t, setup{})
			ch, err := a.Device.CreateCompChannel()
			w.ok(err)
			wr, wcs := a.small(write), make([]verbs.WC, 1)
			remote, sge := a.MR.Remote(), a.MR.SGE(8, 8)
			if whole {
				w.ok(a.Device.Close())
				w.is(errOf(a.Device.AllocPD()), os.ErrClosed)
				w.is(errOf(a.Device.QueryPort(1)), os.ErrClosed)
				w.is(errOf(a.Device.CreateCQ(verbs.CQInitAttr{CQE: 1})), os.ErrClosed)
				w.is(errOf(a.Device.CreateCompChannel()), os.ErrClosed)
			}
			for _, object := range []io.Closer{a.QP, a.MR, a.CQ, ch, a.PD} {
				w.ok(object.Close())
			}
			w.equal("whether Bytes is nil", a.MR.Bytes() == nil, true)
			w.equal("the stale remote form", a.MR.Remote(), remote)
			w.equal("a stale entry", a.MR.SGE(8, 8), sge)
			for _, touch := range []func(){func() { a.MR.Load64(0) }, func() { a.MR.Store64(0, 1) }} {
				func() {
					defer func() { w.says(fmt.Sprint(recover()), "is closed") }()
					touch()
				}()
			}
			for call, err := range map[string]error{
				"PostSend":   errOf(a.QP.PostSend(wr)),
				"PostRecv":   errOf(a.QP.PostRecv(verbs.RecvWR{})),
				"Query":      errOf(a.QP.Query()),
				"Modify":     a.QP.Modify(verbs.QPAttr{}, verbs.AttrState),
				"Connect":    a.QP.Connect(b.QP.Endpoint(), nil),
				"Explain":    a.QP.Explain(),
				"Poll":       errOf(a.CQ.Poll(wcs)),
				"Wait":       errOf(a.CQ.Wait(w.ctx, wcs)),
				"ReqNotify":  a.CQ.ReqNotify(false),
				"GetCQEvent": errOf(ch.GetCQEvent(w.ctx)),
				"AllocMR":    errOf(a.PD.AllocMR(8, 0)),
				"RegMR":      errOf(a.PD.RegMR(make([]byte, 8), verbs.MRAttr{})),
				"CreateQP":   errOf(a.PD.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: a.CQ, RecvCQ: a.CQ})),
				"CreateCQ":   errOf(a.Device.CreateCQ(verbs.CQInitAttr{CQE: 1, Channel: ch})),
			} {
				t.Run(call, func(t *testing.T) {
					w := &world{T: t}
					w.is(err, os.ErrClosed, "is closed")
					w.is(err, syscall.EBADF)
				})
			}
		})
	}
}

// resources is what the process holds of the system's.
type resources struct{ descriptors, goroutines, mappings int }

func (w *world) resources() resources {
	descriptors, err := os.ReadDir("/proc/self/fd")
	w.ok(err)
	maps, err := os.ReadFile("/proc/self/maps")
	w.ok(err)
	return resources{len(descriptors), runtime.NumGoroutine(), strings.Count(string(maps), "memfd:")}
}

func TestNothingIsLeftBehind(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	w := &world{T: t, ctx: ctx}
	traffic := testCase{name: "traffic", setup: setup{unconnected: true}, run: func(w *world, a, b *end) {
		b.notify()
		everyOperation(a, b)
	}}
	t.Run("warm-up", func(t *testing.T) { runEverywhere(t, traffic) }) // the runtime keeps its poller's descriptors
	before := w.resources()

	t.Run("objects closed one by one", func(t *testing.T) { runEverywhere(t, traffic) })
	for _, hostFirst := range []bool{false, true} {
		host, err := hca.Start(nil)
		w.ok(err)
		device := w.busyDevice(host)
		if hostFirst {
			w.ok(host.Close())
		}
		w.ok(device.Close())
		w.ok(host.Close())
		w.is(errOf(os.Stat(host.Socket())), os.ErrNotExist)
	}

	var after resources
	defer func() { t.Logf("before: %+v; after: %+v", before, after) }()
	w.eventually("everything to be released", func() bool {
		after = w.resources()
		return after.descriptors <= before.descriptors && after.goroutines <= before.goroutines && after.mappings <= before.mappings
	})
}

// busyDevice opens a device, and leaves it with one object of each kind and a lane in use.
func (w *world) busyDevice(host *hca.Daemon) *verbs.Device {
	device, err := verbs.Open(w.ctx, "", &verbs.Config{Socket: host.Socket()})
	w.ok(err)
	ch, err := device.CreateCompChannel()
	w.ok(err)
	cq, err := device.CreateCQ(verbs.CQInitAttr{CQE: 1, Channel: ch})
	w.ok(err)
	pd, err := device.AllocPD()
	w.ok(err)
	mr, err := pd.AllocMR(page, allRights)
	w.ok(err)
	qp, err := pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq, SignalAll: true})
	w.ok(err)
	w.ok(qp.Connect(qp.Endpoint(), nil))
	w.ok(errOf(qp.PostSend(verbs.SendWR{Opcode: write, SGList: []verbs.SGE{mr.SGE(0, 8)}, Remote: mr.Remote().At(8)})))
	w.ok(errOf(cq.Wait(w.ctx, make([]verbs.WC, 1))))
	return device
}

// A host that has just served a call is still awake, and may miss the bell that stops it.
func TestHostStopsWhileAwake(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	w := &world{T: t, ctx: ctx}
	for range 100 {
		host, err := hca.Start(nil)
		w.ok(err)
		w.ok(errOf(verbs.Devices(ctx, &verbs.Config{Socket: host.Socket()})))
		closed := make(chan error, 1)
		go func() { closed <- host.Close() }()
		select {
		case err := <-closed:
			w.ok(err)
		case <-ctx.Done():
			t.Fatal("Close never returned")
		}
	}
}
