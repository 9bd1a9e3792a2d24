package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"

	"github.com/softhca/softhca/internal/ctl"
)

// perftestColumn is a place in the line of results, and what turns it into our unit.
type perftestColumn struct {
	index int
	scale float64
}

var (
	perftestLatency   = perftestColumn{5, 1}
	perftestBandwidth = perftestColumn{3, 1.0 / 8} // from Gb/s
	perftestRate      = perftestColumn{4, 1}
)

// perftest runs one of its programs, as server and client, on the C libraries.
func perftest(column perftestColumn, program string, args ...string) measure {
	return func(t *tools) (float64, error) {
		settings, err := output(exec.CommandContext(t.ctx, t.path("hcad"), "env", "--format", "plain"))
		if err != nil {
			return 0, err
		}
		port, err := freePort()
		if err != nil {
			return 0, err
		}
		return withDaemon(func(d *daemon) (float64, error) {
			ctx, cancel := context.WithTimeout(t.ctx, runLimit)
			defer cancel()
			end := func(server ...string) *exec.Cmd {
				cmd := exec.CommandContext(ctx, program, append(append([]string{"-F", "--report_gbits", "-p", port}, args...), server...)...)
				cmd.Env = append(append(os.Environ(), ctl.SocketVariable+"="+d.socket), strings.Split(string(bytes.TrimSpace(settings)), "\n")...)
				return cmd
			}
			out, err := clientOutput(end(), func() *exec.Cmd { return end("127.0.0.1") }, "connect", "perftest")
			if err != nil {
				return 0, err
			}
			figure, err := lastLineFigure(program, bytes.TrimRight(out, "-\n"), column.index)
			return figure * column.scale, err
		})(t)
	}
}

// relayedCopies is the least that a send between private memories could take through a daemon.
var relayedCopies = peer{"relayed + 2 process_vm_8B", func(t *tools) (float64, error) {
	relay, err := floor("shm_relayed_latency").measure(t)
	if err != nil {
		return 0, err
	}
	call, err := floor("process_vm_8B").measure(t)
	return relay + 2*call, err
}}

// copyRate is in millions of calls a second.
var copyRate = peer{"process_vm_8B", func(t *tools) (float64, error) {
	call, err := floor("process_vm_8B").measure(t)
	return 1 / call, err
}}
