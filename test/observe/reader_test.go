//go:build linux

package observe

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

// flood writes some MiB.
func flood(t *testing.T, d *rig.Daemon, mebibytes int) {
	a, b := openPair(t, d, d)
	for range mebibytes {
		a.do(a.request(verbs.OpRDMAWrite, regionSize, b))
	}
}

func TestStoppedReaderMissesPacketsAndStallsNobody(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{})
	r := record(t, captureCommand(d, "-w", os.DevNull))
	whileStopped(t, r.Process, func() { flood(t, d, 80) })
	r.stop(t)
	report := regexp.MustCompile(`(\d+) packets captured\n(\d+) more were missed`).FindStringSubmatch(r.Written())
	if report == nil {
		t.Fatal("it missed nothing")
	}
	want(t, "packets captured or missed", uint64(must(strconv.Atoi(report[1]))+must(strconv.Atoi(report[2]))), d.Counts().PacketsSent)
}

func TestPipeGetsPacketsAtOnceAndMayClose(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{})
	from, to, err := os.Pipe()
	check(err)
	cmd := captureCommand(d, "-w", "-")
	cmd.Stdout = to
	r := record(t, cmd)
	check(to.Close())
	live := must(pcapgo.NewReader(from))
	a, b := openPair(t, d, d)
	a.write(b, "live")
	data, _, err := live.ReadPacketData()
	want(t, "the first packet is the write", err == nil && strings.Contains(string(data), "live"), true)

	check(from.Close())
	rig.Eventually(t, "the capture to end, and the direct lane to open", func() bool {
		a.write(b, "more")
		return r.Exited() && d.Counts().DirectRequests > 0
	})
}

func TestDaemonStopsThoughNobodyReads(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "fifo")
	check(syscall.Mkfifo(path, 0o600))
	idle := must(os.OpenFile(path, os.O_RDWR, 0))
	defer idle.Close()
	d := rig.StartDaemon(t, rig.Machine{}, "--capture", path)
	r := record(t, captureCommand(d, "-w", os.DevNull))
	whileStopped(t, r.Process, func() {
		flood(t, d, 8)
		interrupt(t, d.Process)
	})
	r.AwaitOutput("cut short")
	want(t, "the reader's status", r.AwaitExit(), 1)
}

func TestCaptureEndsWithTheDaemon(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{})
	r := record(t, captureCommand(d, "-w", "-"))
	flood(t, d, 1)
	sent := d.Counts().PacketsSent
	interrupt(t, d.Process)
	want(t, "the reader's status", r.AwaitExit(), 0)
	want(t, "packets", uint64(len(packetsIn(t, r.file.Bytes()))), sent)
}

func TestFullDiskEndsOnlyTheCapture(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, "--capture", "/dev/full")
	d.AwaitOutput("no space left")
	flood(t, d, 1)
	r := rig.Start(t, captureCommand(d, "-w", "/dev/full"))
	r.AwaitOutput("no space left")
	want(t, "the reader's status", r.AwaitExit(), 1)
}

func TestCapturesAreLimited(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{})
	var last *ctl.Capture
	for range 4 {
		last = must(ctl.StartCapture(t.Context(), d.Socket))
		t.Cleanup(last.Close)
	}
	r := rig.Start(t, captureCommand(d, "-w", os.DevNull))
	r.AwaitOutput("4 captures")
	want(t, "the status", r.AwaitExit(), 1)
	last.Stop()
	_, _, err := last.Next()
	want(t, "the end", err, io.EOF)
	last.Close()
	rig.Eventually(t, "room for another", func() bool {
		c, err := ctl.StartCapture(t.Context(), d.Socket)
		if err == nil {
			c.Close()
		}
		return err == nil
	})
}
