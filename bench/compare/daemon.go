package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/softhca/softhca/verbs"
)

const (
	idlePairs = 50
	idleFor   = time.Second
)

// daemon is hcad in another process, with a device open on it.
type daemon struct {
	pid     int
	device  *verbs.Device
	startUp time.Duration // from starting the program to having opened the device
}

func withDaemon(use func(*daemon) (float64, error)) measure {
	return func(t *tools) (float64, error) {
		ctx, cancel := context.WithTimeout(t.ctx, runLimit)
		defer cancel()
		socket, start := t.path("hcad.sock"), time.Now()
		cmd := exec.CommandContext(ctx, t.path("hcad"), "--socket", socket)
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
		if _, err := bufio.NewReader(log).ReadString('\n'); err != nil {
			return 0, errors.New("hcad did not start")
		}
		device, err := verbs.Open(ctx, "", &verbs.Config{Socket: socket})
		if err != nil {
			return 0, err
		}
		defer device.Close()
		return use(&daemon{cmd.Process.Pid, device, time.Since(start)})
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
