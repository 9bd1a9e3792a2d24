package main

// A measure makes one run, and returns its figure.
type measure func(*tools) (float64, error)

type peer struct {
	name string
	measure
}

// Latencies must be at most their target, and the others at least.
const (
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

// Both sides of a figure move the same number of messages, with the same window.
const (
	pingPongs = "500000"
	relayed   = "30000"
	messages  = "2000000"
	copies    = "2000"
	window    = "256"
)

var figures = []figure{
	{"direct-write-latency", microseconds, hcaperf("latency_us", "write_lat", "--iters", pingPongs),
		ucx(ucxLatency, "ucp_put_lat", "-n", pingPongs), 1.5},
	{"direct-send-latency", microseconds, hcaperf("latency_us", "send_lat", "--iters", pingPongs),
		ucx(ucxLatency, "tag_lat", "-n", pingPongs), 1.3},
	{"direct-send-rate", megamessages, hcaperf("mmsgs_per_s", "send_bw", "--size", "8", "--iters", messages, "--window", window),
		ucx(ucxRate, "tag_bw", "-n", messages, "-O", window), 1},
	{"direct-write-bandwidth", gigabytes, bandwidth("write_bw"), floor("memcpy_1MiB"), 0.9},
	{"direct-read-bandwidth", gigabytes, bandwidth("read_bw"), floor("memcpy_1MiB"), 0.9},
	{"heap-write-bandwidth", gigabytes, bandwidth("write_bw", "--memory", "heap"), floor("process_vm_1MiB"), 0.9},
	{"heap-read-bandwidth", gigabytes, bandwidth("read_bw", "--memory", "heap"), floor("process_vm_1MiB"), 0.9},
	{"daemon-send-latency", microseconds, hcaperf("latency_us", "send_lat", "--path", "daemon", "--iters", relayed),
		floor("shm_relayed_latency"), 1.5},
	{"daemon-write-bandwidth", gigabytes, bandwidth("write_bw", "--path", "daemon"), floor("memcpy_1MiB"), 0.6},
}

func bandwidth(args ...string) measure {
	return hcaperf("gbytes_per_s", append(args, "--iters", copies)...)
}

func figureNames() (names []string) {
	for _, f := range figures {
		names = append(names, f.name)
	}
	return names
}
