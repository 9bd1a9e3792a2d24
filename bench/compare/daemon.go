package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/verbs"
)

const (
	idlePairs = 50
	idleFor   = time.Second
)

// daemon is hcad in another process, with a device open on it.
type daemon struct {
	pid     int
	socket  string
	device  *verbs.Device
	startUp time.Duration // from starting the program to having opened the device
}

func withDaemon(use func(*daemon) (float64, error), flags ...string) measure {
	return func(t *tools) (float64, error) {
		ctx, cancel := context.WithTimeout(t.ctx, runLimit)
		defer cancel()
		socket, start := t.path(fmt.Sprintf("hcad-%x.sock", rand.Uint32())), time.Now()
		cmd := exec.CommandContext(ctx, t.path("hcad"), append(flags, "--socket", socket)...)
		log, err := cmd.StderrPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			return 0, err
		}
		defer func() {
			cancel()
			_ = cmd.Wait() // it was killed
		}()
		if err := awaitReady(log); err != nil {
			return 0, err
		}
		device, err := verbs.Open(ctx, "", &verbs.Config{Socket: socket})
		if err != nil {
			return 0, err
		}
		defer device.Close()
		return use(&daemon{cmd.Process.Pid, socket, device, time.Since(start)})
	}
}

func awaitReady(log io.Reader) error {
	var last string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if last = lines.Text(); strings.Contains(last, "msg=ready") {
			go func() { _, _ = io.Copy(io.Discard, log) }() // so that it never waits for its log
			return nil
		}
	}
	return fmt.Errorf("hcad did not start: %s", last)
}

// withRoCEDaemon is withDaemon on a loopback address of its own.
func withRoCEDaemon(use func(*tools, *daemon, netip.Addr) (float64, error)) measure {
	return func(t *tools) (float64, error) {
		ctx, cancel := context.WithTimeout(t.ctx, runLimit)
		defer cancel()
		address := udp.RandomLoopback()
		return withDaemon(func(d *daemon) (float64, error) { return use(&tools{ctx: ctx, dir: t.dir}, d, address) }, "--listen", address.String())(t)
	}
}

func startUp(d *daemon) (float64, error) { return d.startUp.Seconds() * 1e3, nil }

// idleLoad returns the percentage of a core that the daemon uses with idle queue pairs.
func idleLoad(d *daemon) (float64, error) {
	_, err := d.repeat(idlePairs, connectPair)
	before, errBefore := d.runTime()
	time.Sleep(idleFor)
	after, errAfter := d.runTime()
	return 100 * float64(after-before) / float64(idleFor), errors.Join(err, errBefore, errAfter)
}

func (d *daemon) runTime() (total time.Duration, err error) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", d.pid))
	for i := 0; err == nil && i < len(threads); i++ {
		var ran int64
		err = scanFile(threads[i], &ran)
		total += time.Duration(ran)
	}
	return total, err
}

// idleMemory returns the MiB that the daemon has resident with idle queue pairs.
func idleMemory(d *daemon) (float64, error) {
	_, err := d.repeat(idlePairs, connectPair)
	var size, resident int
	err = errors.Join(err, scanFile(fmt.Sprintf("/proc/%d/statm", d.pid), &size, &resident))
	return float64(resident*os.Getpagesize()) / (1 << 20), err
}

func scanFile(path string, into ...any) error {
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = fmt.Sscan(string(text), into...)
	}
	return err
}
