package ctl

import (
	"context"
	"encoding/json"
)

// Report describes a daemon's clients and their objects.
type Report struct {
	Clients []ClientReport `json:"clients"`
	MRs     []MRReport     `json:"mrs"`
	CQs     []CQReport     `json:"cqs"`
	QPs     []QPReport     `json:"qps"`
	// Totals includes queue pairs that are gone.
	Totals Counters `json:"totals"`
}

// ClientReport describes one opening of a device.
type ClientReport struct {
	PID      int    `json:"pid"`
	Device   string `json:"device"`
	Direct   bool   `json:"direct"`
	ByPID    bool   `json:"by_pid"` // its private memory is reached with process_vm_readv and process_vm_writev
	PDs      int    `json:"pds"`
	Channels int    `json:"channels"`
}

// MRReport describes a region.
type MRReport struct {
	PID    int    `json:"pid"`
	Addr   uint64 `json:"addr"`
	Length uint64 `json:"length"`
	Access string `json:"access"`
	Shared bool   `json:"shared"`
}

// CQReport describes a completion queue.
type CQReport struct {
	PID     int    `json:"pid"`
	Handle  uint32 `json:"handle"`
	Depth   int    `json:"depth"`
	Overrun bool   `json:"overrun"`
}

// QPReport describes a queue pair.
type QPReport struct {
	PID     int    `json:"pid"`
	Num     uint32 `json:"qpn"`
	State   string `json:"state"`
	Peer    uint32 `json:"peer_qpn"`
	Failure string `json:"failure,omitempty"`
	Counters
}

// Counters count requests that succeeded, by the lane that ran them, and retries.
type Counters struct {
	Direct   uint64 `json:"direct_requests"`
	Daemon   uint64 `json:"daemon_requests"`
	RNRNAKs  uint64 `json:"rnr_naks"`
	Timeouts uint64 `json:"timeouts"`
}

// Add adds other to c.
func (c *Counters) Add(other Counters) {
	c.Direct += other.Direct
	c.Daemon += other.Daemon
	c.RNRNAKs += other.RNRNAKs
	c.Timeouts += other.Timeouts
}

// Inspect asks the daemon at path for a Report.
func Inspect(ctx context.Context, path string) (*Report, error) {
	c, err := Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	report := new(Report)
	return report, c.During(ctx, func() error {
		var blob Blob
		fds, err := c.Fetch(OpInspect, nil, 1, &blob)
		if err != nil {
			return err
		}
		defer fds[0].Close()
		text := make([]byte, blob.Length)
		if err := fds[0].CopyAt(text, 0, false); err != nil {
			return err
		}
		return json.Unmarshal(text, report)
	})
}
