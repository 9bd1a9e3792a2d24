package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"syscall"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/pcap"
)

// daemon is a host, and what runs beside it.
type daemon struct {
	*hca.Host
	log *slog.Logger
	// finishers are called once the host has stopped.
	finishers []func() error
}

// start starts the daemon, and blames the command line for a value that it refuses.
func (o *options) start(socket string, log *slog.Logger) (*daemon, error) {
	host, err := hca.Start(&hca.Config{
		Socket: socket, Logger: log, NoDirect: !o.direct, System: o.system,
		Listen: o.listen, Allow: o.allow, Workers: int(o.workers), CMTimeout: o.cmTimeout,
		Devices: int(o.devices), Ports: int(o.ports), MTU: int(o.mtu), PKeys: o.pkeys, MemlockLimit: uint64(o.memlock),
	})
	if errors.Is(err, syscall.EINVAL) {
		return nil, cli.Usage("%w", cmp.Or(errors.Unwrap(err), err))
	} else if err != nil {
		return nil, err
	}
	d := &daemon{Host: host, log: log}
	if o.capture != "" {
		err = d.startCapture(o.capture)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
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
			d.log.Error("the capture has ended", "why", err)
		} else if from.Missed > 0 {
			d.log.Warn("the capture missed packets, because its file was written too slowly", "packets", from.Missed)
		}
		done <- file.Close()
	}()
	d.finishers = append(d.finishers, func() error { return <-done })
	return nil
}

// Close stops the host, and then the rest.
func (d *daemon) Close() error {
	err := d.Host.Close()
	for _, finish := range d.finishers {
		err = errors.Join(err, finish())
	}
	return err
}
