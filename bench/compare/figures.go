package main

import (
	"strings"

	"github.com/softhca/softhca/verbs"
)

// A measure makes one run, and returns its figure.
type measure func(*tools) (float64, error)

type peer struct {
	name string
	measure
}

// Rates must be at least their target, and all else at most.
const (
	milliseconds = "ms"
	mebibytes    = "MiB"
	percent      = "%"
	microseconds = "µs"
	gigabytes    = "GB/s"
	megamessages = "M/s"
)

type figure struct {
	name, unit string
	ours       measure
	peer       peer
	target     float64 // for ours over the peer's
}

// noTarget marks a figure that is only reported.
const noTarget = 0

// Both sides of a figure move the same number of messages, with the same window.
const (
	pingPongs = "500000"
	relayed   = "30000"
	wakeUps   = "20000"
	messages  = "2000000"
	copies    = "2000"
	window    = "256"

	udpPingPongs = "10000"
	udpCopies    = "500"

	puts = 2_000_000
)

var figures = []figure{
	{"direct-write-latency", microseconds, hcaperf("latency_us", "write_lat", "--iters", pingPongs),
		ucx(ucxLatency, "ucp_put_lat", "-n", pingPongs), 1.25},
	{"direct-send-latency", microseconds, sendLatency(pingPongs),
		ucx(ucxLatency, "tag_lat", "-n", pingPongs), 1},
	{"direct-send-rate", megamessages, sendRate(),
		ucx(ucxRate, "tag_bw", "-n", messages, "-O", window), 1.5},
	{"direct-send-rate-singly", megamessages, sendRate("--post-list", "1"),
		ucx(ucxRate, "tag_bw", "-n", messages, "-O", window), 1},
	{"newer-ucx-write-latency", microseconds, hcaperf("latency_us", "write_lat", "--iters", pingPongs),
		newerUCX(ucxLatency, "ucp_put_lat", "-n", pingPongs), noTarget},
	{"newer-ucx-send-latency", microseconds, sendLatency(pingPongs), newerUCX(ucxLatency, "tag_lat", "-n", pingPongs), noTarget},
	{"newer-ucx-send-rate", megamessages, sendRate(), newerUCX(ucxRate, "tag_bw", "-n", messages, "-O", window), noTarget},
	{"direct-write-bandwidth", gigabytes, bandwidth("write_bw"), floor("memcpy_1MiB"), 0.9},
	{"direct-read-bandwidth", gigabytes, bandwidth("read_bw"), floor("memcpy_1MiB"), 0.9},
	{"heap-write-bandwidth", gigabytes, bandwidth("write_bw", "--memory", "heap"), floor("process_vm_1MiB"), 0.9},
	{"heap-read-bandwidth", gigabytes, bandwidth("read_bw", "--memory", "heap"), floor("process_vm_1MiB"), 0.9},
	{"daemon-send-latency", microseconds, sendLatency(relayed, "--path", "daemon"),
		floor("shm_relayed_latency"), 1.5},
	{"daemon-write-bandwidth", gigabytes, bandwidth("write_bw", "--path", "daemon"), floor("memcpy_1MiB"), 0.6},
	{"srq-send-latency", microseconds, sendLatency(pingPongs, "--srq"), peer{"own queue", sendLatency(pingPongs)}, 1.3},
	{"srq-send-rate", megamessages, sendRate("--srq"), peer{"own queue", sendRate()}, 0.77},
	{"ud-send-latency", microseconds, sendLatency(relayed, "--path", "daemon", "--type", "ud"),
		peer{"RC", sendLatency(relayed, "--path", "daemon")}, 1.3},
	{"wake-latency", microseconds, sendLatency(wakeUps, "--events"), floor("futex_latency"), 3},
	{"rate-beside-idle-qps", megamessages, sendRate("--idle-qps", "10000"), peer{"alone", sendRate()}, 0.9},
	{"create-and-connect", microseconds, control(connectPair), floor("futex_latency"), 60},
	{"register-1MiB", microseconds, control(registerMiB), floor("futex_latency"), 25},
	{"start-up", milliseconds, withDaemon(startUp), limit(50), 1},
	{"idle-load", percent, withDaemon(idleLoad), limit(1), 1},
	{"idle-memory", mebibytes, withDaemon(idleMemory), limit(40), 1},

	{"udp-send-latency", microseconds, sendLatency(udpPingPongs, "--path", "udp"), libfabric(udpPingPongs), 1},
	{"udp-write-bandwidth", gigabytes, udpBandwidth("write_bw"), floor("udp_gso_bandwidth"), 0.5},
	{"udp-read-bandwidth", gigabytes, udpBandwidth("read_bw"), floor("udp_gso_bandwidth"), 0.4},
	{"udp-write-mtu-1024", gigabytes, udpBandwidth("write_bw", "--mtu", "1024"), floor("udp_gso_bandwidth"), noTarget},
	{"udp-read-mtu-1024", gigabytes, udpBandwidth("read_bw", "--mtu", "1024"), floor("udp_gso_bandwidth"), noTarget},
	{"udp-write-with-loss", gigabytes, udpBandwidth("write_bw", "--loss", "0.1"), peer{"no loss", udpBandwidth("write_bw")}, 0.5},
	{"udp-read-with-loss", gigabytes, udpBandwidth("read_bw", "--loss", "0.1"), peer{"no loss", udpBandwidth("read_bw")}, 0.5},
	{"udp-write-16-senders", gigabytes, manyToOne(verbs.OpRDMAWrite), peer{"one sender", udpBandwidth("write_bw")}, 0.7},
	{"udp-read-16-senders", gigabytes, manyToOne(verbs.OpRDMARead), peer{"one sender", udpBandwidth("read_bw")}, 0.7},
	{"udp-connect", microseconds, connectMany, floor("udp_latency"), 200},

	{"c-send-latency", microseconds, perftest(perftestLatency, "ib_send_lat", "-s", "8", "-n", relayed), relayedCopies, 1.25},
	{"c-write-latency", microseconds, perftest(perftestLatency, "ib_write_lat", "-s", "8", "-n", "2000"), floor("futex_latency"), 4},
	{"c-write-bandwidth", gigabytes, perftest(perftestBandwidth, "ib_write_bw", "-s", "1048576", "-n", copies), floor("process_vm_1MiB"), 0.33},
	{"c-write-rate", megamessages, perftest(perftestRate, "ib_write_bw", "-s", "8", "-n", "200000", "--noPeak"), copyRate, 1},

	mpiOnOneHost("mpi-latency", microseconds, mpiJob{"mpi_lat", 2, 8, 200_000}, 0.8),
	mpiOnOneHost("mpi-rate", megamessages, mpiJob{"mpi_bw", 2, 8, 10_000}, 1.25),
	mpiOnOneHost("mpi-bandwidth", gigabytes, mpiJob{"mpi_bw", 2, 1 << 20, 30}, 1.5),
	mpiOnOneHost("mpi-allreduce-8B", microseconds, mpiJob{"mpi_allreduce", 2, 8, 200_000}, 1),
	mpiOnOneHost("mpi-allreduce-1MiB", microseconds, mpiJob{"mpi_allreduce", 2, 1 << 20, 500}, 0.8),
	mpiOnOneHost("mpi-8-ranks-allreduce-8B", microseconds, mpiJob{"mpi_allreduce", 8, 8, 10_000}, 1),
	mpiOnOneHost("mpi-8-ranks-allreduce-1MiB", microseconds, mpiJob{"mpi_allreduce", 8, 1 << 20, 200}, 1),
	mpiOverUDP("mpi-udp-latency", microseconds, mpiJob{"mpi_lat", 2, 8, 20_000}, 1.5),
	mpiOverUDP("mpi-udp-bandwidth", gigabytes, mpiJob{"mpi_bw", 2, 1 << 20, 10}, 0.4),
	{"mpi-put", microseconds, mpiJob{"mpi_put", 2, 8, puts}.ours(microseconds), bareWrite(puts), 1.5},
}

// limit stands for a peer where the target is a plain number.
func limit(most float64) peer {
	return peer{"limit", func(*tools) (float64, error) { return most, nil }}
}

func sendLatency(iters string, args ...string) measure {
	return hcaperf("latency_us", append(args, "send_lat", "--iters", iters)...)
}

func sendRate(args ...string) measure {
	return hcaperf("mmsgs_per_s", append(args, "send_bw", "--size", "8", "--iters", messages, "--window", window)...)
}

func bandwidth(args ...string) measure {
	return hcaperf("gbytes_per_s", append(args, "--iters", copies)...)
}

func udpBandwidth(args ...string) measure {
	return hcaperf("gbytes_per_s", append(args, "--path", "udp", "--iters", udpCopies)...)
}

// answersTo reports whether a name is the figure's, or its first words.
func (f figure) answersTo(name string) bool { return strings.HasPrefix(f.name+"-", name+"-") }

func figureNames() (names []string) {
	for _, f := range figures {
		names = append(names, f.name)
	}
	return names
}
