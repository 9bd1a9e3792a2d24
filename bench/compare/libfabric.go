package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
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
		server := pingPong("-B", port)
		if err := server.Start(); err != nil {
			return 0, fmt.Errorf("%w; install it (on Debian, libfabric-bin)", err)
		}
		defer func() {
			cancel()
			_ = server.Wait() // its client's failure says more
		}()
		// The server says nothing when it listens, so the client tries until it does.
		out, err := output(pingPong("-P", port, "127.0.0.1"))
		for tries := 0; err != nil && strings.Contains(err.Error(), "refused") && tries < 100; tries++ {
			time.Sleep(50 * time.Millisecond)
			out, err = output(pingPong("-P", port, "127.0.0.1"))
		}
		if err != nil {
			return 0, err
		}
		const microsecondsPerTransfer = 6
		return lastLineFigure("fi_pingpong", out, microsecondsPerTransfer)
	}}
}
