package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"os/exec"
	"time"

	"github.com/softhca/softhca/verbs"
)

const controlRounds = 500

// A controlStep makes some control calls, and returns the time that one of its kind took.
type controlStep func(*verbs.PD, *verbs.CQ) (time.Duration, error)

// control measures a step, in microseconds, against hcad in another process.
func control(step controlStep) measure {
	return func(t *tools) (float64, error) {
		ctx, cancel := context.WithTimeout(t.ctx, runLimit)
		defer cancel()
		socket := t.path("hcad.sock")
		daemon := exec.CommandContext(ctx, t.path("hcad"), "--socket", socket)
		log, err := daemon.StderrPipe()
		if err == nil {
			err = daemon.Start()
		}
		if err != nil {
			return 0, err
		}
		defer func() {
			cancel()
			_ = daemon.Wait() // it was killed
		}()
		if _, err := bufio.NewReader(log).ReadString('\n'); err != nil {
			return 0, errors.New("hcad did not start")
		}
		device, err := verbs.Open(ctx, "", &verbs.Config{Socket: socket})
		if err != nil {
			return 0, err
		}
		defer device.Close()
		return repeat(device, step)
	}
}

func repeat(device *verbs.Device, step controlStep) (float64, error) {
	pd, err := device.AllocPD()
	if err != nil {
		return 0, err
	}
	cq, err := device.CreateCQ(verbs.CQInitAttr{CQE: 1})
	var total time.Duration
	for i := 0; err == nil && i < controlRounds; i++ {
		var took time.Duration
		took, err = step(pd, cq)
		total += took
	}
	return total.Seconds() * 1e6 / controlRounds, err
}

func connectPair(pd *verbs.PD, cq *verbs.CQ) (time.Duration, error) {
	start, attr := time.Now(), verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}
	a, errA := pd.CreateQP(attr)
	b, errB := pd.CreateQP(attr)
	err := errors.Join(errA, errB)
	if err == nil {
		err = errors.Join(a.Connect(b.Endpoint(), nil), b.Connect(a.Endpoint(), nil))
	}
	return time.Since(start) / 2, err
}

var residentMiB = bytes.Repeat([]byte{1}, 1<<20)

func registerMiB(pd *verbs.PD, _ *verbs.CQ) (time.Duration, error) {
	start := time.Now()
	_, err := pd.RegMR(residentMiB, verbs.MRAttr{Access: verbs.AccessLocalWrite | verbs.AccessRemoteWrite})
	return time.Since(start), err
}
