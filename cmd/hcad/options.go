package main

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
)

// options are the daemon's flags. "hcad exec" takes all but system.
type options struct {
	socket              string
	direct, system      bool
	level               logLevel
	devices, ports, mtu positive
	pkeys               pkeyList
	memlock             cli.Size
}

// define adds the flags to cmd. The commands differ in their default for the
// log level, which is the value that o holds.
func (o *options) define(cmd *cobra.Command, socketUsage string) {
	o.devices, o.ports, o.mtu = 1, 1, 4096
	flags := cmd.Flags()
	flags.StringVar(&o.socket, "socket", "", socketUsage)
	flags.BoolVar(&o.direct, "direct", true, "let clients copy into each other's memory; with --direct=false the daemon runs every request")
	flags.Var(&o.level, "log-level", "log at this level and above: debug, info, warn or error")
	flags.Var(&o.devices, "devices", "how many devices there are, named from hca0; up to 64")
	flags.Var(&o.ports, "ports", "how many ports each device has; up to 8")
	flags.Var(&o.mtu, "mtu", "every port's MTU in `bytes`: 256, 512, 1024, 2048, 4096, or an Ethernet MTU such as 1500")
	flags.Var(&o.pkeys, "pkeys", "P_Keys that follow 0xffff in every port's table, such as 0x8001,0x0002")
	flags.Var(&o.memlock, "memlock", "emulate \"ulimit -l\": the most that each process may register, such as 64KiB (default 1TiB)")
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

// start starts the host, and blames the command line for a value that it refuses.
func (o *options) start(socket string, log *slog.Logger) (*hca.Host, error) {
	host, err := hca.Start(&hca.Config{
		Socket: socket, Logger: log, NoDirect: !o.direct, System: o.system,
		Devices: int(o.devices), Ports: int(o.ports), MTU: int(o.mtu), PKeys: o.pkeys, MemlockLimit: uint64(o.memlock),
	})
	if errors.Is(err, syscall.EINVAL) {
		return nil, cli.Usage("%w", cmp.Or(errors.Unwrap(err), err))
	}
	return host, err
}
