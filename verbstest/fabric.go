// Package verbstest gives a test a private fabric, with no daemon to start and
// nothing to clean up:
//
//	fabric := verbstest.New(t, nil)
//	a, b := fabric.Pair(nil)
//
// What this package makes, it closes when the test ends. What the test makes
// through package verbs it must close itself, or the test fails for the leak.
//
// A test that fails logs the tables of "hcactl qps" and "hcactl errors".
package verbstest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/devices"
	"github.com/softhca/softhca/internal/show"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/words"
	"github.com/softhca/softhca/verbs"
)

// Fabric is a daemon of a test's own. Its methods fail the test on any error, so call
// them from the test's goroutine.
type Fabric struct {
	*daemon
	on string // the host that On has chosen
}

// daemon is what all hosts of a Fabric share.
type daemon struct {
	t       testing.TB
	running *hca.Daemon
	cluster *cluster.Cluster
	roce    bool
	closed  closedQPs

	seedLogged atomic.Bool

	mu      sync.Mutex
	objects []interface{ Close() error } // closed last to first
	devices []*verbs.Device
}

// New starts a fabric that lasts until the test ends. cfg may be nil.
func New(t testing.TB, cfg *hca.Config) *Fabric {
	t.Helper()
	f := &Fabric{daemon: &daemon{t: t}}
	var own hca.Config
	if cfg != nil {
		own = *cfg
	}
	own.Logger, f.roce = f.closed.beside(own.Logger), len(own.Listen) > 0
	var err error
	f.running, err = hca.Start(&own)
	f.check(err)
	if f.cluster, err = cluster.Ask(context.Background(), f.running.Socket()); err != nil {
		t.Fatal(errors.Join(err, f.running.Close()))
	}
	t.Cleanup(f.cleanUp)
	f.logSeed(own.Strict)
	return f
}

// NewRoCE is New for a daemon that speaks RoCEv2, at loopback addresses of its own in place of
// cfg.Listen. All such daemons on a machine reach each other, through real UDP sockets.
func NewRoCE(t testing.TB, cfg *hca.Config) *Fabric {
	t.Helper()
	var own hca.Config
	if cfg != nil {
		own = *cfg
	}
	own.Listen = nil
	for range min(max(own.Devices, 1)*max(own.Ports, 1), maxAddresses) {
		own.Listen = append(own.Listen, udp.RandomLoopback().String())
	}
	return New(t, &own)
}

// maxAddresses is more than a daemon can have ports.
const maxAddresses = 1024

// Addr returns the IP address at which package rdmacm reaches the first port.
func (f *Fabric) Addr() netip.Addr {
	f.t.Helper()
	ports := f.report().Ports
	first := slices.IndexFunc(ports, func(p ctl.PortReport) bool { return f.on == "" || p.Host == f.on })
	return netip.MustParseAddr(ports[max(first, 0)].Address) // without a fabric, ports name no host
}

// Config returns what verbs.Open needs to find the fabric.
func (f *Fabric) Config() *verbs.Config {
	return &verbs.Config{Socket: f.running.Socket(), Host: f.hostName()}
}

// Environ returns this process's environment with HCAD_SOCKET and HCAD_HOST set, for a child that joins the fabric.
func (f *Fabric) Environ() []string {
	return append(os.Environ(), ctl.HostVariable+"="+f.on, ctl.SocketVariable+"="+f.running.Socket())
}

// Open opens the named device, or the first if name is empty.
func (f *Fabric) Open(name string) *verbs.Device {
	f.t.Helper()
	d, err := verbs.Open(context.Background(), name, f.Config())
	f.check(err)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.devices = append(f.devices, d)
	return d
}

// SetPortState takes a port, counting from 1, up or down. An empty name means the first device.
func (f *Fabric) SetPortState(device string, port int, up bool) {
	f.t.Helper()
	if f.on != "" {
		device = f.on + "/" + device
	}
	f.check(ctl.SetPortState(context.Background(), f.running.Socket(), device, port, up))
}

// Counters count the work of all of a fabric's queue pairs, closed ones included.
type Counters struct {
	_ [0]func()
	// Requests that succeeded, by the lane that executed them.
	DirectRequests, DaemonRequests uint64
	// RNRNAKs counts the times that a sender found no receive posted.
	RNRNAKs uint64
	// Timeouts counts the times that a sender got no answer.
	Timeouts uint64
	// Drops counts the packets that went nowhere.
	Drops uint64
}

// Counters returns the counts so far.
func (f *Fabric) Counters() Counters {
	f.t.Helper()
	totals := f.report().Totals
	return Counters{
		DirectRequests: totals.Direct, DaemonRequests: totals.Daemon, RNRNAKs: totals.RNRNAKs, Timeouts: totals.Timeouts, Drops: totals.Drops,
	}
}

func (f *Fabric) report() *ctl.Report {
	f.t.Helper()
	report, err := ctl.Inspect(context.Background(), f.running.Socket())
	f.check(err)
	return report
}

func (f *Fabric) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// keep has an object closed when the test ends.
func (f *Fabric) keep(object interface{ Close() error }, err error) {
	f.t.Helper()
	f.check(err)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.objects = append(f.objects, object)
}

func (f *Fabric) cleanUp() {
	defer func() {
		f.closeDevices()
		f.checkFindings()
		f.check(f.running.Close())
	}()
	f.logPace()
	if f.endFaults(); f.t.Failed() {
		f.logTables()
	}
	for i := len(f.objects) - 1; i >= 0; i-- {
		_ = f.objects[i].Close() // EBUSY means a leak, which is reported next
	}
	// A test that stopped early had no chance to close its objects.
	if leaks := f.leaks(); len(leaks) > 0 && !f.t.Failed() && !f.t.Skipped() {
		f.t.Errorf("verbstest: the test left open:\n\t%s", strings.Join(leaks, "\n\t"))
	}
}

func (f *Fabric) closeDevices() {
	devices.Release(f.running.Socket())
	for _, d := range f.devices {
		f.check(d.Close())
	}
}

// logTables logs what "hcactl qps" and "hcactl errors" would show.
func (f *Fabric) logTables() {
	report := f.report()
	if len(report.QPs) > 0 {
		f.t.Logf("verbstest: queue pairs:\n%s", show.QPs(report.QPs))
	}
	if closed := f.closed.reports(); len(closed) > 0 {
		f.t.Logf("verbstest: closed queue pairs, as they last were:\n%s", show.QPs(closed))
	}
	if len(report.Errors) > 0 {
		f.t.Logf("verbstest: errors:\n%s", show.Errors(report.Errors))
	}
}

// leaks lists what this process still has. What its children have goes when they do.
func (f *Fabric) leaks() (leaks []string) {
	note := func(pid, count int, format string, args ...any) {
		if pid == os.Getpid() && count > 0 {
			leaks = append(leaks, fmt.Sprintf(format, args...))
		}
	}
	report := f.report()
	for _, q := range report.QPs {
		note(q.PID, 1, "qp %#x, in %s", q.Num, q.State)
	}
	for _, mr := range report.MRs {
		note(mr.PID, 1, "a region of %d B at %#x", mr.Length, mr.Addr)
	}
	for _, cq := range report.CQs {
		note(cq.PID, 1, "a completion queue of %s", words.Counted(cq.Depth, "entry"))
	}
	for _, c := range report.Clients {
		note(c.PID, c.SRQs, "%s", words.Counted(c.SRQs, "shared receive queue"))
		note(c.PID, c.MWs, "%s", words.Counted(c.MWs, "memory window"))
		note(c.PID, c.AHs, "%s", words.Counted(c.AHs, "address handle"))
		note(c.PID, c.Channels, "%s", words.Counted(c.Channels, "completion channel"))
		note(c.PID, c.PDs, "%s", words.Counted(c.PDs, "protection domain"))
	}
	f.closeDevices()
	// A goroutine that is still dialling or accepting may have rdmacm open a device at any time, and that is not the test's.
	devices.Without(f.running.Socket(), func() {
		for _, c := range f.report().Clients {
			note(c.PID, 1, "device %s", c.Device)
		}
	})
	return leaks
}
