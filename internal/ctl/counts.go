package ctl

import "context"

// Counts are a daemon's totals over all users. Every map has the same few keys at all times.
type Counts struct {
	Devices []DeviceCounts `json:"devices"`
	Ports   []PortCounts   `json:"ports"`
}

// DeviceCounts say what is open on a device now.
type DeviceCounts struct {
	Host            string            `json:"host,omitempty"` // empty without a fabric
	Device          string            `json:"device"`
	GUID            string            `json:"guid"`
	Objects         map[string]uint64 `json:"objects"` // by kind
	RegisteredBytes uint64            `json:"registered_bytes"`
}

// PortCounts say what has passed through a port since the daemon started. Bytes are those
// of payloads. The direct lane counts as the packets that its data would have taken.
type PortCounts struct {
	Host      string `json:"host,omitempty"`
	Device    string `json:"device"`
	Port      int    `json:"port"`
	Up        bool   `json:"up"`
	LinkLayer string `json:"link_layer"`
	Address   string `json:"address"`
	MTU       int    `json:"mtu"`
	Downed    uint64 `json:"downed"`

	PacketsSent     uint64 `json:"packets_sent"`
	PacketsReceived uint64 `json:"packets_received"` // and not dropped
	BytesSent       uint64 `json:"bytes_sent"`
	BytesReceived   uint64 `json:"bytes_received"`
	DirectRequests  uint64 `json:"direct_requests"`
	DaemonRequests  uint64 `json:"daemon_requests"`
	PacketsResent   uint64 `json:"packets_resent"`

	Retries          map[string]uint64 `json:"retries"`           // by cause
	NAKsSent         map[string]uint64 `json:"naks_sent"`         // by kind
	NAKsReceived     map[string]uint64 `json:"naks_received"`     // by kind
	Drops            map[string]uint64 `json:"drops"`             // by cause, the kernel's included
	CompletionErrors map[string]uint64 `json:"completion_errors"` // by status

	// These are nil without eBPF steering.
	KernelDrops map[string]uint64 `json:"kernel_drops,omitempty"` // by cause
	Steered     []uint64          `json:"steered,omitempty"`      // by worker
}

// Count asks the daemon at path for its Counts.
func Count(ctx context.Context, path string) (*Counts, error) {
	counts := new(Counts)
	return counts, Ask(ctx, path, OpCount, nil, counts)
}
