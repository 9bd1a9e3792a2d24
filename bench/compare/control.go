package main

import (
	"bytes"
	"errors"
	"time"

	"github.com/softhca/softhca/verbs"
)

const controlRounds = 500

// A controlStep makes some control calls, and returns the time that one of its kind took.
type controlStep func(*verbs.PD, *verbs.CQ) (time.Duration, error)

// control measures a step, in microseconds.
func control(step controlStep) measure {
	return withDaemon(func(d *daemon) (float64, error) {
		total, err := d.repeat(controlRounds, step)
		return total.Seconds() * 1e6 / controlRounds, err
	})
}

func (d *daemon) repeat(rounds int, step controlStep) (total time.Duration, err error) {
	pd, err := d.device.AllocPD()
	if err != nil {
		return 0, err
	}
	cq, err := d.device.CreateCQ(verbs.CQInitAttr{CQE: 1})
	for i := 0; err == nil && i < rounds; i++ {
		var took time.Duration
		took, err = step(pd, cq)
		total += took
	}
	return total, err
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
