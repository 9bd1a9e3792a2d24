package metrics

import (
	"strconv"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/udp"
)

// The physical states of a port.
const (
	physicalDisabled = 3
	physicalLinkUp   = 5
)

func reportDevice(s sink) {
	s.with("board_id", "softhca").with("firmware_version", "").with("hca_type", "softhca").
		gauge("node_infiniband_info", "Always 1, for each device.", 1)
}

func reportObjects(s sink, d *ctl.DeviceCounts) {
	for kind, n := range d.Objects {
		s.with("kind", kind).gauge("softhca_objects", "Clients, and the objects that they have open.", n)
	}
	s.gauge("softhca_registered_bytes", "Memory that clients have registered.", d.RegisteredBytes)
}

// prefix begins the names of node_exporter's InfiniBand collector, with which what was made for adapters works here.
const prefix = "node_infiniband_"

// reportTraffic gives what every port has, however large its fabric.
func reportTraffic(s sink, p *ctl.PortCounts) {
	state, physical := ib.PortDown, uint64(physicalDisabled)
	if p.Up {
		state, physical = ib.PortActive, physicalLinkUp
	}
	s.gauge(prefix+"state_id", "The port's state: 1 is down, and 4 active.", uint64(state))
	s.gauge(prefix+"physical_state_id", "The port's physical state: 3 is disabled, and 5 link up.", physical)
	s.counter(prefix+"link_downed_total", "Times that the port was taken down.", p.Downed)
	s.counter(prefix+"port_packets_transmitted_total", "Packets that queue pairs sent.", p.PacketsSent)
	s.counter(prefix+"port_packets_received_total", "Packets that queue pairs accepted.", p.PacketsReceived)
	s.counter(prefix+"port_data_transmitted_bytes_total", "Payload that queue pairs sent.", p.BytesSent)
	s.counter(prefix+"port_data_received_bytes_total", "Payload that queue pairs accepted.", p.BytesReceived)
	s.with("link_layer", p.LinkLayer).with("address", p.Address).gauge("softhca_port_info", "Always 1, for each port.", 1)
	s.counter("softhca_retransmitted_packets_total", "Packets that were sent again.", p.PacketsResent)
}

func reportDetails(s sink, p *ctl.PortCounts) {
	reportStandardErrors(s, p)
	reportOwn(s, p)
}

func reportStandardErrors(s sink, p *ctl.PortCounts) {
	dropped := func(causes ...interface{ String() string }) (n uint64) {
		for _, cause := range causes {
			n += p.Drops[cause.String()]
		}
		return n
	}
	for _, c := range []struct {
		name, help string
		value      uint64
	}{
		{"port_errors_received_total", "Packets that were runts, malformed or corrupt.", dropped(udp.Runt, udp.Malformed, udp.BadICRC)},
		{"port_constraint_errors_received_total", "Packets of another partition.", dropped(udp.BadPKey)},
		{"port_discards_received_total", "Packets or batches for which a socket had no room.", dropped(udp.Overflow)},
		{"port_discards_transmitted_total", "Packets that the kernel would not send.", dropped(udp.SendFailed)},
		{"rx_icrc_encapsulated_errors_total", "Packets with a wrong ICRC.", dropped(udp.BadICRC)},
		{"duplicate_requests_packets_total", "Requests that had been executed before.", dropped(qp.Duplicate)},
		{"out_of_sequence_packets_received_total", "Requests that came after a gap.", dropped(qp.OutOfSequence)},
		{"out_of_buffer_drops_total", "Messages that found no receive posted.", dropped(qp.NoReceive) + p.NAKsSent[qp.NAKNotReady.String()]},
		{"rp_cnp_ignored_packets_received_total", "Congestion notifications, which are not acted on.", dropped(udp.Congestion)},
		{"local_ack_timeout_errors_total", "Times that a requester got no answer in time.", p.Retries["timeout"]},
		{"packet_sequence_errors_total", "Sequence NAKs received.", p.NAKsReceived[qp.NAKSequence.String()]},
		{"rnr_nak_retry_packets_received_total", "Receiver-not-ready NAKs received.", p.NAKsReceived[qp.NAKNotReady.String()]},
		{"req_remote_access_errors_total", "Remote access NAKs received.", p.NAKsReceived[qp.NAKRemoteAccess.String()]},
		{"req_remote_invalid_request_errors_total", "Invalid request NAKs received.", p.NAKsReceived[qp.NAKInvalidRequest.String()]},
		{"resp_remote_access_errors_total", "Remote access NAKs sent.", p.NAKsSent[qp.NAKRemoteAccess.String()]},
	} {
		s.counter(prefix+c.name, c.help, c.value)
	}
}

func reportOwn(s sink, p *ctl.PortCounts) {
	s.gauge("softhca_port_mtu_bytes", "The most payload that a packet holds.", uint64(p.MTU))
	s.counters("softhca_requests_total", "Send work requests that succeeded, by who executed them.", "lane",
		map[string]uint64{"direct": p.DirectRequests, "daemon": p.DaemonRequests})
	s.counters("softhca_retries_total", "Times that a requester had cause to send again.", "cause", p.Retries)
	s.counters("softhca_naks_sent_total", "Negative acknowledgements sent.", "kind", p.NAKsSent)
	s.counters("softhca_naks_received_total", "Negative acknowledgements received.", "kind", p.NAKsReceived)
	s.counters("softhca_dropped_packets_total", "Packets dropped, in the daemon or by its eBPF filter.", "cause", p.Drops)
	s.counters("softhca_completion_errors_total", "Work requests that completed with an error.", "status", p.CompletionErrors)

	var steering uint64
	if p.Steered != nil {
		steering = 1
	}
	s.gauge("softhca_ebpf_attached", "1 if eBPF programs steer and filter the port's packets.", steering)
	s.counters("softhca_ebpf_dropped_packets_total", "Packets dropped by the eBPF filter.", "cause", p.KernelDrops)
	for worker, n := range p.Steered {
		s.with("worker", strconv.Itoa(worker)).counter("softhca_ebpf_steered_packets_total", "Packets that eBPF passed to a worker.", n)
	}
}
