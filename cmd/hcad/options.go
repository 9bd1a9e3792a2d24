package main

import (
	"cmp"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
)

// options are the daemon's flags. "hcad exec" takes all but system.
type options struct {
	socket              string
	direct, system      bool
	level               logLevel
	devices, ports, mtu cli.Positive
	pkeys               pkeyList
	memlock             cli.Size

	listen    []string
	allow     prefixList
	workers   cli.Positive
	cmTimeout time.Duration
	capture   string
	metrics   string

	emulation cli.Emulation
}

// define adds the flags to cmd. The commands differ in their default for the
// log level, which is the value that o holds.
func (o *options) define(cmd *cobra.Command, socketUsage string) {
	flags := cmd.Flags()
	flags.StringVar(&o.socket, "socket", "", socketUsage)
	flags.BoolVar(&o.direct, "direct", true, "let clients copy into each other's memory; with --direct=false the daemon runs every request")
	flags.Var(&o.level, "log-level", "log at this level and above: debug, info, warn or error")
	flags.Var(&o.devices, "devices", "how many devices there are, named from hca0; up to 64 (default 1, or what --listen needs)")
	flags.Var(&o.ports, "ports", "how many ports each device has; up to 8 (default 1)")
	flags.Var(&o.mtu, "mtu", "every port's MTU in `bytes`: 256, 512, 1024, 2048, 4096, or an Ethernet MTU such as 1500 (default 4096, or what the interface carries)")
	flags.Var(&o.pkeys, "pkeys", "P_Keys that follow 0xffff in every port's table, such as 0x8001,0x0002")
	flags.Var(&o.memlock, "memlock", "emulate \"ulimit -l\": the most that each process may register, such as 64KiB (default 1TiB)")
	flags.StringSliceVar(&o.listen, "listen", nil, "speak RoCEv2 on UDP port 4791 at this `address`, interface or subnet; one for each port")
	flags.Var(&o.allow, "allow", "take packets only from these addresses or prefixes, such as 10.0.0.0/24 (default: all)")
	flags.Var(&o.workers, "workers", "how many sockets receive for each RoCE port: 1, 2, 4 or 8 (default 1)")
	flags.DurationVar(&o.cmTimeout, "cm-timeout", 30*time.Second, "how long rdma_cm repeats a message that gets no answer")
	flags.StringVar(&o.capture, "capture", "", "write all packets to this pcap `file`")
	flags.StringVar(&o.metrics, "metrics", "", "serve /metrics for Prometheus, and /healthz, at this `address`, such as 127.0.0.1:9791")
	o.emulation.Define(cmd)
}

// publicSocket returns where a daemon listens that clients must find by themselves.
func (o *options) publicSocket() string {
	if o.system {
		return cmp.Or(o.socket, os.Getenv(ctl.SocketVariable), ctl.SystemSocket)
	}
	return ctl.Socket(o.socket)
}

func (o *options) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: o.level}))
}
