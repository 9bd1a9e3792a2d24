package main

import (
	"context"
	"os"
	"os/exec"
)

// libfabric runs fi_pingpong at 8 bytes over its reliable protocol on UDP, and returns the one-way microseconds.
func libfabric(iters string) peer {
	return peer{"libfabric-udp", func(t *tools) (float64, error) {
		ctx, cancel := context.WithTimeout(t.ctx, runLimit)
		defer cancel()
		port, err := freePort()
		if err != nil {
			return 0, err
		}
		pingPong := func(args ...string) *exec.Cmd {
			cmd := exec.CommandContext(ctx, "fi_pingpong", append([]string{"-p", "udp;ofi_rxd", "-d", "lo", "-e", "rdm", "-S", "8", "-I", iters}, args...)...)
			cmd.Env = append(os.Environ(), "FI_UDP_IFACE=lo")
			return cmd
		}
		out, err := clientOutput(pingPong("-B", port), func() *exec.Cmd { return pingPong("-P", port, "127.0.0.1") }, "refused", "libfabric-bin")
		if err != nil {
			return 0, err
		}
		const microsecondsPerTransfer = 6
		return lastLineFigure("fi_pingpong", out, microsecondsPerTransfer)
	}}
}
