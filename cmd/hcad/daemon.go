package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/metrics"
	"github.com/softhca/softhca/internal/pcap"
	"github.com/softhca/softhca/internal/sys"
)

// pipePatience is how long a stopping daemon waits for the reader of a capture that goes to a named pipe.
const pipePatience = 2 * time.Second

// daemon is a host, and what runs beside it.
type daemon struct {
	*hca.Daemon
	log        *slog.Logger
	metrics    *metrics.Server // nil without
	endCapture func() error    // nil without
}

// start starts the daemon, and blames the command line for a value that it refuses.
func (o *options) start(socket string, log *slog.Logger) (*daemon, error) {
	d := &daemon{log: log}
	err := d.start(o, socket)
	if err == nil {
		return d, nil
	}
	if errors.Is(err, syscall.EINVAL) {
		err = cli.Usage("%w", err)
	}
	return nil, errors.Join(err, d.Close())
}

func (d *daemon) start(o *options, socket string) (err error) {
	if o.capture == "-" {
		return cli.Usage(`--capture needs a file; for a pipe, use "hcactl capture -w -"`)
	}
	if o.listen != nil && len(o.listen) == 0 { // as from a shell variable that is not set
		return cli.Usage("--listen is empty; give an address, an interface or a subnet, or leave the flag out")
	}
	if o.metrics != "" {
		if d.metrics, err = metrics.Listen(o.metrics); err != nil {
			return err
		}
	}
	d.Daemon, err = o.emulation.Start(hca.Config{
		Socket: socket, Logger: d.log, NoDirect: !o.direct, System: o.system,
		Descendants: os.Geteuid() == 0, // only root's can change user; only "hcad exec" has the default socket
		Listen:      o.listen, Allow: o.allow, Workers: int(o.workers), CMTimeout: o.cmTimeout,
		Devices: int(o.devices), Ports: int(o.ports), MTU: int(o.mtu), PKeys: o.pkeys, Memlock: uint64(o.memlock),
	})
	if err != nil {
		return err
	}
	if d.metrics != nil {
		d.metrics.Serve(d.Socket(), d.log)
	}
	if o.capture != "" {
		return d.startCapture(o.capture)
	}
	return nil
}

func (d *daemon) startCapture(path string) error {
	file, err := pcap.Create(path)
	if err != nil {
		return err
	}
	from, err := ctl.StartCapture(context.Background(), d.Socket())
	if err != nil {
		return errors.Join(err, file.Close())
	}
	done := make(chan error, 1)
	go func() {
		_, err := pcap.Write(file, from, 0)
		if from.Close(); err != nil {
			d.log.Error("the capture has ended", "why", sys.NameLimit(err))
		} else if from.Missed > 0 {
			d.log.Warn("the capture missed packets, because its file was written too slowly", "packets", from.Missed)
		}
		done <- file.Close()
	}()
	d.endCapture = func() error {
		_ = file.SetWriteDeadline(time.Now().Add(pipePatience)) // a plain file has none, and needs none
		return <-done
	}
	return nil
}

// Close stops whatever has been started.
func (d *daemon) Close() (err error) {
	if d.metrics != nil {
		d.metrics.Close()
	}
	if d.Daemon != nil {
		err = d.Daemon.Close()
	}
	if d.endCapture != nil {
		err = errors.Join(err, d.endCapture())
	}
	return err
}
