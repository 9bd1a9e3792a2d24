package ctl

import (
	"context"
	"encoding/json"
	"time"
)

// Report describes a daemon's devices, and those of its clients that belong to the
// user who asks. The daemon's own user and root see every client.
type Report struct {
	Ports   []PortReport   `json:"ports"`
	Clients []ClientReport `json:"clients"`
	MRs     []MRReport     `json:"mrs"`
	CQs     []CQReport     `json:"cqs"`
	QPs     []QPReport     `json:"qps"`
	Errors  []ErrorReport  `json:"errors"` // oldest first
	// Totals includes queue pairs that are gone.
	Totals Counters `json:"totals"`
	// Findings counts all of strict mode's, of which Errors holds only the latest.
	Findings uint64 `json:"findings"`
}

// PortReport describes a port.
type PortReport struct {
	Host           string   `json:"host,omitempty"` // empty without a fabric
	Device         string   `json:"device"`
	Port           int      `json:"port"`
	State          string   `json:"state"`
	LinkLayer      string   `json:"link_layer"`
	Address        string   `json:"address"` // for rdma_cm
	LID            uint16   `json:"lid"`
	MTU            int      `json:"mtu"`
	GUID           string   `json:"guid"`
	GIDs           []string `json:"gids"`
	PKeys          []string `json:"pkeys"`
	BadPKeys       uint64   `json:"bad_pkeys"`
	QKeyViolations uint64   `json:"qkey_violations"`
}

// ClientReport describes one opening of a device.
type ClientReport struct {
	PID      int    `json:"pid"`
	Host     string `json:"host,omitempty"`
	Device   string `json:"device"`
	Direct   bool   `json:"direct"`
	ByPID    bool   `json:"by_pid"` // its private memory is reached with process_vm_readv and process_vm_writev
	PDs      int    `json:"pds"`
	Channels int    `json:"channels"`
	AHs      int    `json:"ahs"`
	SRQs     int    `json:"srqs"`
	MWs      int    `json:"mws"`
}

// MRReport describes a region.
type MRReport struct {
	PID     int    `json:"pid"`
	Host    string `json:"host,omitempty"`
	Device  string `json:"device"`
	PD      uint32 `json:"pd"`
	LKey    uint32 `json:"lkey"`
	RKey    uint32 `json:"rkey"`
	Addr    uint64 `json:"addr"`
	Length  uint64 `json:"length"`
	Access  string `json:"access"`
	Shared  bool   `json:"shared"` // it is memory from AllocMR
	Locked  bool   `json:"locked"` // the system keeps it resident
	Windows int    `json:"windows"`
}

// CQReport describes a completion queue.
type CQReport struct {
	PID      int    `json:"pid"`
	Host     string `json:"host,omitempty"`
	Device   string `json:"device"`
	Handle   uint32 `json:"handle"`
	Depth    int    `json:"depth"`
	Unpolled int    `json:"unpolled"`
	QPs      int    `json:"qps"`
	Overrun  bool   `json:"overrun"`
}

// QPReport describes a queue pair.
type QPReport struct {
	PID         int    `json:"pid"`
	Host        string `json:"host,omitempty"`
	Device      string `json:"device"`
	Port        int    `json:"port"` // 0 in RESET
	Num         uint32 `json:"qpn"`
	Type        string `json:"type"`
	State       string `json:"state"`
	PD          uint32 `json:"pd"`
	PeerLID     uint16 `json:"peer_lid"`
	PeerAddress string `json:"peer_address,omitempty"` // on RoCE
	Peer        uint32 `json:"peer_qpn"`

	Sends     int  `json:"sends"` // posted, and not yet completed
	SendDepth int  `json:"send_depth"`
	Receives  int  `json:"receives"` // posted, and not yet completed
	RecvDepth int  `json:"recv_depth"`
	SRQ       bool `json:"srq"` // the receives are those of a shared queue

	Waiting  string `json:"waiting,omitempty"` // why its sends do not complete
	LastDrop string `json:"last_drop,omitempty"`
	Failure  string `json:"failure,omitempty"`
	Counters
}

// The kinds of ErrorReport.
const (
	FailedCall = "call"
	FailedQP   = "qp"
	Dropped    = "drop"
	BadClient  = "client"
	FailedCM   = "cm"
	Finding    = "strict"
	Stale      = "stale"
)

// ErrorReport is one explanation. Its text may come from a client, and hold anything.
type ErrorReport struct {
	Time  time.Time `json:"time"` // of the last time
	Count int       `json:"count"`
	PID   int       `json:"pid"`
	Kind  string    `json:"kind"`
	QPN   uint32    `json:"qpn,omitempty"`
	Why   string    `json:"why"`
}

// Counters count requests that succeeded, by the lane that ran them, and mishaps.
type Counters struct {
	Direct   uint64 `json:"direct_requests"`
	Daemon   uint64 `json:"daemon_requests"`
	RNRNAKs  uint64 `json:"rnr_naks"`
	Timeouts uint64 `json:"timeouts"`
	Drops    uint64 `json:"drops"` // of packets that it sent
}

// Add adds other to c.
func (c *Counters) Add(other Counters) {
	c.Direct += other.Direct
	c.Daemon += other.Daemon
	c.RNRNAKs += other.RNRNAKs
	c.Timeouts += other.Timeouts
	c.Drops += other.Drops
}

// Inspect asks the daemon at path for a Report.
func Inspect(ctx context.Context, path string) (*Report, error) {
	report := new(Report)
	return report, Ask(ctx, path, OpInspect, nil, report)
}

// Ask makes a request of the daemon at path that is answered in JSON.
func Ask(ctx context.Context, path string, op Op, request, result any) error {
	return Briefly(ctx, path, func(c *Client) error { return c.fetchJSON(op, request, result) })
}

func (c *Client) fetchJSON(op Op, request, result any) error {
	var blob Blob
	fds, err := c.Fetch(op, request, 1, &blob)
	if err != nil {
		return err
	}
	defer fds[0].Close()
	text := make([]byte, blob.Length)
	if err := fds[0].CopyAt(text, 0, false); err != nil {
		return err
	}
	return json.Unmarshal(text, result)
}
